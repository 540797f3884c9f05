/* writers.h - what each task's latest success wrote, and whose files another task then wrote over.
 * It learns only from records, so a live farm and a later resume agree. No I/O. */
#ifndef GPUFARM_RESUME_WRITERS_H
#define GPUFARM_RESUME_WRITERS_H

#include "gpufarm/run/run.h"

struct gf_writers;

/* Zero for a task that has no results. */
struct gf_written {
    const char *outputs; /* a list of products, or NULL */
    const char *host;
    uint32_t overwrite; /* its latest, for gf_writers_overwrite; or 0 */
    uint32_t ran_in;    /* the period of its latest attempt; one ends with each orderly finish */
    bool is_dependent;
    bool is_accepted; /* 'outputs' comes from a mark, and is all that is asked of it */
};

/* overwrites.h decides whether it is a loss. */
struct gf_overwrite {
    const char *path;
    uint32_t by;      /* a task's id */
    uint32_t earlier; /* the same victim's previous one, or 0 */
    bool was_concurrent;
};

/* Borrows 'run', for its sets. */
struct gf_writers *gf_writers_create(const struct gf_run *run);
void gf_writers_destroy(struct gf_writers *writers);

/* Must be shown every record that the run accepts. */
void gf_writers_note(struct gf_writers *writers, const struct gf_record *record);

/* Accepts any id, and gives NULL for number 0 or one past the last. Both pointers last until the
 * next record. */
const struct gf_written *gf_writers_task(const struct gf_writers *writers, uint32_t id);
const struct gf_overwrite *gf_writers_overwrite(const struct gf_writers *writers, uint32_t number);

/* Whether any task is known to have written the file, or has a folder above it among its outputs.
 */
bool gf_writers_made(const struct gf_writers *writers, const char *path);

/* Whether the task has run since a session last finished. */
bool gf_writers_ran_lately(const struct gf_writers *writers, uint32_t id);

#endif
