/* views.h - each way of showing a run. A failed write is left in the output's 'error'; the
 * fallible ones return -1 with 'err' filled for anything else. */
#ifndef GPUFARM_REPORT_VIEWS_H
#define GPUFARM_REPORT_VIEWS_H

#include "analysis.h"
#include "output.h"
#include "snapshot.h"

#define GF_REPORT_SCHEMA 1

struct gf_log_reader;

void gf_view_summary(struct gf_output *out, const struct gf_snapshot *run);
void gf_view_tasks(struct gf_output *out, const struct gf_snapshot *run);
void gf_view_failed(struct gf_output *out, const struct gf_snapshot *run);
void gf_view_json(struct gf_output *out, const struct gf_snapshot *run, bool in_lines);
void gf_view_html(struct gf_output *out, const struct gf_snapshot *run);
int gf_view_csv(struct gf_output *out, const struct gf_snapshot *run, struct gf_error *err);

/* 'task' is an id or a name; 'number' is an attempt's, or 0 for the latest. */
int gf_view_log(struct gf_output *out, const struct gf_snapshot *run, const char *task,
                uint32_t number, struct gf_error *err);

/* Follows the run until it ends or the user interrupts. */
int gf_view_watch(struct gf_output *out, struct gf_snapshot *run, struct gf_error *err);

void gf_view_comparison(struct gf_output *out, const struct gf_snapshot *run,
                        const struct gf_snapshot *other, bool as_json);

/* Parts that several views share. */

/* Adds every member of the JSON report but "tasks" to an open object. */
void gf_json_overview(struct gf_output *out, const struct gf_analysis *analysis);

/* Adds the member "flags". */
void gf_json_flags(struct gf_buffer *out, unsigned flags);

/* Replaces 'out' with the last lines of an attempt's output, printable, or why they are missing. */
void gf_log_tail(struct gf_log_reader *reader, const struct gf_snapshot_attempt *attempt,
                 struct gf_buffer *out);

#endif
