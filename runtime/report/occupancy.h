/* occupancy.h - how the slots spent the current pass.
 * Its clock runs through the pass's sessions end to end, without the waits between them. */
#ifndef GPUFARM_REPORT_OCCUPANCY_H
#define GPUFARM_REPORT_OCCUPANCY_H

#include <math.h>

#include "gpufarm/base/mean.h"
#include "snapshot.h"

#define GF_TIMELINE_BINS 32

enum gf_idle {
    GF_IDLE_STARTUP,
    GF_IDLE_GAPS,
    GF_IDLE_DEPENDENCIES,
    GF_IDLE_TAIL,
    GF_IDLE_RETIRED,
    GF_IDLE_CAUSES
};

/* The time of one slot, or the sum of several. Doubles, since such sums can be vast. */
struct gf_load {
    double held_us; /* by the farm */
    double busy_us;
    double idle_us[GF_IDLE_CAUSES];
    double bin_held_us[GF_TIMELINE_BINS];
    double bin_busy_us[GF_TIMELINE_BINS];
    size_t attempts;
    struct gf_mean gpu_busy_percent; /* from samples, weighted by microseconds */
    struct gf_mean power_mw;
};

void gf_load_add(struct gf_load *sum, const struct gf_load *part);

/* Each is NAN when nothing was measured. */
double gf_load_busy_fraction(const struct gf_load *load);
double gf_load_joules(const struct gf_load *load);

/* One slot through every session that had the same card in it. */
struct gf_lane {
    const struct gf_snapshot_slot *slot; /* in the latest of them */
    const char *retired_reason;          /* in any of them */
    struct gf_load load;
};

struct gf_occupancy {
    GF_ARRAY(struct gf_lane) lanes; /* by host and slot */
    uint32_t *lane_of_slot;         /* meaningful for the slots of the pass */
    int64_t *session_offset_us;     /* where each session of the pass starts on its clock */
    size_t sessions;
    size_t hosts;
    bool has_cards;
    int64_t wall_us;
    int64_t lower_bound_us;
    int64_t longest_task_us; /* the part of the bound that more slots would not lower */
    struct gf_load total;
    struct gf_load cards; /* the same without CPU slots */
};

/* Borrows from 'run' until that is loaded again. */
void gf_occupancy_measure(struct gf_occupancy *occupancy, const struct gf_snapshot *run);
void gf_occupancy_free(struct gf_occupancy *occupancy);

/* A moment of a session of the pass, on the pass's clock. */
int64_t gf_pass_time_us(const struct gf_occupancy *occupancy, const struct gf_snapshot *run,
                        uint32_t session, int64_t unix_us);

/* "card", or "slot" where there are none. */
const char *gf_slot_noun(const struct gf_occupancy *occupancy);

#endif
