/* sharing.h - how many tasks of one family a card should run at once. */
#ifndef GPUFARM_SHARING_H
#define GPUFARM_SHARING_H

#include "gpufarm/base/mean.h"
#include "gpufarm/run/attempt.h"

/* The most tasks that automatic sharing puts on a card. */
#define GF_MAX_WAYS 8

struct gf_expected_usage {
    int ways; /* how many such tasks a card should run at once; 1 while too little is known */
    float gpu_memory_bytes;
    float rss_bytes;
    float cpu_cores;
};

/* Starts as zero, with 'max_ways' at GF_MAX_WAYS. */
struct gf_sharing {
    struct gf_profile peak;
    struct gf_mean busy_percent;
    struct gf_mean pace[GF_MAX_WAYS + 1]; /* a card's throughput with that many tasks on it */
    double pace_squares[GF_MAX_WAYS + 1];
    int max_ways;
};

/* 'relative_time' is the logarithm of its duration, less what is known to be its own doing. */
void gf_sharing_learn(struct gf_sharing *sharing, const struct gf_profile *profile, float crowding,
                      double relative_time);

void gf_sharing_ran_out(struct gf_sharing *sharing);

/* 'past' is the task's own latest profile, which counts for more than the family's. */
struct gf_expected_usage gf_sharing_expected_usage(const struct gf_sharing *sharing,
                                                   const struct gf_profile *past);

#endif
