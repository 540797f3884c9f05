/* A task's sbatch. The job that it submits must not inherit the task's confinement. */
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/batch/job.h"

int main(int argc, char **argv)
{
    GF_AUTO_ENV(env, environ);

    (void)argc;
    gf_job_exec_real("sbatch", argv, &env);
}
