/* steal.h - work stealing: when to lease tasks to busy ranks ahead of time, so that no card waits
 * for a round trip, and when to recall them because they would do better elsewhere.
 * A leased task inherits its predecessor's place unseen, so all that wait are of one kind. */
#ifndef GPUFARM_SCHEDULER_STEAL_H
#define GPUFARM_SCHEDULER_STEAL_H

#include "lease.h"
#include "queue.h"

/* What stealing reads. */
struct gf_stealer {
    const struct gf_workload *work;
    const struct gf_order *order;
    const struct gf_queue *queue;
    struct gf_lease_table *leases;
    struct gf_search *search; /* for room that the waiting leases could use */
};

/* How many of the oldest waiting leases to recall.
 * Call this and the next only when the dispatcher has just found nothing to start. */
size_t gf_stealer_recalls(const struct gf_stealer *stealer, int64_t now_us);

/* The rank to which the queue's best task should be leased, or -1. */
int gf_stealer_next_rank(const struct gf_stealer *stealer);

/* Whether this task's end may well make another ready, for which its place should then be free. */
bool gf_unlocks_others(const struct gf_workload *work, uint32_t task);

#endif
