/* A task's sbatch. The job that it submits must not inherit the task's confinement. */
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/batch/job.h"

int main(int argc, char **argv)
{
    struct gf_env env;

    (void)argc;
    gf_env_init(&env, environ);
    gf_job_exec_real("sbatch", argv, &env);
}
