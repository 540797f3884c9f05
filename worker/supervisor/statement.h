/* statement.h - turns what is known of a successful task's files into its attempt's lists. */
#ifndef GPUFARM_SUPERVISOR_STATEMENT_H
#define GPUFARM_SUPERVISOR_STATEMENT_H

#include "gpufarm/run/attempt.h"
#include "stock.h"
#include "usage.h"

struct gf_task_files {
    char *dir;     /* its dir=, or NULL */
    char *outputs; /* its outputs=, or NULL */
    struct gf_task_span span;
    GF_ARRAY(struct gf_file_use) uses;
    struct gf_strings inputs;       /* the items of its inputs= */
    struct gf_data_set **data_sets; /* for each of those; NULL unless it is one */
    struct gf_strings globs;        /* the patterns in its line */
    struct gf_strings folders;      /* those that it listed */
    struct gf_buffer packages;
};

/* Zero is empty. */
struct gf_statement {
    struct gf_buffer texts[GF_ATTEMPT_TEXTS];
    struct gf_buffer sets;
};

/* The stock must just have looked at the files. */
void gf_statement_make(struct gf_statement *statement, const struct gf_task_files *task,
                       struct gf_stock *stock);
void gf_statement_free(struct gf_statement *statement);

#endif
