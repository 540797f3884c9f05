/* lines.h - turns a file's bytes into whole lines, however an editor saved them. */
#ifndef GPUFARM_TASKFILE_LINES_H
#define GPUFARM_TASKFILE_LINES_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/words.h"

struct gf_problems;

/* Set 'problems' and either 'fd', or 'bytes' with an 'fd' of -1. Leave the rest zero. */
struct gf_lines {
    struct gf_problems *problems;
    int fd;
    struct gf_buffer bytes;
    bool gave_up; /* on a problem that makes the rest unreadable */

    size_t taken; /* of 'bytes' */
    uint64_t total_bytes;
    uint32_t number;
    char terminator;
    struct gf_buffer joined;
    struct gf_buffer unsettled; /* the end of 'joined', from a point outside any quoting */
    struct gf_words words;
};

struct gf_line {
    const char *text; /* terminated, never empty, without indentation */
    size_t length;
    uint32_t number; /* of its first part */
};

/* Skips blank lines and joins continued ones. 'line' lasts until the next call. */
bool gf_lines_next(struct gf_lines *lines, struct gf_line *line);

/* Leaves 'fd' open. */
void gf_lines_free(struct gf_lines *lines);

#endif
