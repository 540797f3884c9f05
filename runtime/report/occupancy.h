/* occupancy.h - how the slots spent the current pass. */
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

struct gf_occupancy {
    struct gf_load *lanes; /* one for each of the run's */
    struct gf_load total;
    struct gf_load cards; /* the same without CPU slots */
    int64_t lower_bound_us;
    int64_t longest_task_us; /* the part of the bound that more slots would not lower */
};

/* 'occupancy' starts zeroed. */
void gf_occupancy_measure(struct gf_occupancy *occupancy, const struct gf_snapshot *run);

#endif
