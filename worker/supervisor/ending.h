/* ending.h - decides when a task is over, and with what outcome. Its first process exits or is
 * asked to stop, what still works in the background is waited for, and what is left is ended. An
 * outcome is fixed once, and a task is over only when it has no process that can be killed. */
#ifndef GPUFARM_ENDING_H
#define GPUFARM_ENDING_H

#include <stdio.h>
#include <sys/types.h>

#include "gpufarm/transport/protocol.h"
#include "gpufarm/worker/intent.h"

struct gf_ending;

struct gf_launched {
    struct gf_order order;
    struct gf_intent intent;
    pid_t leader; /* its first process, and its process group */
    int64_t start_us;
    int64_t grace_us;
    char *tmux_folder; /* which the ending takes over; or NULL */
};

/* What is known of the task so far. */
struct gf_verdict {
    struct gf_ended ended; /* its outcome is "running" until something decides it */
    bool is_over;
    bool leader_ended;
    int status;            /* the first failure of its leader or its background work, or 0 */
    const char *cause;     /* of a failure that 'status' does not explain, or NULL */
    const char *leftovers; /* the names of the processes that had to be ended, or NULL */
};

/* Follows one task after another. Stopping, reaping and tending need one that is not over. */
struct gf_ending *gf_ending_create(FILE *agent);
void gf_ending_begin(struct gf_ending *ending, const struct gf_launched *task);

/* Keeps an outcome that is already fixed, and the shorter of two graces. */
void gf_ending_stop(struct gf_ending *ending, enum gf_outcome outcome, int64_t grace_us);

/* The task was suspended for this long, which does not count against it. */
void gf_ending_postpone(struct gf_ending *ending, int64_t pause_us);

void gf_ending_note_busy_card(struct gf_ending *ending);
void gf_ending_reap(struct gf_ending *ending, int64_t now_us);

/* Does what is due, and returns when the next thing is. */
int64_t gf_ending_tend(struct gf_ending *ending, int64_t now_us);

/* The batch system has sent this signal to every process of the job. */
void gf_ending_note_batch_signal(struct gf_ending *ending, int signal_number, int64_t now_us);

const struct gf_verdict *gf_ending_verdict(const struct gf_ending *ending);

#endif
