/* listings.h - the patterns by which a task chose its inputs, so that a new match is a change.
 * Its line may show one. Otherwise it is inferred: the task listed a folder, and read every file of
 * some kind in it. */
#ifndef GPUFARM_SUPERVISOR_LISTINGS_H
#define GPUFARM_SUPERVISOR_LISTINGS_H

#include "statement.h"

/* A file of an ended task. */
struct gf_finding {
    const struct gf_file_use *use;
    struct gf_version_text version;
    bool is_stated; /* in a pattern's list */
};

/* Adds to the statement's inputs a list for each such pattern, and marks the findings that are in
 * one. It reads folders. */
void gf_listings_state(const struct gf_task_files *task, struct gf_finding *findings, size_t count,
                       struct gf_stock *stock, struct gf_statement *statement);

#endif
