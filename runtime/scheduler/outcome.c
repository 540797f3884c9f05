#include "outcome.h"

/* Whether a failure is the task's own. If not, this sees to it that the next attempt fares better.
 */
static bool counts_against(const struct gf_judge *judge, const struct gf_lease *lease,
                           unsigned flags)
{
    if (flags & GF_FLAG_UNKILLABLE)
        return true;
    if (gf_health_yield(judge->health, lease->allocation->parts,
                        gf_queue_need(judge->queue, lease->task), flags))
        return false;
    if (!(flags & GF_FLAG_OUT_OF_GPU_MEMORY && lease->allocation->flags & GF_FLAG_SHARED_CARD))
        return true;
    gf_queue_isolate(judge->queue, lease->task);
    gf_sharing_ran_out(
        gf_forecast_sharing(judge->forecast, spec_of(judge->work, lease->task)->command));
    return false;
}

static void blame_cards(const struct gf_judge *judge, const struct gf_lease *lease,
                        const struct gf_attempt *attempt, int64_t now_us)
{
    const struct gf_part *part = lease->allocation->parts;
    bool never_started = attempt->exit_code == 126 || attempt->exit_code == 127;

    if (judge->work->totals->cpu_slots || never_started || gf_set_is_empty(&part->cards)) {
        gf_health_skip(judge->health, lease->task);
        return;
    }
    gf_tracker_pin(judge->tracker, lease->task, GF_PIN_CHECK);
    gf_health_failed(judge->health, lease->task, part,
                     attempt->outcome == GF_OUTCOME_FAILED ? attempt->wall_us : GF_NEVER, now_us);
}

int gf_judge_attempt(const struct gf_judge *judge, const struct gf_lease *lease,
                     const struct gf_attempt *attempt, int64_t now_us)
{
    struct gf_record record = {GF_RECORD_ATTEMPT, .attempt = *attempt};
    const struct gf_part *part = lease->allocation->parts;
    uint32_t retries = spec_of(judge->work, lease->task)->options->retries;
    bool alive = attempt->flags & GF_FLAG_UNKILLABLE;
    bool failed = attempt->outcome == GF_OUTCOME_FAILED || attempt->outcome == GF_OUTCOME_TIMEOUT;
    bool counted = failed && counts_against(judge, lease, attempt->flags);

    if (attempt->outcome == GF_OUTCOME_DONE) {
        gf_health_succeeded(judge->health, lease->task, part);
    } else if (counted && !alive) {
        blame_cards(judge, lease, attempt, now_us);
    }
    record.attempt.failures = status_of(judge->work, lease->task)->failures + counted;
    record.attempt.will_retry =
        failed && !alive && (!counted || record.attempt.failures <= retries);
    gf_run_apply(judge->run, &record);
    if (!counted || gf_set_is_empty(&part->cards))
        return 0;
    return gf_cluster_card_id(judge->work->cluster, part->node, gf_set_next(&part->cards, 0));
}

void gf_judge_victim(const struct gf_judge *judge, const struct gf_health_action *action,
                     int64_t now_us)
{
    uint32_t task = action->task;
    enum gf_task_state state = gf_tracker_state(judge->tracker, task);
    bool unfinished = state == GF_TASK_PENDING || state == GF_TASK_RUNNING;
    bool trial = action->type == GF_HEALTH_TRY;
    struct gf_need need = gf_queue_need(judge->queue, task);

    need.avoided_marks = GF_CARD_UNRELIABLE;
    if (action->type == GF_HEALTH_RELEASE) {
        gf_tracker_update(judge->tracker, task, GF_PIN_CHECK, 0, now_us);
    } else if ((!unfinished && state != GF_TASK_FAILED) ||
               (trial && !gf_cluster_could_fit(judge->work->cluster, &need, NULL))) {
        gf_health_skip(judge->health, task);
    } else if (!trial || !unfinished) { /* or its own retry serves as the trial */
        gf_run_mark(judge->run, judge->work->ids->items[task], GF_MARK_EXCUSED);
        gf_tracker_update(judge->tracker, task, 0, trial ? GF_AVOID_UNRELIABLE : 0, now_us);
    }
}
