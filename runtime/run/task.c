#include "task.h"

#include <assert.h>

/* Sets the state of a task that is neither running, blocked nor stale. */
static void settle(struct gf_run_task *task, uint32_t repeats, bool out_of_retries)
{
    assert(repeats > 0);

    if (task->repeats_done >= repeats)
        task->state = GF_TASK_DONE;
    else if (task->is_cancelled)
        task->state = GF_TASK_CANCELLED;
    else
        task->state = out_of_retries ? GF_TASK_FAILED : GF_TASK_PENDING;
}

static void forget_results(struct gf_run_task *task)
{
    task->sources = 0;
    task->repeats_done = task->failures = 0;
    task->has_failed = task->was_interrupted = false;
}

void gf_task_apply_attempt(struct gf_run_task *task, const struct gf_attempt *attempt,
                           uint32_t sources, uint32_t repeats)
{
    bool failed = attempt->outcome == GF_OUTCOME_FAILED || attempt->outcome == GF_OUTCOME_TIMEOUT;

    task->was_interrupted =
        attempt->outcome == GF_OUTCOME_RUNNING || attempt->outcome == GF_OUTCOME_INTERRUPTED;
    if (attempt->outcome == GF_OUTCOME_RUNNING) {
        task->state = GF_TASK_RUNNING;
        return;
    }
    task->failures = GF_MIN(attempt->failures, UINT16_MAX);
    task->has_failed |= failed;
    if (attempt->outcome == GF_OUTCOME_CANCELLED && task->listing)
        task->is_cancelled = true; /* in case the mark was lost */
    if (attempt->outcome == GF_OUTCOME_DONE) {
        task->repeats_done = GF_MIN(GF_MAX(task->repeats_done, attempt->repeat), UINT16_MAX);
        task->sources = sources;

        /* Its next repeat would run beside a process of this one. */
        task->has_failed = failed = attempt->flags & GF_FLAG_UNKILLABLE;
    }
    settle(task, repeats, failed && !attempt->will_retry);
}

void gf_task_apply_mark(struct gf_run_task *task, const struct gf_mark_record *mark,
                        uint32_t sources, uint32_t repeats)
{
    bool out_of_retries = false;

    switch (mark->mark) {
    case GF_MARK_DROPPED:
        task->listing = 0;
        return;
    case GF_MARK_BLOCKED:
        task->state = GF_TASK_BLOCKED;
        return;
    case GF_MARK_STALE:
        task->state = GF_TASK_STALE;
        return;
    case GF_MARK_REDO:
        forget_results(task);
        task->is_cancelled &= !mark->revives;
        break;
    case GF_MARK_KEPT:
        task->sources = sources;
        out_of_retries = task->state == GF_TASK_FAILED;
        break;
    case GF_MARK_EXCUSED:
        task->has_failed &= mark->new_job;
        task->failures = mark->new_job ? 0 : GF_MAX(task->failures, 1) - 1;
        break;
    case GF_MARK_CANCELLED:
        if (task->state == GF_TASK_STALE)
            forget_results(task); /* or it would count as done */
        task->is_cancelled = true;
        break;
    }
    if (task->state != GF_TASK_RUNNING)
        settle(task, repeats, out_of_retries);
}

void gf_task_reset(struct gf_run_task *task, bool new_pass, uint32_t repeats)
{
    if (new_pass) {
        forget_results(task);
        task->is_cancelled = false;
    }
    settle(task, repeats, !new_pass && task->state == GF_TASK_FAILED);
}

bool gf_task_is_transient(const struct gf_run_task *task)
{
    return task->state == GF_TASK_RUNNING || task->state == GF_TASK_BLOCKED ||
           task->state == GF_TASK_STALE;
}
