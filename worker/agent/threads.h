/* threads.h - keeps whatever can block off the rank's loop. Each job gets a thread, takes one
 * message, and answers with any number of them. */
#ifndef GPUFARM_AGENT_THREADS_H
#define GPUFARM_AGENT_THREADS_H

#include "gpufarm/transport/message.h"

struct gf_threads;

typedef void gf_job(void *context, const struct gf_message *request, struct gf_buffer *answers);

struct gf_threads *gf_threads_create(void);

/* Waits for the jobs that remain, and drops their answers. */
void gf_threads_destroy(struct gf_threads *threads);

/* Copies 'request'. */
void gf_threads_run(struct gf_threads *threads, gf_job *job, void *context,
                    const struct gf_message *request);

/* Readable when a job has finished. Only then, gf_threads_collect appends its answers. */
int gf_threads_fd(const struct gf_threads *threads);
void gf_threads_collect(struct gf_threads *threads, struct gf_buffer *answers);

#endif
