/* analysis.h - what the summary, the JSON and the page all say about the current pass. */
#ifndef GPUFARM_REPORT_ANALYSIS_H
#define GPUFARM_REPORT_ANALYSIS_H

#include "occupancy.h"
#include "sources.h"
#include "timings.h"

#define GF_SLOWEST_KEPT 3
#define GF_FLAG_BITS 16

struct gf_slow_task {
    const struct gf_snapshot_task *task;
    double seconds;
};

/* How often each of some strings occurs, in order of first appearance. Zero is empty. */
struct gf_tally {
    struct gf_strings texts;
    GF_ARRAY(size_t) counts;
};

void gf_tally_add(struct gf_tally *tally, const char *text, size_t count);

/* Appends the 'limit' commonest, as "text (3), text (1) and 5 more". */
void gf_tally_print(const struct gf_tally *tally, size_t limit, struct gf_buffer *out);
void gf_tally_free(struct gf_tally *tally);

/* Declares an empty local tally, which is freed when its scope ends. */
#define GF_AUTO_TALLY(name) __attribute__((cleanup(gf_tally_free))) struct gf_tally name = {0}

struct gf_analysis {
    const struct gf_snapshot *run;
    struct gf_occupancy occupancy;
    double gpu_hours; /* NAN without cards, like the next */
    double busy_gpu_hours;

    /* Of every attempt. */
    size_t attempts;
    size_t retried_failures; /* of tasks that have not failed in the end */
    size_t flagged[GF_FLAG_BITS];
    struct gf_mean energy_mj; /* each attempt weighs 1 */
    double energy_joules;     /* their sum; NAN if none was measured */
    struct gf_mean gpu_busy_percent;
    int64_t gpu_memory_bytes; /* the highest peak */
    struct gf_tally cold_reasons;

    /* Of the timings. */
    size_t timed_tasks;
    size_t python_tasks;
    size_t tasks_on_mixed_models;
    size_t outliers;
    double median_seconds;
    double repeat_spread; /* the median of the tasks' spreads, as shares of their medians */
    struct gf_slow_task slowest[GF_SLOWEST_KEPT];
    struct gf_versions scripts, inputs, packages;
    struct gf_tally mixed_versions; /* those with several versions, and how many */

    /* Sentences, safe to print. */
    struct gf_strings notes;  /* what a reader of the timings must know */
    struct gf_strings advice; /* what to try next */
};

/* Borrows 'run', which must not be loaded again, and overwrites 'timings'. */
void gf_analyse(struct gf_analysis *analysis, const struct gf_snapshot *run,
                struct gf_timings *timings);

/* The last step of gf_analyse. */
void gf_add_remarks(struct gf_analysis *analysis);

/* "running", "finished", "stopped" or "killed". */
const char *gf_session_status(const struct gf_snapshot_session *session);

#endif
