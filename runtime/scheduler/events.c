/* What each fact changes. */
#include "state.h"

#define RECENT_WEIGHT 0.05

static struct card *card_at(const struct gf_scheduler *sched, int node, int card)
{
    return &sched->nodes.items[node].cards[card];
}

static void apply_vacated(struct gf_scheduler *sched, const struct gf_event *event)
{
    struct lease *lease = gf_lease_find(sched, event->lease);
    struct lease *successor = gf_lease_find(sched, event->successor);

    if (!lease || lease->public.state != GF_LEASE_RUNNING)
        return;
    gf_lease_vacate(sched, lease);
    if (event->flags & GF_FLAG_UNKILLABLE)
        GF_EACH (card, &lease->claim.placement.cards)
            gf_card_retire(sched, card_at(sched, lease->claim.placement.node, card),
                           GF_RETIRED_UNKILLABLE);

    /* A recall that is still on its way has lost the race. */
    if (successor)
        gf_lease_run(sched, successor, &lease->claim);
    else
        gf_handover_begin(sched, &lease->public);
}

static void learn(struct gf_scheduler *sched, const struct lease *lease,
                  const struct gf_profile *profile)
{
    const struct gf_run_task *status = status_of(sched, lease->public.task);

    if (gf_forecast_learn(sched->forecast, spec_of(sched, lease->public.task)->command, profile,
                          lease->crowding, status->repeats_done ? -1 : status->seconds)) {
        sched->forecast_changed = true;
        for (size_t i = 0; i < sched->active_kinds.count; i++)
            if (sched->active_kinds.items[i]->need.automatic)
                gf_queue_reopen_kind(sched, sched->active_kinds.items[i]);
    }
}

/* Whether a failure is the task's own. If not, this sees to it that the next attempt fares better.
 */
static bool counts_against(struct gf_scheduler *sched, const struct gf_lease *lease, unsigned flags)
{
    struct task *task = &sched->tasks.items[lease->task];

    if (flags & GF_FLAG_UNKILLABLE)
        return true;
    if (gf_strangers_excuse(sched, lease, flags))
        return false;
    task->ever_failed = true;
    if (!(flags & GF_FLAG_OUT_OF_GPU_MEMORY && lease->flags & GF_FLAG_SHARED_CARD))
        return true;
    task->alone = true;
    gf_forecast_ran_out(sched->forecast, spec_of(sched, lease->task)->command);
    return false;
}

static void apply_ended(struct gf_scheduler *sched, const struct gf_event *event)
{
    struct lease *lease = gf_lease_find(sched, event->lease);

    if (!lease || lease->public.state != GF_LEASE_VACATED)
        return;

    struct gf_record record = {GF_RECORD_ATTEMPT, .attempt = *event->attempt};
    struct gf_attempt *attempt = &record.attempt;
    struct gf_profile profile = gf_attempt_profile(attempt);
    const struct gf_placement *placement = &lease->public.placement;
    uint32_t index = lease->public.task;
    int card = gf_set_next(&placement->cards, 0);
    bool done = attempt->outcome == GF_OUTCOME_DONE, alive = attempt->flags & GF_FLAG_UNKILLABLE;
    bool failed = attempt->outcome == GF_OUTCOME_FAILED || attempt->outcome == GF_OUTCOME_TIMEOUT;
    bool counted = failed && counts_against(sched, &lease->public, attempt->flags);

    if (profile.seconds >= 0 && sched->recent_seconds < 0)
        sched->recent_seconds = profile.seconds;
    if (profile.seconds >= 0)
        sched->recent_seconds += RECENT_WEIGHT * (profile.seconds - sched->recent_seconds);
    if (done)
        learn(sched, lease, &profile);
    attempt->failures = status_of(sched, index)->failures + counted;
    attempt->will_retry =
        failed && !alive && attempt->failures <= (uint32_t)spec_of(sched, index)->options->retries;
    attempt->will_retry |= failed && !counted;
    gf_run_apply(sched->run, &record);

    if (done)
        gf_health_succeeded(sched, &lease->public);
    else if (counted && !alive)
        gf_health_failed(sched, &lease->public, attempt);
    if (!is_under_way(sched, index))
        gf_task_await_record(sched, index);
    else if (done && sched->unstarted_repeats)
        sched->unstarted_repeats--;
    gf_handover_review(sched, index);
    gf_lease_free(sched, lease);
    gf_task_update(sched, index,
                   counted && card >= 0 && !sched->tasks.items[index].on_trial
                       ? card_at(sched, placement->node, card)
                       : NULL);
}

static void apply_returned(struct gf_scheduler *sched, const struct gf_event *event)
{
    struct lease *lease = gf_lease_find(sched, event->lease);

    if (!lease || lease->public.state == GF_LEASE_VACATED)
        return;
    if (lease->public.state == GF_LEASE_RUNNING)
        gf_lease_vacate(sched, lease); /* its rank was already stopping */
    gf_lease_free(sched, lease);
    gf_task_update(sched, lease->public.task, NULL);
}

static void apply_rank_lost(struct gf_scheduler *sched, int rank)
{
    sched->ranks.items[rank].lost = true;
    for (size_t i = 0; i < sched->cards.count; i++) {
        struct card *card = sched->cards.items[i];
        const struct node *node = &sched->nodes.items[card->node];

        if (node->ranks[node->layout->cards[card->index].owner] == rank)
            gf_card_retire(sched, card, GF_RETIRED_RANK_LOST);
    }
}

static void apply_marked(struct gf_scheduler *sched, uint32_t index)
{
    struct task *task = &sched->tasks.items[index];

    for (size_t i = 0; i < sched->leases.count && task->leased; i++) {
        struct lease *lease = &sched->leases.items[i];

        if (lease->public.state != GF_LEASE_FREE && lease->public.task == index)
            gf_lease_recall(sched, lease, GF_DECISION_CANCEL);
    }
    gf_task_stop_awaiting(sched, index, AWAITS_CARD_VERDICT);
}

void gf_scheduler_apply(struct gf_scheduler *sched, int64_t now_us, const struct gf_event *event)
{
    sched->now_us = now_us;

    /* The stagger counts from the first news of a start, since a warm one may be long in coming. */
    if (event->lease && event->lease == sched->starting_lease) {
        sched->starting_lease = 0;
        sched->next_start_us = now_us + sched->policy.stagger_us;
    }
    switch (event->type) {
    case GF_EVENT_STARTED:
        break;
    case GF_EVENT_VACATED:
        apply_vacated(sched, event);
        break;
    case GF_EVENT_ENDED:
        apply_ended(sched, event);
        break;
    case GF_EVENT_RECORDED:
        gf_task_stop_awaiting(sched, event->task, AWAITS_RECORD);
        break;
    case GF_EVENT_RETURNED:
        apply_returned(sched, event);
        break;
    case GF_EVENT_CHECKED:
        gf_health_checked(sched, card_at(sched, event->node, event->card), event->healthy);
        break;
    case GF_EVENT_OCCUPIED:
    case GF_EVENT_UNOCCUPIED:
        gf_card_set_occupied(sched, card_at(sched, event->node, event->card),
                             event->type == GF_EVENT_OCCUPIED);
        break;
    case GF_EVENT_RANK_LOST:
        apply_rank_lost(sched, event->rank);
        break;
    case GF_EVENT_MARKED:
        apply_marked(sched, event->task);
        break;
    case GF_EVENT_PAUSED:
    case GF_EVENT_RESUMED:
        sched->paused = event->type == GF_EVENT_PAUSED;
        break;
    }
}
