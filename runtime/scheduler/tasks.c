/* Keeps the queue and the dependents in step with each task's state in the run. */
#include <assert.h>

#include "state.h"

/* Enough to learn from, without slowing the resume of a million tasks. */
#define MAX_LEARNT_FROM_THE_PAST 50000

static enum gf_end end_of(const struct gf_scheduler *sched, uint32_t index)
{
    const struct task *task = &sched->tasks.items[index];

    if (task->leased || task->awaits)
        return GF_END_NONE;
    if (task->withdrawn)
        return GF_END_FAILURE;
    if (is_barrier(sched, index))
        return gf_dependencies_open(sched->graph, index)     ? GF_END_NONE
               : gf_dependencies_failed(sched->graph, index) ? GF_END_FAILURE
                                                             : GF_END_SUCCESS;

    /* One that was cancelled while it waited still keeps its dependents behind its parents. */
    if (is_under_way(sched, index) || gf_dependencies_open(sched->graph, index))
        return GF_END_NONE;
    return status_of(sched, index)->state == GF_TASK_DONE ? GF_END_SUCCESS : GF_END_FAILURE;
}

/* What it has made, or failed to make, rests on an end of a parent that has been taken back. */
static void take_back_results(struct gf_scheduler *sched, uint32_t index)
{
    const struct gf_run_task *status = status_of(sched, index);

    sched->tasks.items[index].outdated = false;
    if (status->repeats_done || status->has_failed || status->state == GF_TASK_BLOCKED)
        gf_run_mark(sched->run, id_of(sched, index), GF_MARK_REDO);
}

/* Queues the task if it is ready, blocks it if it never will be, and tells its dependents. */
static void update(struct gf_scheduler *sched, uint32_t index, const struct card *avoided)
{
    struct task *task = &sched->tasks.items[index];
    bool ready = false;

    task->withdrawn |= !is_barrier(sched, index) && !status_of(sched, index)->listing;
    if (!is_barrier(sched, index) && !task->leased && !task->withdrawn) {
        if (task->outdated)
            take_back_results(sched, index);
        ready = status_of(sched, index)->state == GF_TASK_PENDING &&
                !gf_dependencies_open(sched->graph, index);
    }
    if (ready && (gf_dependencies_failed(sched->graph, index) || spec_of(sched, index)->orphaned)) {
        gf_run_mark(sched->run, id_of(sched, index), GF_MARK_BLOCKED);
        ready = false;
    }
    if (!ready)
        gf_queue_forget(sched, index);
    else if (!task->queued)
        gf_queue_push(sched, index, avoided);
    gf_dependencies_set_end(sched->graph, index, end_of(sched, index));
}

/* A loop rather than recursion, since a chain may be a million tasks long. */
static void update_dependents(struct gf_scheduler *sched)
{
    uint32_t index;
    bool reopened;

    while (gf_dependencies_next_change(sched->graph, &index, &reopened)) {
        sched->tasks.items[index].outdated |= reopened;
        update(sched, index, NULL);
    }
}

void gf_task_update(struct gf_scheduler *sched, uint32_t index, const struct card *avoided)
{
    if (is_under_way(sched, index))
        sched->tasks.items[index].awaits &= ~AWAITS_CARD_VERDICT;
    update(sched, index, avoided);
    update_dependents(sched);
}

void gf_task_stop_awaiting(struct gf_scheduler *sched, uint32_t index, unsigned what)
{
    struct task *task = &sched->tasks.items[index];
    bool recorded = task->awaits & what & AWAITS_RECORD;

    task->awaits &= ~what;
    if (recorded) {
        assert(sched->unrecorded > 0);
        sched->unrecorded--;
        gf_handover_review(sched, index);
    }
    gf_task_update(sched, index, NULL);
}

/* Records are written in order, so a dependent need only wait for that of its last parent. */
static bool must_await_record(const struct gf_scheduler *sched, uint32_t index)
{
    GF_EACH_CHILD (child, sched->graph, index)
        if (sched->unrecorded || sched->tasks.items[index].awaits ||
            gf_dependencies_open(sched->graph, child) == 1)
            return true;
    return false;
}

void gf_task_await_record(struct gf_scheduler *sched, uint32_t index)
{
    struct task *task = &sched->tasks.items[index];

    if (task->awaits & AWAITS_RECORD || !must_await_record(sched, index))
        return;
    task->awaits |= AWAITS_RECORD;
    sched->unrecorded++;
    announce(sched, (struct gf_decision){.type = GF_DECISION_FLUSH, .task = index});
}

static void admit(struct gf_scheduler *sched, uint32_t index)
{
    const struct gf_task *spec = spec_of(sched, index);
    const struct gf_run_task *status = status_of(sched, index);
    size_t stride = sched->list->tasks.count / MAX_LEARNT_FROM_THE_PAST + 1;

    GF_PUSH(sched->tasks, (struct task){.failed_before = status->has_failed});
    if (!spec->command)
        return;
    assert(status->listing);
    if (status->state == GF_TASK_PENDING)
        sched->unstarted_repeats += GF_MAX(sched->policy.repeats - status->repeats_done - 1, 0);
    sched->lowest_priority = GF_MIN(sched->lowest_priority, spec->options->priority);
    if (status->seconds >= 0 && sched->tasks.count % stride == 0) {
        struct gf_profile profile = gf_run_profile(sched->run, id_of(sched, index));

        gf_forecast_learn(sched->forecast, spec->command, &profile, 0, -1);
    }
}

void gf_scheduler_extend(struct gf_scheduler *sched)
{
    size_t first = sched->tasks.count, first_edge = sched->edges;

    assert(sched->ids->count == sched->list->tasks.count);
    GF_RESERVE(sched->tasks, sched->list->tasks.count);
    for (uint32_t index = first; index < sched->list->tasks.count; index++)
        admit(sched, index);
    gf_dependencies_extend(sched->graph);
    gf_order_rank(sched, first, first_edge);
    for (; sched->edges < sched->list->edges.count; sched->edges++) {
        uint32_t parent = sched->list->edges.items[sched->edges].parent;

        if (parent < first)
            gf_dependencies_set_end(sched->graph, parent, end_of(sched, parent));
    }
    for (uint32_t index = first; index < sched->tasks.count; index++)
        update(sched, index, NULL);
    update_dependents(sched);
    if (first == 0)
        gf_pack(sched);
}
