/* A task's srun, which runs a step within the task and asks nothing of Slurm.
 *
 * A real step would be a child of Slurm's daemon, beyond the task's binding, readings and signals.
 * So one rank replaces this process. For several, an MPI launcher does, and runs this program again
 * for each of them. */
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/cpus.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/batch/job.h"
#include "step.h"

/* Set only between the launcher and each rank. It holds PATH, to which mpirun may add. */
#define PATH_VARIABLE "GPUFARM_STEP_PATH"

static _Noreturn void fail(const struct gf_error *err)
{
    gf_say("%s", err->text);
    _exit(EXIT_FAILURE);
}

/* Runs 'front' followed by 'rest', within 'limit_us' unless that is 0. */
static _Noreturn void become(int64_t limit_us, const char *const *front, char *const *rest,
                             const struct gf_env *env)
{
    GF_ARRAY(const char *) line = {0};

    if (limit_us) {
        GF_PUSH(line, "timeout");
        GF_PUSH(line, "--foreground");
        GF_PUSH(line, "--kill-after=30");
        GF_PUSH(line, gf_format("%lld", (long long)(limit_us / GF_SECOND)));
    }
    for (; front && *front; front++)
        GF_PUSH(line, *front);
    do
        GF_PUSH(line, *rest);
    while (*rest++);
    gf_exec(line.items[0], (char *const *)line.items, env);
}

/* Only assignments count. The other variables stay, since some of them confine the task. */
static void apply_exports(const char *exports, struct gf_env *env)
{
    GF_AUTO_FREE char *list = gf_strdup_or_null(exports);

    for (char *rest = list, *value; (value = strsep(&rest, ","));) {
        const char *name = strsep(&value, "=");

        if (value)
            gf_env_set(env, name, value);
    }
}

/* Unbound ranks with OMP_PROC_BIND would all pin their threads to the task's first cores.
 * A thread count that the script chose itself stays. */
static void divide_cores(const struct gf_step *step, int rank, struct gf_env *env)
{
    const char *bind = step->values[GF_SRUN_CPU_BIND];
    long long before = gf_getenv_int("SLURM_CPUS_PER_TASK", 1);
    long long fair = GF_MAX(gf_getenv_int("GPUFARM_CORES", 1) / step->ranks, 1);
    long long threads = GF_MIN(step->cpus_per_rank ? step->cpus_per_rank : before, fair);

    if (step->ranks > 1 && (!bind || fnmatch("?(*,)no?(ne)?(,*)", bind, FNM_EXTMATCH) != 0))
        gf_bind_to_part(rank, step->ranks);
    gf_env_export_int(env, "SLURM_CPUS_PER_TASK", threads);
    if (gf_getenv_int("OMP_NUM_THREADS", 0) == before)
        gf_env_export_int(env, "OMP_NUM_THREADS", threads);
}

static _Noreturn void become_rank(const struct gf_step *step, int rank, int64_t limit_us,
                                  struct gf_env *env)
{
    struct gf_error err;

    if (getenv(PATH_VARIABLE))
        gf_env_set(env, "PATH", getenv(PATH_VARIABLE));
    gf_env_unset(env, PATH_VARIABLE);
    gf_job_export_rank(env, rank, step->ranks);
    gf_step_bind_cards(step, rank, env);
    divide_cores(step, rank, env);
    apply_exports(step->values[GF_SRUN_EXPORT], env);
    if (gf_step_redirect(step, rank, &err) < 0)
        fail(&err);
    become(limit_us, NULL, step->command, env);
}

static _Noreturn void become_launcher(const struct gf_step *step, char **argv, struct gf_env *env)
{
    char self[PATH_MAX];
    const char *const front[] = {gf_step_find_launcher(step, env), "-n",
                                 gf_format("%d", step->ranks), realpath("/proc/self/exe", self),
                                 NULL};

    gf_env_set(env, PATH_VARIABLE, getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin");
    gf_env_set(env, "OMPI_ALLOW_RUN_AS_ROOT", "1"); /* as srun does */
    gf_env_set(env, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");

    /* Hydra replaces this. Under Open MPI's launcher it makes an MPICH program that a script has
     * hidden from us fail, where it would otherwise run several times alone. */
    gf_env_set(env, "PMI_FD", "1023");
    become(step->limit_us, front, argv + 1, env);
}

static int prepare(const struct gf_step *step, struct gf_env *env, struct gf_error *err)
{
    const char *directory = step->values[GF_SRUN_DIRECTORY];
    char path[PATH_MAX];

    if (directory && chdir(directory) < 0)
        return gf_fail_errno(err, "cannot enter %s", directory);
    if (directory)
        gf_env_set(env, "PWD", getcwd(path, sizeof path));
    for (int rank = 0; rank < step->ranks; rank++)
        if (gf_step_clear_files(step, rank, err) < 0)
            return -1;
    return gf_step_take_cards(step, env, err);
}

int main(int argc, char **argv)
{
    struct gf_step step;
    struct gf_error err;
    GF_AUTO_ENV(env, environ);

    if (!gf_job_is_slurm_task(&env))
        gf_job_exec_real("srun", argv, &env);
    if (gf_step_parse(argv + (argc > 0), &step, &err) < 0)
        fail(&err);
    if (step.is_for_slurm)
        gf_job_exec_real("srun", argv, &env);
    if (getenv(PATH_VARIABLE))
        become_rank(&step, (int)gf_getenv_int("OMPI_COMM_WORLD_RANK", gf_getenv_int("PMI_RANK", 0)),
                    0, &env);
    if (prepare(&step, &env, &err) < 0)
        fail(&err);
    if (step.ranks > 1)
        become_launcher(&step, argv, &env);
    become_rank(&step, 0, step.limit_us, &env);
}
