/* timings.h - a task's successes, in groups that may be averaged: one GPU model, one version. */
#ifndef GPUFARM_REPORT_TIMINGS_H
#define GPUFARM_REPORT_TIMINGS_H

#include "snapshot.h"
#include "statistics.h"

struct gf_timing_group {
    const char *model;
    uint32_t scripts;
    unsigned flags; /* of any of its attempts */
    const struct gf_snapshot_attempt *latest;
    const struct gf_snapshot_attempt *const *attempts; /* quickest first */
    const double *seconds;                             /* of each of those */
    struct gf_statistics statistics;
};

/* Zero is empty. Reusing one for many tasks spares its allocations. */
struct gf_timings {
    /* The first gives the task's time: it is the largest group of the latest version. */
    GF_ARRAY(struct gf_timing_group) groups;
    GF_ARRAY(const struct gf_snapshot_attempt *) attempts;
    GF_ARRAY(double) seconds;
};

/* Replaces the contents with the task's. Returns its first group, or NULL if it has no timing. */
const struct gf_timing_group *gf_timings_gather(struct gf_timings *timings,
                                                const struct gf_snapshot *run,
                                                const struct gf_snapshot_task *task);

/* Whether an attempt of the gathered task is a timing that lies far from the rest of its group. */
bool gf_timings_is_outlier(const struct gf_timings *timings, const struct gf_snapshot *run,
                           const struct gf_snapshot_attempt *attempt);

/* GF_UNKNOWN for NULL. */
int64_t gf_median_us(const struct gf_timing_group *group);

#endif
