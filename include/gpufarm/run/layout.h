/* layout.h - the folders of a run directory, and the numbered files in them. */
#ifndef GPUFARM_LAYOUT_H
#define GPUFARM_LAYOUT_H

#include <stdint.h>
#include <sys/types.h>

#include "gpufarm/base/alloc.h"

struct gf_buffer;

#define GF_RUN_SUFFIX ".run"

#define GF_GONE_FORMAT "%s has been removed, renamed or replaced under this farm"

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

/* Makes a folder, and those above it that are missing. Returns 0, or -1 with errno. */
int gf_make_folder(const char *path, mode_t mode);

/* The permissions of lock/, which nothing new may exceed. 0, with errno, if it is not there. */
mode_t gf_run_dir_mode(const char *run_dir);

/* Opens a file in a run directory that has been locked, and makes the folders above it if they are
 * missing. A run directory that has gone is not made again.
 * Returns a descriptor, or -1 with errno. */
int gf_create_file(const char *run_dir, const char *path, int flags);

/* Writes, and sends the bytes on to an NFS server, which may only then refuse them.
 * Returns 0, or -1 with errno. */
int gf_publish(int fd, const struct gf_buffer *bytes);

#endif
