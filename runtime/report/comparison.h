/* comparison.h - how a run differs from another: in its timings, and in what might explain them. */
#ifndef GPUFARM_REPORT_COMPARISON_H
#define GPUFARM_REPORT_COMPARISON_H

#include "analysis.h"

enum gf_verdict {
    GF_VERDICT_FASTER,
    GF_VERDICT_SLOWER,
    GF_VERDICT_WITHIN_NOISE,
    GF_VERDICT_UNKNOWN, /* a side has one timing, so its noise is unknown */
    GF_VERDICTS
};

/* Each pair of members has the run's first and the other's second. */
struct gf_match {
    uint32_t latest[2]; /* indexes the run's attempts; gives the task and the GPU model */
    double seconds[2];  /* medians */
    double p_value;
    uint16_t count[2];
    uint16_t flags;  /* of the attempts on both sides */
    uint8_t verdict; /* enum gf_verdict */
};

struct gf_difference {
    const char *subject;
    char *text[2]; /* printable */
};

struct gf_comparison {
    const struct gf_snapshot *runs[2];

    /* In the run's file order. A task that ran on several GPU models on both sides has one for
     * each. */
    GF_ARRAY(struct gf_match) matches;
    size_t only_in[2];
    size_t untimed; /* matched, but without a timing on one side */
    size_t timed;
    size_t verdicts[GF_VERDICTS];
    double mean_ratio; /* geometric; NAN when nothing was compared */
    bool has_several_models;
    GF_ARRAY(struct gf_difference) differences;

    struct gf_timings timings[2];
    struct gf_strings subjects;
};

/* Borrows both runs, which may be lean. */
void gf_compare(struct gf_comparison *comparison, const struct gf_snapshot *run,
                const struct gf_snapshot *other);

/* The part of gf_compare that fills 'differences'. */
void gf_find_differences(struct gf_comparison *comparison);

static inline const struct gf_snapshot_attempt *gf_matched(const struct gf_comparison *comparison,
                                                           const struct gf_match *match, int side)
{
    return &comparison->runs[side]->attempts.items[match->latest[side]];
}

static inline const char *gf_matched_model(const struct gf_comparison *comparison,
                                           const struct gf_match *match, int side)
{
    return gf_model_of(comparison->runs[side], gf_matched(comparison, match, side));
}

double gf_ratio(const struct gf_match *match);

#endif
