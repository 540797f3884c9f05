/* output.h - takes tasks' output to their logs.
 * Tasks write to a pipe, and a thread copies from it once there is something to copy. So a silent
 * task costs no file, and a slow disk delays neither a task's timing nor the next task. The threads
 * tell the agent themselves: GF_TROUBLE at the first failure, and GF_LOGGED when it is owed. */
#ifndef GPUFARM_OUTPUT_H
#define GPUFARM_OUTPUT_H

#include <stdio.h>

#include "gpufarm/run/logs.h"

#define GF_OUTPUT_TAIL_BYTES 8192

struct gf_output;

struct gf_output *gf_output_create(FILE *agent);

/* Returns the descriptor for the next task to write to, or -1 with 'err' filled. */
int gf_output_begin(struct gf_output *output, struct gf_error *err);

/* The pipe's other end until gf_output_copy takes it; then -1. */
int gf_output_unread_fd(const struct gf_output *output);

/* Hands the pipe to a new thread. An empty path discards the output. Borrows 'run_dir'. */
void gf_output_copy(struct gf_output *output, const char *run_dir, const struct gf_log_name *name);

/* Appends the end of the task's output, whose writers have all gone. */
void gf_output_tail(struct gf_output *output, struct gf_buffer *tail);

/* The task's end has been reported. Unless 'pending_lease' is 0, a GF_LOGGED is owed for it. */
void gf_output_end(struct gf_output *output, uint64_t pending_lease);

/* Waits until every log has been written. */
void gf_output_finish(struct gf_output *output);

#endif
