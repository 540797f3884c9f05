/* report.h - the views of gpufarm-report. */
#ifndef GPUFARM_REPORT_H
#define GPUFARM_REPORT_H

#include <stdbool.h>

#include "gpufarm/base/exit.h"

struct gf_error;

enum gf_view {
    GF_VIEW_SUMMARY,
    GF_VIEW_TASKS,
    GF_VIEW_FAILED,
    GF_VIEW_LOG,
    GF_VIEW_JSON,
    GF_VIEW_JSON_LINES,
    GF_VIEW_CSV,
    GF_VIEW_HTML,
    GF_VIEW_WATCH,
    GF_VIEW_COMPARISON,
    GF_VIEW_COMPARISON_JSON,
};

struct gf_report_request {
    enum gf_view view;
    const char *run;   /* a run directory or its task file */
    const char *other; /* the same, for a comparison */
    const char *task;  /* an id or a name, for a log */
    int attempt;       /* of that task; 0 for its latest */
    const char *file;  /* to write instead of stdout, or NULL */
};

/* Returns the exit status; 'err' is filled unless that is GF_EXIT_DONE. */
enum gf_exit gf_report(const struct gf_report_request *request, struct gf_error *err);

#endif
