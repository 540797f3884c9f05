/* views.h - each way of showing a run. A view only reads the snapshots and the analysis. */
#ifndef GPUFARM_REPORT_VIEWS_H
#define GPUFARM_REPORT_VIEWS_H

#include "comparison.h"
#include "output.h"

#define GF_REPORT_SCHEMA 1

struct gf_log_reader;

/* Nothing here is freed before the program exits. */
struct gf_report {
    struct gf_snapshot *run;
    struct gf_snapshot *other;       /* for a comparison */
    const char *argument;            /* of the view's option */
    int attempt;                     /* for a log; 0 for the latest */
    bool follows;                    /* a log */
    bool in_lines;                   /* for JSON */
    struct gf_analysis analysis;     /* of 'run', for the views that main.c says need it */
    struct gf_comparison comparison; /* of both runs, likewise */
    struct gf_timings timings;       /* storage for one task's */
    struct gf_log_reader *logs;
    struct gf_output *out;
    struct gf_error *err;
};

/* Returns 0, or -1 with 'err' filled. A failed write is left in the output's 'error' instead. */
typedef int gf_view(struct gf_report *report);

gf_view gf_view_summary, gf_view_tasks, gf_view_failed, gf_view_log, gf_view_files, gf_view_watch,
    gf_view_json, gf_view_csv, gf_view_html, gf_view_comparison, gf_view_comparison_json;

/* For --follow: gives a farm that is just starting a moment to create its run. */
void gf_await_run(const char *name);

/* Parts that several views share. */

/* Adds every member of the JSON report but "sets" and "tasks" to an open object. */
void gf_json_overview(struct gf_output *out, const struct gf_analysis *analysis);

/* Likewise "sets", "packages", and an attempt's "inputs", "packages" and "outputs". */
void gf_json_sets(struct gf_output *out, const struct gf_snapshot *run);
void gf_json_packages(struct gf_buffer *out, const struct gf_versions *packages);
void gf_json_lists(struct gf_output *out, const struct gf_snapshot *run,
                   const struct gf_snapshot_attempt *attempt);

/* The task with this id or name, or NULL with 'err' filled. */
const struct gf_snapshot_task *gf_find_task(const struct gf_snapshot *run, const char *wanted,
                                            struct gf_error *err);

/* The last lines of an attempt's output, printable, or why they are missing. It uses 'scratch'. */
const char *gf_log_tail(struct gf_report *report, const struct gf_snapshot_attempt *attempt);

#endif
