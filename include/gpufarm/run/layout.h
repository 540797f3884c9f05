/* layout.h - the folders of a run directory, and the numbered files in them. */
#ifndef GPUFARM_LAYOUT_H
#define GPUFARM_LAYOUT_H

#include <stdint.h>

#include "gpufarm/base/alloc.h"

/* Files that follow one another, such as journal/000001.jsonl. */
struct gf_series {
    const char *folder;
    const char *suffix;
};

#define GF_SEGMENTS ((struct gf_series){"journal", ".jsonl"})
#define GF_HOLDERS ((struct gf_series){"lock", ".holder"})
#define GF_MAILBOXES ((struct gf_series){"control", ".mailbox"})

typedef GF_ARRAY(uint32_t) gf_numbers;

/* The caller frees it. */
char *gf_series_path(const char *run_dir, struct gf_series series, uint32_t number);

/* Replaces 'numbers' with those that exist, lowest first. Returns 0, or -1 with errno. */
int gf_series_list(const char *run_dir, struct gf_series series, gf_numbers *numbers);

/* The highest number that exists, 0 for none, or -1 with errno. */
int64_t gf_series_last(const char *run_dir, struct gf_series series);

/* Calls 'remove' with the path of every member below 'number'. */
void gf_series_remove_before(const char *run_dir, struct gf_series series, uint32_t number,
                             int (*remove)(const char *path));

/* Makes the missing folders above 'path'. Returns 0, or -1 with errno. */
int gf_make_parents(const char *path);

/* Opens a file, and makes the folders above it if they are missing.
 * Returns a descriptor, or -1 with errno. */
int gf_create_file(const char *path, int flags);

#endif
