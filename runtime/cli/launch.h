/* launch.h - how this process was started, and the repair of an srun that gave it no MPI. */
#ifndef GPUFARM_LAUNCH_H
#define GPUFARM_LAUNCH_H

#include <stdbool.h>

struct gf_launch {
    int rank;
    int ranks;
    bool one_host;
    bool by_srun;
    bool unusable;       /* MPI would abort, or have every rank run every task */
    const char *command; /* "srun ", "mpirun " or "" */
};

struct gf_launch gf_launch_detect(void);

/* Whether a lone rank would reach more of its job's CPUs in a new step. */
bool gf_launch_is_cramped(const struct gf_launch *launch);

/* Runs the same command as a new step with PMIx, or says how to launch it instead.
 * Returns the exit status for this rank. */
int gf_launch_repair(const struct gf_launch *launch, char **argv);

#endif
