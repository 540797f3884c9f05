/* observer.h - learns what a task's exit status does not tell: on which cores it ran and
 * with how much memory, whether memory ran out, and whether it could have turned a stop signal
 * into a clean exit. A task that is over within a few milliseconds is never looked at. */
#ifndef GPUFARM_OBSERVER_H
#define GPUFARM_OBSERVER_H

#include "ending.h"
#include "output.h"

struct gf_observer;

/* Observes one task after another. Borrows its arguments, which describe the current one. */
struct gf_observer *gf_observer_create(const struct gf_verdict *verdict, const struct gf_set *cpus);

void gf_observer_begin(struct gf_observer *observer, pid_t leader);

/* Does what is due, and returns when the next thing is. */
int64_t gf_observer_tend(struct gf_observer *observer, int64_t now_us);

/* Call it before reaping, which would take the last facts about the first process away. */
void gf_observer_note_exit(struct gf_observer *observer, int64_t now_us);

/* Adds its findings to 'ended'. */
void gf_observer_finish(struct gf_observer *observer, struct gf_output *output,
                        struct gf_ended *ended);

#endif
