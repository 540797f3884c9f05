/* results.h - turns what agents report of tasks into attempts.
 * A card is free as soon as its task has ended, but the attempt waits until its outcome is sure. */
#ifndef GPUFARM_MASTER_RESULTS_H
#define GPUFARM_MASTER_RESULTS_H

#include "farm.h"

struct gf_results *gf_results_create(const struct gf_farm *farm);
void gf_results_destroy(struct gf_results *results);

/* Takes GF_RUNNING, GF_ENDED or GF_LOGGED. */
void gf_results_hear(struct gf_results *results, int64_t now_us, int rank,
                     const struct gf_message *message);

/* Ends or takes back all that a lost rank had. */
void gf_results_abandon(struct gf_results *results, int64_t now_us, int rank);

/* Records the ends that were held back, once they are sure. */
void gf_results_settle(struct gf_results *results, int64_t now_us);

#endif
