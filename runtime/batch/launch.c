#include "gpufarm/batch/launch.h"

#include <stdlib.h>

#include "gpufarm/base/env.h"
#include "slurm.h"

/* A shell from 'srun --pty' or salloc has a step's variables too, but only it was started. */
static bool is_srun_rank(void)
{
    return gf_getenv_int("SLURM_STEP_ID", -1) >= 0 && getenv("SLURM_STEP_NUM_TASKS") &&
           !getenv("SLURM_PTY_PORT");
}

struct gf_launch gf_launch_detect(void)
{
    if (getenv("OMPI_COMM_WORLD_SIZE")) {
        int ranks = (int)gf_getenv_int("OMPI_COMM_WORLD_SIZE", 1);

        return (struct gf_launch){.rank = (int)gf_getenv_int("OMPI_COMM_WORLD_RANK", 0),
                                  .ranks = ranks,
                                  .one_host =
                                      gf_getenv_int("OMPI_COMM_WORLD_LOCAL_SIZE", 0) == ranks,
                                  .command = "mpirun "};
    }

    /* MPICH's and Intel's launcher, which Open MPI cannot talk to. */
    if (getenv("MPI_LOCALNRANKS")) {
        int ranks = (int)gf_getenv_int("PMI_SIZE", 1);

        return (struct gf_launch){.rank = (int)gf_getenv_int("PMI_RANK", 0),
                                  .ranks = ranks,
                                  .unusable = ranks > 1,
                                  .command = "mpirun "};
    }
    if (is_srun_rank()) {
        int ranks = (int)gf_getenv_int("SLURM_STEP_NUM_TASKS", 1);

        return (struct gf_launch){.rank = (int)gf_getenv_int("SLURM_PROCID", 0),
                                  .ranks = ranks,
                                  .one_host = gf_getenv_int("SLURM_STEP_NUM_NODES", 0) == 1,
                                  .is_step = true,
                                  .is_repairable = !getenv(GF_RELAUNCH_VARIABLE),
                                  .unusable = ranks > 1 && !getenv("PMIX_RANK"),
                                  .command = "srun "};
    }
    return (struct gf_launch){.ranks = 1, .command = ""};
}
