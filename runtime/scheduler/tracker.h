/* tracker.h - keeps the queue and the dependency graph in step with each task's state in the run.
 *
 * A task is queued exactly while it is pending, has no lease, and its parents have ended well. Its
 * dependents learn of its end only once nothing pins it. */
#ifndef GPUFARM_SCHEDULER_TRACKER_H
#define GPUFARM_SCHEDULER_TRACKER_H

#include "queue.h"

struct gf_tracker;

enum gf_pin {
    GF_PIN_LEASE = 1 << 0,
    GF_PIN_RECORD = 1 << 1, /* its end is not yet in the journal */
    GF_PIN_CHECK = 1 << 2,  /* the card that it failed on is being checked */
};

/* Borrows all. 'run' and 'graph' are those of 'work', which it changes. */
struct gf_tracker *gf_tracker_create(const struct gf_workload *work, struct gf_run *run,
                                     struct gf_dependencies *graph, struct gf_queue *queue);
void gf_tracker_destroy(struct gf_tracker *tracker);

/* Takes in the list's new entries, which the graph and the order must have. */
void gf_tracker_extend(struct gf_tracker *tracker, int64_t now_us);

void gf_tracker_pin(struct gf_tracker *tracker, uint32_t task, enum gf_pin pin);
bool gf_tracker_is_pinned(const struct gf_tracker *tracker, uint32_t task, enum gf_pin pin);

/* Pins a task that has ended for its record, if a dependent needs that. Returns whether it did. */
bool gf_tracker_await_record(struct gf_tracker *tracker, uint32_t task);
size_t gf_tracker_unrecorded(const struct gf_tracker *tracker);

/* Removes these pins, if it has them, and acts on the task's state, which may have changed.
 * 'avoided_card' is for gf_queue_push. */
void gf_tracker_update(struct gf_tracker *tracker, uint32_t task, unsigned unpinned,
                       int avoided_card, int64_t now_us);

/* The task's state, where one that has been withdrawn from the run counts as cancelled. */
enum gf_task_state gf_tracker_state(const struct gf_tracker *tracker, uint32_t task);

#endif
