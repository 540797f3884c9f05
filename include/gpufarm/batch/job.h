/* job.h - what a task believes about the job around it.
 *
 * A task is the batch script of a job that has one host, the task's own cards and cores, and no
 * ranks yet. Whatever it starts, such as srun, mpirun, torchrun or Lightning, starts its own ranks
 * there. Every variable that serves this belief is decided here. */
#ifndef GPUFARM_JOB_H
#define GPUFARM_JOB_H

#include <stdbool.h>

struct gf_env;

struct gf_job_share {
    int cards;
    int cores;
    int cpus;    /* the hardware threads of those cores */
    int threads; /* for each process */
};

/* Turns a rank's environment into what all of its tasks have in common. */
void gf_job_enter(struct gf_env *env);

/* Adds what one task holds. Call it after the task's cards have been exposed in 'env'. */
void gf_job_export_share(struct gf_env *env, const struct gf_job_share *share);

/* Tells each framework of the TCP port on which a task's ranks may meet. */
void gf_job_export_port(struct gf_env *env, int port);

/* Whether "NAME=value" is one of that function's. */
bool gf_job_is_port_variable(const char *entry);

/* Adds what one of the ranks that a task's srun starts must know. */
void gf_job_export_rank(struct gf_env *env, int rank, int ranks);

/* False outside Slurm, and in a job that a task submitted, which inherits the task's variables. */
bool gf_job_is_slurm_task(const struct gf_env *env);

/* Replaces this process with the batch system's own command, and takes from 'env' whatever would
 * confine another job as the task is. */
_Noreturn void gf_job_exec_real(const char *name, char *const *argv, struct gf_env *env);

/* Keeps Open MPI's temporary folder from being removed under a task that is starting. */
char *gf_anchor_create(const struct gf_env *env);
void gf_anchor_remove(char *anchor);

#endif
