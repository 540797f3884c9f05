/* launch.h - how this process was started, and the repair of a launch that gave it no MPI or only a
 * part of the job. A repair starts the farm again as a new step, and never happens twice. */
#ifndef GPUFARM_LAUNCH_H
#define GPUFARM_LAUNCH_H

#include <stdbool.h>

struct gf_binding;
struct gf_env;

struct gf_launch {
    int rank;
    int ranks;
    bool one_host;
    bool is_step;       /* by the batch system's launcher, which gives every rank one environment */
    bool is_repairable; /* a step, and not itself a repair */
    bool unusable;      /* MPI would abort, or have every rank run every task */
    bool partial;       /* for the caller to set, from gf_launch_is_partial */
    const char *command; /* "srun ", "mpirun " or "" */
};

struct gf_launch gf_launch_detect(void);

/* Whether this is the copy that has the terminal. The others of "srun --pty" are no ranks. */
bool gf_launch_is_first(const struct gf_launch *launch);

/* Whether a new step would reach more of the job's CPUs or GPUs. Only rank 0 of a repairable launch
 * asks, and the ranks must then agree. May wait for the batch system. */
bool gf_launch_is_partial(const struct gf_launch *launch, const struct gf_binding *binding);

/* Runs the same command as a new step, or says how to launch it instead. Every rank calls this, and
 * only rank 0 of a repairable launch needs 'binding'. Returns this rank's exit status. */
int gf_launch_repair(const struct gf_launch *launch, const struct gf_binding *binding, char **argv,
                     const struct gf_env *inherited);

/* A rank calls these around its part in the farm. They see to it that the step ends with the farm,
 * even if a rank was lost (not 'together'), and that a repair passes on rank 0's exit status. */
void gf_launch_begin(const struct gf_launch *launch);
void gf_launch_end(const struct gf_launch *launch, bool together, int status);

#endif
