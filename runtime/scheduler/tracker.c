#include "tracker.h"

#include <assert.h>
#include <stdlib.h>

enum {
    PINS = GF_PIN_LEASE | GF_PIN_RECORD | GF_PIN_CHECK,
    OUTDATED = 1 << 3,  /* a parent is running again */
    WITHDRAWN = 1 << 4, /* from the run; its id may since have come back in another entry */
};

struct gf_tracker {
    const struct gf_workload *work;
    struct gf_run *run;
    struct gf_dependencies *graph;
    struct gf_queue *queue;
    GF_ARRAY(uint8_t) flags; /* of each task */
    gf_changes changes;      /* that have yet to be acted on */
    size_t edges;
    size_t unrecorded;
};

struct gf_tracker *gf_tracker_create(const struct gf_workload *work, struct gf_run *run,
                                     struct gf_dependencies *graph, struct gf_queue *queue)
{
    struct gf_tracker *tracker = gf_alloc(1, sizeof *tracker);

    *tracker = (struct gf_tracker){.work = work, .run = run, .graph = graph, .queue = queue};
    return tracker;
}

void gf_tracker_destroy(struct gf_tracker *tracker)
{
    free(tracker->flags.items);
    free(tracker->changes.items);
    free(tracker);
}

enum gf_task_state gf_tracker_state(const struct gf_tracker *tracker, uint32_t task)
{
    return tracker->flags.items[task] & WITHDRAWN ? GF_TASK_CANCELLED
                                                  : status_of(tracker->work, task)->state;
}

static enum gf_end end_of(const struct gf_tracker *tracker, uint32_t task)
{
    enum gf_task_state state = gf_tracker_state(tracker, task);
    unsigned flags = tracker->flags.items[task];

    /* One that was cancelled while it waited still keeps its dependents behind its parents. */
    if (flags & PINS || (gf_dependencies_open(tracker->graph, task) && !(flags & WITHDRAWN)))
        return GF_END_NONE;
    if (is_barrier(tracker->work, task))
        return gf_dependencies_failed(tracker->graph, task) ? GF_END_FAILURE : GF_END_SUCCESS;
    if (state == GF_TASK_PENDING || state == GF_TASK_RUNNING)
        return GF_END_NONE;
    return state == GF_TASK_DONE ? GF_END_SUCCESS : GF_END_FAILURE;
}

/* Brings the run's record of a task without a lease up to date. Returns whether it may start. */
static bool is_ready(struct gf_tracker *tracker, uint32_t task)
{
    const struct gf_run_task *status = status_of(tracker->work, task);
    uint32_t id = tracker->work->ids->items[task];

    /* What it has made, or failed to make, rests on an end of a parent that has been taken back. */
    if (tracker->flags.items[task] & OUTDATED &&
        (status->repeats_done || status->has_failed || status->state == GF_TASK_BLOCKED))
        gf_run_mark(tracker->run, id, GF_MARK_REDO);
    tracker->flags.items[task] &= ~OUTDATED;
    if (status->state != GF_TASK_PENDING || gf_dependencies_open(tracker->graph, task))
        return false;
    if (gf_dependencies_failed(tracker->graph, task) || spec_of(tracker->work, task)->orphaned)
        gf_run_mark(tracker->run, id, GF_MARK_BLOCKED);
    return status->state == GF_TASK_PENDING && status->role != GF_ROLE_ASIDE;
}

static void update(struct gf_tracker *tracker, uint32_t task, int avoided_card, int64_t now_us)
{
    if (!is_barrier(tracker->work, task)) {
        if (!status_of(tracker->work, task)->listing)
            tracker->flags.items[task] |= WITHDRAWN;
        if (!(tracker->flags.items[task] & (GF_PIN_LEASE | WITHDRAWN)) && is_ready(tracker, task))
            gf_queue_push(tracker->queue, task, avoided_card, now_us);
        else
            gf_queue_remove(tracker->queue, task);
    }
    if (tracker->edges)
        gf_dependencies_set_end(tracker->graph, task, end_of(tracker, task), &tracker->changes);
}

/* A loop rather than recursion, since a chain may be a million tasks long. */
static void update_dependents(struct gf_tracker *tracker, int64_t now_us)
{
    while (tracker->changes.count) {
        struct gf_change change = tracker->changes.items[--tracker->changes.count];

        tracker->flags.items[change.task] |= change.reopened ? OUTDATED : 0;
        update(tracker, change.task, 0, now_us);
    }
}

void gf_tracker_update(struct gf_tracker *tracker, uint32_t task, unsigned unpinned,
                       int avoided_card, int64_t now_us)
{
    tracker->unrecorded -= gf_tracker_is_pinned(tracker, task, unpinned & GF_PIN_RECORD);
    tracker->flags.items[task] &= ~unpinned;
    update(tracker, task, avoided_card, now_us);
    update_dependents(tracker, now_us);
}

void gf_tracker_pin(struct gf_tracker *tracker, uint32_t task, enum gf_pin pin)
{
    if (pin == GF_PIN_LEASE) {
        assert(!gf_tracker_is_pinned(tracker, task, pin));
        assert(gf_tracker_state(tracker, task) == GF_TASK_PENDING);
        gf_queue_remove(tracker->queue, task);
    }
    tracker->flags.items[task] |= pin;
}

bool gf_tracker_is_pinned(const struct gf_tracker *tracker, uint32_t task, enum gf_pin pin)
{
    return tracker->flags.items[task] & pin;
}

/* Records are written in order, so a dependent need only wait for that of its last parent. */
bool gf_tracker_await_record(struct gf_tracker *tracker, uint32_t task)
{
    if (gf_tracker_is_pinned(tracker, task, GF_PIN_RECORD))
        return false;
    GF_EACH_CHILD (child, tracker->graph, task) {
        if (tracker->unrecorded || gf_tracker_is_pinned(tracker, task, GF_PIN_CHECK) ||
            gf_dependencies_open(tracker->graph, child) == 1) {
            tracker->flags.items[task] |= GF_PIN_RECORD;
            tracker->unrecorded++;
            return true;
        }
    }
    return false;
}

size_t gf_tracker_unrecorded(const struct gf_tracker *tracker)
{
    return tracker->unrecorded;
}

void gf_tracker_extend(struct gf_tracker *tracker, int64_t now_us)
{
    const struct gf_task_list *list = tracker->work->list;
    size_t first = tracker->flags.count;

    assert(tracker->work->ids->count == list->tasks.count);
    while (tracker->flags.count < list->tasks.count)
        GF_PUSH(tracker->flags, 0);
    for (; tracker->edges < list->edges.count; tracker->edges++) {
        uint32_t parent = list->edges.items[tracker->edges].parent;

        if (parent < first)
            gf_dependencies_set_end(tracker->graph, parent, end_of(tracker, parent),
                                    &tracker->changes);
    }
    for (uint32_t task = first; task < list->tasks.count; task++)
        update(tracker, task, 0, now_us);
    update_dependents(tracker, now_us);
}
