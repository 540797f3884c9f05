/* state.h - what a worker's files share. */
#ifndef GPUFARM_WORKER_STATE_H
#define GPUFARM_WORKER_STATE_H

#include "gpufarm/buffer.h"
#include "gpufarm/env.h"
#include "gpufarm/message.h"
#include "gpufarm/system.h"
#include "gpufarm/worker.h"
#include "output.h"
#include "symptoms.h"

/* Hashes a task's scripts beside it, since the task's end must be timed meanwhile. */
struct hasher {
    struct gf_script_cache *cache;
    struct gf_buffer paths;
    struct gf_buffer versions;
    pthread_t thread;
    bool started;
};

struct task {
    struct gf_order order;
    struct gf_ended result; /* its outcome is "running" until something decides it */
    pid_t leader;           /* also its process group; 0 when there is no task */
    bool leader_ended;
    int status;
    bool group_termed;
    bool killed;
    /* Each is GF_NEVER when not due. */
    int64_t look_us;
    int64_t timeout_us;
    int64_t term_us;
    int64_t kill_us;
    int64_t give_up_us;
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
void gf_task_stop(struct worker *worker, enum gf_outcome outcome, int64_t grace_us);

/* Does what is due, and returns when the next thing is. */
int64_t gf_task_tend(struct worker *worker, int64_t now_us);

#endif
