/* batch.h - what the batch system knows about a job, and can do for it. Only this layer reads its
 * variables or runs its commands. Outside a job, every question has an answer that needs none. */
#ifndef GPUFARM_BATCH_H
#define GPUFARM_BATCH_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/process.h"

struct gf_env;
struct gf_error;

/* For lists of names: the variables that say where a job ran, and hold no secret. */
#define GF_BATCH_RECORDED_VARIABLES                                                                \
    "SLURM_CLUSTER_NAME", "SLURM_JOB_PARTITION", "SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT",     \
        "PBS_QUEUE"

/* For lists of patterns: the variables that a batch system sets differently on each host. */
#define GF_BATCH_HOST_VARIABLES "SLURM*", "PBS_*", "LSB_*"

/* NULL outside a job. */
const char *gf_batch_job_id(void);

/* Whether the job's batch system is one that gpufarm can ask and command, which so far means Slurm.
 * It can requeue the job, may signal each of its processes, and stops its clock in a suspension. */
bool gf_batch_is_managed(void);

/* Sets the variable that the processes of such a job inherit with this id. NULL unsets it. */
void gf_batch_set_job_id(struct gf_env *env, const char *id);

/* Whether this is the batch system's own process, which starts and signals a job's. */
bool gf_batch_is_daemon(pid_t pid);

/* How often this job has been requeued. */
int gf_batch_restarts(void);

/* This job's place in its array, or -1. */
long long gf_batch_array_index(void);

/* Time until the job's limit, or GF_NEVER. May wait a few seconds. */
int64_t gf_batch_time_left_us(void);

/* Has this job run again. On success it may end this process at any moment. */
int gf_batch_requeue(struct gf_error *err);

/* Where a process runs, in terms that let another host ask about it. Unknown is NULL or -1. */
struct gf_batch_step {
    const char *cluster;
    int64_t job;
    int64_t step;
    int64_t restarts;
    bool is_own; /* the batch system started this very process, not a shell that may outlive it */
};

struct gf_batch_step gf_batch_own_step(void);

/* Whether commands here reach the cluster that runs this step. May take seconds. */
bool gf_batch_reaches(const struct gf_batch_step *step);

/* Of a step that they reach. Gone when it or its job has ended, or the job has been requeued since;
 * alive only if 'is_own'. May take seconds. */
enum gf_life gf_batch_step_life(const struct gf_batch_step *step);

#endif
