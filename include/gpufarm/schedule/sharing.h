/* sharing.h - learns how many tasks of one family a card should run at once, and what each uses.
 * The number only rises with low utilisation, and only falls with measured throughput. */
#ifndef GPUFARM_SHARING_H
#define GPUFARM_SHARING_H

#include "gpufarm/run/attempt.h"
#include "gpufarm/schedule/cluster.h"

struct gf_sharing;

/* The caller frees it. */
struct gf_sharing *gf_sharing_create(void);

/* 'crowding' is the mean number of tasks on the card, or 0 if unknown. 'log_time' is the logarithm
 * of the task's duration, corrected for how long this task is known to be within its family. */
void gf_sharing_learn(struct gf_sharing *sharing, const struct gf_profile *profile, float crowding,
                      double log_time);

/* A task ran out of GPU memory on a shared card. This and the next accept NULL. */
void gf_sharing_ran_out(struct gf_sharing *sharing);

/* 'past' is the task's own latest profile, which counts for more than the family's. */
struct gf_expected_usage gf_sharing_expected_usage(const struct gf_sharing *sharing,
                                                   const struct gf_profile *past);

#endif
