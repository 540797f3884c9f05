/* Tells a bad card from bad commands.
 *
 * A failure brings on the health check. Since a broken card can pass that, a run of quick failures
 * also puts the card on trial: it rests while its victims are tried, one at a time, on a card that
 * is doing well. Two successes there condemn it. A failure there clears it, and makes the next
 * trial harder to come by, so that a sweep with many bad commands repeats only a few of them. */
#include "state.h"

#define QUICK_SECONDS 60
#define MAX_SUSPICIOUS_STREAK 48
#define SUCCESSES_TO_QUARANTINE 2
#define TRUST_US (60 * GF_SECOND)

/* The longest that a card rests between tasks, and that its victims' dependents wait. */
#define PATIENCE_US (30 * GF_SECOND)
#define REVIEW_INTERVAL_US (100 * GF_MILLISECOND)

static bool has_witness(const struct gf_scheduler *sched)
{
    return sched->streaking_cards < sched->progress.usable_cards;
}

bool gf_card_accepts(const struct card *card)
{
    return !card->checking && !card->resting_until_us;
}

static void wake(struct gf_scheduler *sched, struct card *card)
{
    card->resting_until_us = 0;
    gf_queue_reopen_node(sched, card->node);
}

/* Lets the failures so far stand, as far as their dependents are concerned. */
static void judge_victims(struct gf_scheduler *sched, struct card *card)
{
    while (card->judged_victims < card->victims.count)
        gf_task_stop_awaiting(sched, card->victims.items[card->judged_victims++],
                              AWAITS_CARD_VERDICT);
}

static void close_case(struct gf_scheduler *sched, struct card *card)
{
    judge_victims(sched, card);
    for (size_t i = 0; i < card->victims.count; i++) {
        struct task *victim = &sched->tasks.items[card->victims.items[i]];

        if (victim->victim_of == card->id)
            victim->victim_of = 0;
    }
    sched->streaking_cards -= card->streak >= UNRELIABLE_STREAK;
    card->victims.count = card->judged_victims = 0;
    card->streak = card->successes_elsewhere = 0;
    card->trial = 0;
    wake(sched, card);
}

static bool can_revive(const struct gf_scheduler *sched, uint32_t index)
{
    return sched->tasks.items[index].victim_of && !sched->tasks.items[index].withdrawn &&
           status_of(sched, index)->state == GF_TASK_FAILED;
}

/* Takes back a failure, and with it whatever its dependents have made of that. */
static void excuse(struct gf_scheduler *sched, uint32_t index)
{
    if (!can_revive(sched, index) && !is_under_way(sched, index))
        return;
    gf_run_mark(sched->run, id_of(sched, index), GF_MARK_EXCUSED);
    gf_task_update(sched, index, NULL);
}

void gf_card_retire(struct gf_scheduler *sched, struct card *card, enum gf_retirement why)
{
    if (card->retired)
        return;
    card->retired = true;
    gf_steal_from_node(sched, card->node, card->tasks > 0);
    gf_set_remove(&sched->nodes.items[card->node].open_cards, card->index);
    sched->progress.usable_cards--;
    sched->progress.checks -= card->checking;
    card->checking = false;
    announce(sched, (struct gf_decision){.type = GF_DECISION_RETIRE,
                                         .node = card->node,
                                         .card = card->index,
                                         .retirement = why});
    if (why == GF_RETIRED_FAILED_CHECK || why == GF_RETIRED_FAILS_TASKS)
        for (size_t i = 0; i < card->victims.count; i++)
            if (sched->tasks.items[card->victims.items[i]].victim_of)
                excuse(sched, card->victims.items[i]);
    close_case(sched, card);
    for (size_t i = 0; i < sched->active_kinds.count; i++) {
        struct kind *kind = sched->active_kinds.items[i];

        if (kind->need.avoided_card && !gf_fits_anywhere(sched, &kind->need))
            kind->avoid_until_us = 0;
    }
}

static void check(struct gf_scheduler *sched, struct card *card)
{
    const struct node *node = &sched->nodes.items[card->node];

    card->checking = true;
    sched->progress.checks++;
    announce(sched,
             (struct gf_decision){.type = GF_DECISION_CHECK,
                                  .node = card->node,
                                  .card = card->index,
                                  .rank = node->ranks[node->layout->cards[card->index].owner]});
}

static size_t oldest_recent_victim(const struct card *card)
{
    return card->victims.count - GF_MIN(card->victims.count, MAX_SUSPICIOUS_STREAK);
}

static bool is_recent_victim(const struct card *card, uint32_t task)
{
    for (size_t i = card->victims.count; i-- > oldest_recent_victim(card);)
        if (card->victims.items[i] == task)
            return true;
    return false;
}

/* Tries the latest victim on another card, or waits for its own retry there. */
static void begin_trial(struct gf_scheduler *sched, struct card *card)
{
    for (size_t i = card->victims.count; !card->trial && i-- > oldest_recent_victim(card);) {
        uint32_t index = card->victims.items[i];
        struct task *task = &sched->tasks.items[index];
        bool under_way = is_under_way(sched, index);

        if (!task->victim_of || !(under_way || can_revive(sched, index)))
            continue;

        struct need need = gf_need_of(sched, spec_of(sched, index)->options, task->alone);

        need.trial = true;
        if (!gf_fits_anywhere(sched, &need))
            return;
        card->trial = index + 1;
        if (!under_way) {
            task->on_trial = true;
            excuse(sched, index);
        }
    }
}

static void deliberate(struct gf_scheduler *sched, struct card *card)
{
    if (card->retired || card->checking)
        return;
    if (card->streak >= sched->suspicious_streak && has_witness(sched)) {
        /* If every task fails once and then succeeds, success elsewhere proves nothing. */
        if (card->successes_elsewhere >= SUCCESSES_TO_QUARANTINE && sched->any_clean_success) {
            gf_card_retire(sched, card, GF_RETIRED_FAILS_TASKS);
            return;
        }
        if (card->successes_elsewhere < SUCCESSES_TO_QUARANTINE)
            begin_trial(sched, card);
    }
    if (card->trial && sched->now_us < card->failed_us + PATIENCE_US)
        card->resting_until_us = card->failed_us + PATIENCE_US;
    else
        wake(sched, card);
}

enum testimony { NONE, SUCCEEDED, FAILED_AGAIN };

/* A victim's trial is over. A task on several cards speaks for or against them all. */
static void record_retry_result(struct gf_scheduler *sched, uint32_t index,
                                enum testimony testimony)
{
    struct task *task = &sched->tasks.items[index];
    uint32_t accused = task->victim_of;
    int threshold = sched->suspicious_streak;

    task->victim_of = 0;
    task->on_trial = false;
    if (!accused)
        return;

    struct node *node = &sched->nodes.items[sched->cards.items[accused - 1]->node];

    for (struct card *card = node->cards; card < node->cards + node->layout->card_count; card++) {
        if (card->trial != index + 1 && !is_recent_victim(card, index))
            continue;
        card->successes_elsewhere += testimony == SUCCEEDED;
        if (card->trial == index + 1 && testimony == FAILED_AGAIN)
            sched->suspicious_streak =
                GF_MAX(GF_MIN(2 * threshold, MAX_SUSPICIOUS_STREAK), 2 * card->streak);
        if (card->trial == index + 1)
            card->trial = 0;
        deliberate(sched, card);
    }
}

void gf_health_succeeded(struct gf_scheduler *sched, const struct gf_lease *lease)
{
    struct card *cards = sched->nodes.items[lease->placement.node].cards;

    sched->any_clean_success |= !sched->tasks.items[lease->task].ever_failed;
    GF_EACH (index, &lease->placement.cards)
        if (cards[index].victims.count)
            close_case(sched, &cards[index]);
    record_retry_result(sched, lease->task, SUCCEEDED);
}

/* A card may die in the middle of a run of bad commands. */
static bool is_milestone(int streak)
{
    return streak >= 8 && (streak & (streak - 1)) == 0;
}

static void accuse(struct gf_scheduler *sched, struct card *card, uint32_t index, bool quick)
{
    struct task *task = &sched->tasks.items[index];

    task->victim_of = card->id;
    task->awaits |= AWAITS_CARD_VERDICT;
    GF_PUSH(card->victims, index);
    if (card->retired) {
        excuse(sched, index);
        close_case(sched, card);
        return;
    }
    card->streak += quick;
    sched->streaking_cards += quick && card->streak == UNRELIABLE_STREAK;
    card->failed_us = sched->now_us;
    if (!card->troubled)
        GF_PUSH(sched->troubled_cards, card);
    card->troubled = true;
    if (!card->checking &&
        (sched->now_us >= card->trusted_until_us ||
         (quick && (card->streak == sched->suspicious_streak || is_milestone(card->streak)))))
        check(sched, card);
    deliberate(sched, card);
}

/* The run has the failure, but the task is not back in the queue and its dependents do not know. */
void gf_health_failed(struct gf_scheduler *sched, const struct gf_lease *lease,
                      const struct gf_attempt *attempt)
{
    struct card *cards = sched->nodes.items[lease->placement.node].cards;
    struct task *task = &sched->tasks.items[lease->task];
    bool never_started = attempt->exit_code == 126 || attempt->exit_code == 127;
    bool was_on_trial = task->on_trial;
    bool quick = attempt->outcome == GF_OUTCOME_FAILED &&
                 attempt->wall_us < QUICK_SECONDS * GF_SECOND && !task->victim_of;

    record_retry_result(sched, lease->task, FAILED_AGAIN);
    if (sched->cpu_slots_only || never_started || was_on_trial)
        return;
    GF_EACH (index, &lease->placement.cards)
        accuse(sched, &cards[index], lease->task, quick);
}

void gf_health_checked(struct gf_scheduler *sched, struct card *card, bool healthy)
{
    if (!card->checking)
        return;
    if (!healthy) {
        gf_card_retire(sched, card, GF_RETIRED_FAILED_CHECK);
        return;
    }
    card->checking = false;
    card->trusted_until_us = sched->now_us + TRUST_US;
    sched->progress.checks--;
    deliberate(sched, card);
}

/* Which cards can host a trial changes without any task ending on them. If none is left, the task
 * runs as an ordinary one. */
static void review_trials(struct gf_scheduler *sched, struct kind *kind)
{
    gf_queue_reopen_kind(sched, kind);
    if (gf_fits_anywhere(sched, &kind->need))
        return;
    while (kind->heap.count) {
        bool cancelled = !sched->tasks.items[kind->heap.items[0].task].queued;
        uint32_t task = gf_queue_take(sched, kind, 0);

        record_retry_result(sched, task, NONE);
        if (!cancelled)
            gf_queue_push(sched, task, NULL);
    }
}

/* Ends waits that have gone on long enough, or that no further task will shed light on. */
void gf_health_review(struct gf_scheduler *sched)
{
    size_t kept = 0;

    if (sched->now_us < sched->next_review_us && sched->progress.leases)
        return;
    sched->next_review_us = sched->now_us + REVIEW_INTERVAL_US;
    for (size_t i = 0; i < sched->troubled_cards.count; i++) {
        struct card *card = sched->troubled_cards.items[i];
        bool overdue = sched->now_us >= card->failed_us + PATIENCE_US;

        if (card->trial && !is_under_way(sched, card->trial - 1))
            card->trial = 0; /* it was cancelled, or has spoken of another card */
        deliberate(sched, card);
        if (!card->checking && !card->trial && (!sched->progress.checks || overdue) &&
            (overdue || !sched->progress.leases ||
             (!card->tasks && !sched->queued && card->streak < sched->suspicious_streak)))
            judge_victims(sched, card);
        card->troubled = card->victims.count > 0;
        if (card->troubled)
            sched->troubled_cards.items[kept++] = card;
    }
    sched->troubled_cards.count = kept;

    for (size_t i = 0; i < sched->active_kinds.count; i++)
        if (sched->active_kinds.items[i]->need.trial)
            review_trials(sched, sched->active_kinds.items[i]);
}
