/* batch.h - what the batch system knows about this job, and can do for it. */
#ifndef GPUFARM_BATCH_H
#define GPUFARM_BATCH_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct gf_env;
struct gf_error;

/* For lists of names: the variables that say where a job ran, and hold no secret. */
#define GF_BATCH_RECORDED_VARIABLES                                                                \
    "SLURM_CLUSTER_NAME", "SLURM_JOB_PARTITION", "SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT",     \
        "PBS_QUEUE"

/* For lists of patterns: the variables that a batch system sets differently on each host. */
#define GF_BATCH_HOST_VARIABLES "SLURM*", "PBS_*", "LSB_*"

/* Slurm's or PBS's, or NULL outside a job. */
const char *gf_batch_job_id(void);

/* Whether the job's batch system is one that gpufarm can ask and command, which so far means Slurm.
 * It can requeue the job, may signal each of its processes, and stops its clock in a suspension. */
bool gf_batch_is_managed(void);

/* Sets the variable that the processes of such a job inherit with this id. NULL unsets it. */
void gf_batch_set_job_id(struct gf_env *env, const char *id);

/* Whether this is the batch system's own process, which starts and signals a job's. */
bool gf_batch_is_daemon(pid_t pid);

/* How often Slurm has requeued this job. */
int gf_batch_restarts(void);

/* Time until the job's limit, or GF_NEVER. May wait a few seconds for Slurm. */
int64_t gf_batch_time_left_us(void);

/* Has Slurm run this job again. On success it may end this process at any moment. */
int gf_batch_requeue(struct gf_error *err);

#endif
