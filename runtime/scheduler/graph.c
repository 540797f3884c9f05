/* Tasks' states, and how the end of one releases or blocks those that wait for it. */
#include "state.h"

/* Enough to learn from, without slowing the resume of a million tasks. */
#define LESSONS_FROM_THE_PAST 50000

void gf_task_set_state(struct gf_scheduler *sched, uint32_t index, enum gf_task_state state)
{
    struct task *task = &sched->tasks.items[index];

    if (!is_barrier(sched, index)) {
        sched->progress.tasks[task->state]--;
        sched->progress.tasks[state]++;
    }
    task->state = state;
}

/* All of its parents have ended. */
static void resolve(struct gf_scheduler *sched, uint32_t index)
{
    struct task *task = &sched->tasks.items[index];

    if (task->state != GF_TASK_PENDING) {
        if (!task->propagated) /* it was cancelled while it waited */
            GF_PUSH(sched->unpropagated, index);
        return;
    }
    if (!task->doomed && !is_barrier(sched, index)) {
        gf_queue_push(sched, index, NULL);
        return;
    }
    if (!is_barrier(sched, index))
        announce(sched, (struct gf_decision){.type = GF_DECISION_BLOCK, .task = index});
    gf_task_set_state(sched, index, task->doomed ? GF_TASK_BLOCKED : GF_TASK_DONE);
    GF_PUSH(sched->unpropagated, index);
}

/* A loop rather than recursion, since a chain may be a million tasks long. */
static void propagate(struct gf_scheduler *sched)
{
    while (sched->unpropagated.count) {
        struct task *parent =
            &sched->tasks.items[sched->unpropagated.items[--sched->unpropagated.count]];

        parent->propagated = true;
        for (uint32_t at = parent->first_link; at; at = sched->links.items[at - 1].next) {
            const struct link *link = &sched->links.items[at - 1];
            struct task *child = &sched->tasks.items[link->child];

            child->doomed |= !link->any && parent->state != GF_TASK_DONE;
            if (--child->open_parents == 0)
                resolve(sched, link->child);
        }
    }
}

void gf_task_stop_awaiting(struct gf_scheduler *sched, uint32_t index, unsigned what)
{
    struct task *task = &sched->tasks.items[index];
    bool recorded = task->awaits & what & AWAITS_RECORD;

    task->awaits &= ~what;
    if (recorded) {
        sched->unrecorded--;
        gf_handover_review(sched, index);
    }
    if (!task->awaits && !task->propagated && !task->open_parents && !is_under_way(task)) {
        GF_PUSH(sched->unpropagated, index);
        propagate(sched);
    }
}

/* Records are written in order, so a dependent need only wait for that of its last parent. */
static bool must_await_record(const struct gf_scheduler *sched, const struct task *task)
{
    for (uint32_t at = task->first_link; at; at = sched->links.items[at - 1].next)
        if (sched->unrecorded || task->awaits ||
            sched->tasks.items[sched->links.items[at - 1].child].open_parents == 1)
            return true;
    return false;
}

void gf_task_finish(struct gf_scheduler *sched, uint32_t index, enum gf_task_state state)
{
    struct task *task = &sched->tasks.items[index];

    gf_task_set_state(sched, index, state);
    if (!(task->awaits & AWAITS_RECORD) && must_await_record(sched, task)) {
        task->awaits |= AWAITS_RECORD;
        sched->unrecorded++;
    }
    gf_task_stop_awaiting(sched, index, state == GF_TASK_FAILED ? 0 : AWAITS_CARD_VERDICT);
}

void gf_task_requeue(struct gf_scheduler *sched, uint32_t index, const struct card *avoided)
{
    struct task *task = &sched->tasks.items[index];

    if (task->cancelled) {
        gf_task_set_state(sched, index, GF_TASK_CANCELLED);
        gf_task_stop_awaiting(sched, index, AWAITS_CARD_VERDICT);
        return;
    }
    task->propagated = false;
    gf_task_set_state(sched, index, GF_TASK_PENDING);
    gf_queue_push(sched, index, avoided);
}

void gf_scheduler_admit(struct gf_scheduler *sched, const struct gf_task_past *past)
{
    const struct gf_task *spec = spec_of(sched, sched->tasks.count);
    size_t stride = sched->list->tasks.count / LESSONS_FROM_THE_PAST + 1;

    GF_RESERVE(sched->tasks, sched->list->tasks.count);
    GF_PUSH(sched->tasks, (struct task){.past_seconds = past->profile.seconds,
                                        .state = past->state,
                                        .repeats_done = past->repeats_done,
                                        .failures = past->failures,
                                        .failed_before = past->failed_before,
                                        .propagated = past->state != GF_TASK_PENDING});
    if (sched->policy.per_gpu == GF_PER_GPU_AUTO)
        GF_PUSH(sched->profiles, past->profile);
    if (!spec->command)
        return;
    sched->progress.tasks[past->state]++;
    if (past->state == GF_TASK_PENDING)
        sched->unstarted_repeats += GF_MAX(sched->policy.repeats - past->repeats_done - 1, 0);
    sched->lowest_priority = GF_MIN(sched->lowest_priority, spec->options->priority);
    if (past->profile.seconds >= 0 && sched->tasks.count % stride == 0)
        gf_forecast_learn(sched->forecast, spec->command, &past->profile, 0, -1);
}

static void link_new_edges(struct gf_scheduler *sched)
{
    GF_RESERVE(sched->links, sched->list->edges.count);
    while (sched->links.count < sched->list->edges.count) {
        const struct gf_edge *edge = &sched->list->edges.items[sched->links.count];
        struct task *parent = &sched->tasks.items[edge->parent];
        struct task *child = &sched->tasks.items[edge->child];

        GF_PUSH(sched->links, (struct link){edge->child, parent->first_link, edge->any});
        parent->first_link = sched->links.count;
        if (parent->propagated)
            child->doomed |= !edge->any && parent->state != GF_TASK_DONE;
        else
            child->open_parents++;
    }
}

void gf_scheduler_release(struct gf_scheduler *sched)
{
    size_t first = sched->released, first_edge = sched->links.count;

    sched->released = sched->tasks.count;
    link_new_edges(sched);
    gf_order_rank(sched, first, first_edge);
    for (uint32_t index = first; index < sched->tasks.count; index++)
        if (!sched->tasks.items[index].open_parents)
            resolve(sched, index);
    propagate(sched);
    if (first == 0)
        gf_pack(sched);
}

struct gf_task_status gf_scheduler_task(const struct gf_scheduler *sched, uint32_t index)
{
    const struct task *task = &sched->tasks.items[index];

    return (struct gf_task_status){task->state, task->failures, task->awaits & AWAITS_RECORD};
}
