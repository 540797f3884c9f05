/* lease.h - the table of leases, and how much each rank has in its backlog.
 *
 *     waiting -> running -> vacated -> over
 *        |          ^                   ^
 *        v          |                   |
 *     recalling ----'-------------------'
 *
 * A lease has an allocation from when it runs. All that wait are of one kind. */
#ifndef GPUFARM_SCHEDULER_LEASE_H
#define GPUFARM_SCHEDULER_LEASE_H

#include "gpufarm/schedule/scheduler.h"

struct gf_lease_table;

struct gf_lease_counts {
    size_t total;
    size_t of[GF_LEASE_STATES]; /* in each state */
};

struct gf_lease_table *gf_lease_table_create(void);
void gf_lease_table_destroy(struct gf_lease_table *table);
const struct gf_lease_counts *gf_lease_counts(const struct gf_lease_table *table);

/* These return NULL for none. A pointer lasts until the next grant. */
const struct gf_lease *gf_lease_find(const struct gf_lease_table *table, uint64_t number);
const struct gf_lease *gf_lease_next(const struct gf_lease_table *table, size_t *cursor);
const struct gf_lease *gf_lease_oldest_waiting(const struct gf_lease_table *table);

/* 'terms' has the task, repeat, kind, rank and time of the new lease, which is waiting. */
const struct gf_lease *gf_lease_grant(struct gf_lease_table *table, struct gf_lease terms);

/* Takes over 'allocation'. If 'inheritable', a waiting lease may follow this one in its place. */
void gf_lease_run(struct gf_lease_table *table, const struct gf_lease *lease,
                  struct gf_allocation *allocation, bool inheritable);
void gf_lease_vacate(struct gf_lease_table *table, const struct gf_lease *lease);
void gf_lease_recall(struct gf_lease_table *table, const struct gf_lease *lease);
void gf_lease_end(struct gf_lease_table *table, const struct gf_lease *lease);

/* Whether it sits behind a long task, having waited several times as long as is usual. */
bool gf_lease_is_overtaken(const struct gf_lease_table *table, const struct gf_lease *lease,
                           int64_t now_us);

/* The next rank in turn that has fewer than 'depth' leases waiting for each task of this kind that
 * it runs, or -1. The master's rank has 'master_depth' instead. */
int gf_lease_next_short_rank(struct gf_lease_table *table, uint32_t kind, int depth,
                             int master_depth);

/* Whoever runs a task on this card gets no backlog again, since a lease could follow it there. */
void gf_lease_shun_card(struct gf_lease_table *table, int node, int card);

#endif
