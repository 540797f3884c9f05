/* leases.h - the leases that one rank holds, and every decision about them. No I/O and no clock,
 * so simulations run it as the agent does.
 *
 *     GF_LEASE -> queued -> prefetched ----------.
 *                    '----.                      v
 *     GF_START ---------> starting ---------> running -> GF_ENDED
 *
 * A queued lease takes the place of a task of its kind that has succeeded. Until it runs, a lease
 * may be returned instead. The master hears exactly one GF_RETURNED or GF_ENDED for each. */
#ifndef GPUFARM_LEASES_H
#define GPUFARM_LEASES_H

#include "gpufarm/transport/message.h"
#include "gpufarm/transport/protocol.h"

struct gf_leases;

enum gf_start_result {
    GF_START_RUNNING,
    GF_START_DEFERRED, /* until gf_leases_confirm */
    GF_START_FAILED,   /* which returns the lease, and drains the rank */
};

/* None of these may call a gf_leases function. Messages are borrowed. */
struct gf_leases_ops {
    void (*tell_master)(void *context, const struct gf_message *message);

    /* 'order' has a place, which it inherits from the lease 'predecessor' unless that is 0. */
    enum gf_start_result (*start)(void *context, const struct gf_message *order,
                                  uint64_t predecessor);

    /* For whoever runs 'lease': GF_WORKER_STOP, and with 'prefetch' also GF_WORKER_NEXT and
     * GF_WORKER_RECALL, as worker.h describes them. */
    void (*tell_worker)(void *context, uint64_t lease, const struct gf_message *message);
    bool prefetch;
};

/* A cancelled task has 'grace_us' to end. */
struct gf_leases *gf_leases_create(struct gf_leases_ops ops, void *context, int64_t grace_us);
void gf_leases_destroy(struct gf_leases *leases);

/* GF_START, GF_LEASE, GF_RECALL, GF_CANCEL or GF_STOP. A lease that is not held is ignored. */
void gf_leases_receive(struct gf_leases *leases, const struct gf_message *message, int64_t now_us);

/* Returns what is queued, and starts nothing ever again. Running tasks go on. */
void gf_leases_drain(struct gf_leases *leases);

/* Nothing starts after 'expiry_us', when the master may give this rank's tasks to another. */
void gf_leases_renew(struct gf_leases *leases, int64_t expiry_us);

/* A deferred start is ready. True: it now counts as running. False: it has been returned. */
bool gf_leases_confirm(struct gf_leases *leases, uint64_t lease, int64_t now_us);

/* A worker gives back a prefetched lease, or none could be had for one just confirmed. */
void gf_leases_returned(struct gf_leases *leases, uint64_t lease);

/* A worker's GF_ENDED. Its successor is 0 unless the worker has gone on to its prefetched lease. */
void gf_leases_ended(struct gf_leases *leases, const struct gf_message *message, int64_t now_us);

/* Announces starts and prefetches. Call it after each batch of the calls above, and again by the
 * time that it returns, which may be GF_NEVER. */
int64_t gf_leases_tend(struct gf_leases *leases, int64_t now_us);

/* How many are starting or running. */
size_t gf_leases_active(const struct gf_leases *leases);

/* Tasks are very short and plenty are queued, so news of them can wait to go in a batch. */
bool gf_leases_can_batch(const struct gf_leases *leases);

#endif
