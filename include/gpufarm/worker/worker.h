/* worker.h - the process that starts, times and reaps one task at a time, and what an agent says
 * to it. The two are joined by a socket; when that closes, the worker ends its task and leaves. */
#ifndef GPUFARM_WORKER_H
#define GPUFARM_WORKER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "gpufarm/transport/message.h"
#include "gpufarm/transport/protocol.h"

/* Not "gpufarm...", so that 'pkill -9 gpufarm' leaves workers to clear up. */
#define GF_WORKER_NAME "gf-worker"
#define GF_WORKER_SOCKET 3

/* In the environment of every process of one start of the farm: a random token, and in a Slurm job
 * "@" and the job's id. */
#define GF_SESSION_VARIABLE "GPUFARM_SESSION"

/* A worker marks its tasks' processes with the value of a limit that Linux does not enforce. Unlike
 * a variable, that survives "env -i" and rewritten titles, and is not passed on to other jobs. */
#define GF_MARK_LIMIT RLIMIT_LOCKS

/* A process that outlives SIGKILL by this long is taken to be unkillable. */
#define GF_UNKILLABLE_US (30 * GF_SECOND)

enum gf_worker_message_type {
    /* To a worker. */
    GF_WORKER_PLACE = GF_MESSAGE_TYPES, /* gf_worker_place; run directory, host, hashes */
    GF_WORKER_RUN,                      /* gf_order, and its texts */
    GF_WORKER_NEXT,   /* the same, to run at once if the current task succeeds; ignored when idle */
    GF_WORKER_RECALL, /* uint64_t: the next task's lease, to give back unless it has started */
    GF_WORKER_STOP,   /* gf_worker_stop */
    GF_WORKER_EXPIRY, /* int64_t: when to kill the task, unless a later time arrives first */
    GF_WORKER_CARD_BUSY, /* the answer to GF_WORKER_ASK_CARD, if it is yes */

    /* To the agent, beside GF_ENDED, GF_LOGGED, GF_RETURNED and GF_TROUBLE. A GF_ENDED without a
     * successor means that any next task has been dropped. */
    GF_WORKER_ASK_CARD, /* is the task computing on its cards? */
    GF_WORKER_GONE,     /* bool, from the guard: whether it could end every process */
};

/* The tasks' environment follows it, as gf_env_pack makes it. */
struct gf_worker_place {
    struct gf_set cpus;
    struct gf_set numa_nodes;
    enum gf_log_mode logs;
    uint32_t session;
    uint64_t mark;
    int64_t grace_us;
};

struct gf_worker_stop {
    uint64_t lease; /* 0: whichever is running */
    enum gf_outcome outcome;
    int64_t grace_us;
};

struct gf_env;

/* Sets the variables that tell the task in an order who it is. */
void gf_export_task(struct gf_env *env, const struct gf_message *order);

/* A free port that no other worker on this host gets while this process lives, whichever farm or
 * user it belongs to; or -1. */
int gf_claim_port(void);

/* Replaces this process with bash running a task's line, or exits as a shell would. */
_Noreturn void gf_become_task(const char *command, const char *dir, const struct gf_env *env);

/* Serves the agent on GF_WORKER_SOCKET until that closes. 'sleeper', unless 0, is the preloaded
 * interpreter that is to become the first task. */
void gf_worker_serve(FILE *agent, pid_t sleeper);

#endif
