/* comparison.h - how a run differs from another: in its timings, and in what might explain them. */
#ifndef GPUFARM_REPORT_COMPARISON_H
#define GPUFARM_REPORT_COMPARISON_H

#include "gpufarm/tasks/pairing.h"
#include "snapshot.h"

enum gf_verdict {
    GF_VERDICT_FASTER,
    GF_VERDICT_SLOWER,
    GF_VERDICT_WITHIN_NOISE,
    GF_VERDICT_UNKNOWN, /* a side has one timing, so its noise is unknown */
    GF_VERDICTS
};

/* Each pair of members has the run's first and the other's second. */
struct gf_match {
    uint32_t id[2];
    uint32_t count[2];
    const char *model[2];
    double seconds[2]; /* medians */
    double p_value;
    unsigned flags; /* of the attempts on both sides */
};

struct gf_difference {
    char *subject;
    char *text[2]; /* printable */
};

struct gf_comparison {
    const struct gf_snapshot *runs[2];
    struct gf_pairing pairing; /* of the runs' tasks, in file order */
    size_t only_in[2];
    size_t untimed; /* matched, but without a timing on one side */
    size_t timed;
    size_t verdicts[GF_VERDICTS];
    double p_threshold;
    double mean_ratio; /* geometric; NAN when nothing was compared */
    bool has_several_models;
    int64_t wall_us[2];
    GF_ARRAY(struct gf_difference) differences;
};

void gf_compare(struct gf_comparison *comparison, const struct gf_snapshot *run,
                const struct gf_snapshot *other);
void gf_comparison_free(struct gf_comparison *comparison);

/* Visits the matches in the run's file order, until 'visit' returns false. A task that ran on
 * several GPU models on both sides has one for each. */
void gf_each_match(const struct gf_comparison *comparison,
                   bool (*visit)(void *context, const struct gf_match *match), void *context);

double gf_ratio(const struct gf_match *match);
enum gf_verdict gf_verdict(const struct gf_comparison *comparison, const struct gf_match *match);

/* The part of gf_compare that fills 'differences' and 'wall_us'. */
void gf_find_differences(struct gf_comparison *comparison);

#endif
