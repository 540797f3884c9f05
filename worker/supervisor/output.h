/* output.h - takes tasks' output to their logs.
 * Tasks write to a pipe, and a thread copies from it once there is something to copy. So a silent
 * task costs no file, and a slow disk delays neither a task's timing nor the next task. */
#ifndef GPUFARM_OUTPUT_H
#define GPUFARM_OUTPUT_H

#include <stdbool.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/run/logs.h"

struct gf_buffer;
struct gf_error;

#define GF_OUTPUT_TAIL_BYTES 8192

struct gf_output {
    int read_fd; /* of a pipe that has stayed empty so far, or -1 */
    int write_fd;
    GF_ARRAY(struct gf_copier *) copiers; /* the newest last */
};

#define GF_OUTPUT_INIT ((struct gf_output){.read_fd = -1, .write_fd = -1})

/* Makes sure of an empty pipe. Returns 0, or -1 with 'err' filled. */
int gf_output_prepare(struct gf_output *output, struct gf_error *err);

/* Hands the pipe to a new thread. An empty path discards the output. */
void gf_output_copy(struct gf_output *output, const char *run_dir, const struct gf_log_name *name);

/* Appends the end of the newest output, whose writers have all gone. */
void gf_output_tail(struct gf_output *output, struct gf_buffer *tail);

/* Returns -1 with 'err' filled, once, for a log that could not be written. */
int gf_output_check(struct gf_output *output, struct gf_error *err);

/* The same, but first frees the threads that have finished; with 'all', it waits for them all. */
int gf_output_collect(struct gf_output *output, bool all, struct gf_error *err);

#endif
