/* state.h - what a worker's files share. */
#ifndef GPUFARM_WORKER_STATE_H
#define GPUFARM_WORKER_STATE_H

#include "background.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/system.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/worker/worker.h"
#include "output.h"
#include "rounds.h"
#include "symptoms.h"

/* Hashes a task's scripts beside it, since the task's end must be timed meanwhile. */
struct hasher {
    struct gf_script_cache *cache;
    struct gf_buffer paths;
    struct gf_buffer versions;
    pthread_t thread;
    bool started;
};

enum step {
    LOOK,  /* at its first process and its log */
    ROUND, /* of all its processes */
    TIMEOUT,
    SAMPLE, /* what outlives its first process */
    ASK,    /* it to stop, or go on asking */
    END_LEFTOVERS,
    KILL,
    GIVE_UP, /* on what cannot be killed */
    STEPS
};

struct task {
    struct gf_order order;
    struct gf_ended result; /* its outcome is "running" until something decides it */
    const char *cause;      /* of a failure that 'status' does not explain, or NULL */
    pid_t leader;           /* also its process group; 0 when there is no task */
    bool leader_ended;
    int status;            /* the first failure of its leader or its background work, or 0 */
    int64_t due_us[STEPS]; /* or GF_NEVER */

    struct gf_rounds rounds;
    struct gf_background background;
    char *tmux_folder;    /* or NULL */
    struct gf_stop *stop; /* once it has been asked to */
    bool has_had_term;    /* from Slurm, every process of it */
    bool killed;
};

struct worker {
    bool leaving;
    struct gf_worker_place place;
    char *run_dir;
    char *host;
    struct gf_env env;
    int port;
    int64_t expiry_us;
    int64_t slurm_continued_us; /* Slurm sends CONT to everything just before it sends TERM */

    struct gf_spawner *spawner;
    pid_t sleeper; /* a preloaded interpreter that awaits the one task of a warm worker, or 0 */
    struct gf_buffer cold_reason;
    struct gf_buffer leftovers; /* the names of those of the current task */
    struct gf_output output;
    struct gf_symptoms symptoms;
    struct hasher hasher;
    struct task task;
    struct gf_buffer next; /* a GF_WORKER_NEXT message, or empty */
    struct gf_buffer scratch;
    struct gf_buffer in, out;
};

/* serve.c */
void gf_worker_tell(struct worker *worker, const struct gf_message *message);
void gf_worker_complain(struct worker *worker, const struct gf_error *err);

/* task.c */
void gf_task_begin(struct worker *worker, const struct gf_message *order);
void gf_task_take_output(struct worker *worker);
void gf_task_reap(struct worker *worker, int64_t now_us);

/* The task was suspended for this long, which does not count against it. */
void gf_task_postpone(struct worker *worker, int64_t pause_us);

/* Does what is due, and returns when the next thing is. */
int64_t gf_task_tend(struct worker *worker, int64_t now_us);

/* ending.c */
void gf_task_stop(struct worker *worker, enum gf_outcome outcome, int64_t grace_us);

/* Someone else has sent TERM to each of the task's processes. */
void gf_task_note_term(struct worker *worker);
void gf_ending_tend(struct worker *worker, int64_t now_us);

/* Returns true once the last process has gone, and the outcome is fixed. */
bool gf_ending_reap(struct worker *worker, int64_t now_us);

#endif
