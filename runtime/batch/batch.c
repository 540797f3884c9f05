#include "gpufarm/batch/batch.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/syntax.h"
#include "slurm.h"

/* The states of a job that has no processes. */
#define ENDED_STATES                                                                               \
    "@(BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PENDING|PREEMPTED|"   \
    "REQUEUE_HOLD|SPECIAL_EXIT|TIMEOUT)"

const char *gf_batch_job_id(void)
{
    const char *slurm = getenv("SLURM_JOB_ID");

    return slurm ? slurm : getenv("PBS_JOBID");
}

bool gf_batch_is_managed(void)
{
    return getenv("SLURM_JOB_ID");
}

void gf_batch_set_job_id(struct gf_env *env, const char *id)
{
    gf_env_set(env, "SLURM_JOB_ID", id);
}

bool gf_batch_is_daemon(pid_t pid)
{
    struct gf_process process;

    return gf_process_describe(pid, &process) && strcmp(process.name, "slurmstepd") == 0;
}

int gf_batch_restarts(void)
{
    return (int)gf_getenv_int("SLURM_RESTART_COUNT", 0);
}

long long gf_batch_array_index(void)
{
    return gf_getenv_int("SLURM_ARRAY_TASK_ID", -1);
}

/* An array's own id also matches its other jobs, so each line starts with its job's id. */
static int64_t slurm_time_left_us(const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--jobs", job, "--format", "%A %L", NULL};
    GF_AUTO_FREE char *label = gf_format("\n%s ", job);
    GF_AUTO_FREE char *left = gf_slurm_ask_word(argv, GF_SLURM_BRIEF_US, label);
    int64_t left_us = gf_srun_time_us(left);

    return left_us < 0 ? GF_NEVER : left_us;
}

/* Torque gives only the job's whole time, but writes the node file as the job starts. */
static int64_t torque_time_left_us(int64_t limit_us)
{
    const char *node_file = getenv("PBS_NODEFILE");
    struct stat facts;

    if (!node_file || stat(node_file, &facts) < 0)
        return limit_us;

    int64_t used_us = gf_unix_us() - facts.st_mtime * GF_SECOND;

    return used_us > 0 && used_us < limit_us ? limit_us - used_us : limit_us;
}

int64_t gf_batch_time_left_us(void)
{
    const char *slurm_job = getenv("SLURM_JOB_ID");
    int64_t left_us = gf_getenv_int("SLURM_JOB_END_TIME", 0) * GF_SECOND - gf_unix_us();
    int64_t torque_seconds = gf_getenv_int("PBS_WALLTIME", 0);

    /* An end time in the past means that the job has been given longer since it started. */
    if (left_us > 0)
        return left_us;
    if (slurm_job)
        return slurm_time_left_us(slurm_job);
    return torque_seconds > 0 ? torque_time_left_us(torque_seconds * GF_SECOND) : GF_NEVER;
}

int gf_batch_requeue(struct gf_error *err)
{
    GF_AUTO_FREE char *job = gf_slurm_job_name();
    GF_AUTO_BUFFER(out);
    int code = gf_run_program((const char *[]){"scontrol", "requeue", job, NULL}, NULL,
                              GF_SLURM_BRIEF_US, &out, err);

    if (code > 0)
        gf_fail(err, "scontrol requeue %s: %.*s", job, (int)strcspn(gf_buffer_text(&out), "\n"),
                gf_buffer_text(&out));
    return code ? -1 : 0;
}

struct gf_batch_step gf_batch_own_step(void)
{
    long long step = gf_getenv_int("SLURM_STEP_ID", -1);

    /* The interactive step and its like have numbers near 2^32, which squeue shows as names. */
    step = step > INT32_MAX ? -1 : step;
    return (struct gf_batch_step){.cluster = getenv("SLURM_CLUSTER_NAME"),
                                  .job = gf_getenv_int("SLURM_JOB_ID", -1),
                                  .step = step,
                                  .restarts = gf_batch_restarts(),
                                  .is_own = step >= 0 && gf_proc_is_ours() &&
                                            gf_batch_is_daemon(getppid())};
}

bool gf_batch_reaches(const struct gf_batch_step *step)
{
    if (step->job < 0 || !step->cluster)
        return false;
    if (getenv("SLURM_CLUSTER_NAME"))
        return gf_same_text(step->cluster, getenv("SLURM_CLUSTER_NAME"));

    GF_AUTO_FREE char *name = gf_slurm_ask_word(
        (const char *[]){"scontrol", "show", "config", NULL}, GF_SLURM_BRIEF_US, "\nClusterName ");

    return gf_same_text(step->cluster, name);
}

/* Alive means that the job is running, and has not been restarted since. */
static enum gf_life ask_about_job(const struct gf_batch_step *step, const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--all",    "--states=all",
                          "--jobs", job,          "--Format", "JobID:|,RestartCnt:|,State:|",
                          NULL};
    GF_AUTO_FREE char *start = gf_format("\n%s|", job);
    GF_AUTO_BUFFER(answer);
    char *state =
        gf_slurm_ask(argv, GF_SLURM_BRIEF_US, &answer) ? strstr(answer.data, start) : NULL;

    if (!state)
        return strstr(answer.data, "Invalid job id") ? GF_LIFE_GONE : GF_LIFE_UNKNOWN;

    bool restarted = strtoll(state + strlen(start), &state, 10) > step->restarts;

    if (gf_starts_with(state, "|COMPLETING|"))
        return GF_LIFE_UNKNOWN; /* its tasks may be in their grace period */
    if (restarted || fnmatch("|" ENDED_STATES "|*", state, FNM_EXTMATCH) == 0)
        return GF_LIFE_GONE;
    return GF_LIFE_ALIVE;
}

static enum gf_life ask_about_step(const struct gf_batch_step *step, const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--all", "--steps", "--jobs",
                          job,      "--format",   "%i",    NULL};
    GF_AUTO_FREE char *ending = gf_format(".%" PRId64 "\n", step->step);
    GF_AUTO_BUFFER(answer);

    if (step->step < 0 || !gf_slurm_ask(argv, GF_SLURM_BRIEF_US, &answer))
        return GF_LIFE_UNKNOWN;
    if (!strstr(answer.data, ending))
        return GF_LIFE_GONE;
    return step->is_own ? GF_LIFE_ALIVE : GF_LIFE_UNKNOWN;
}

enum gf_life gf_batch_step_life(const struct gf_batch_step *step)
{
    if (step->job == gf_getenv_int("SLURM_JOB_ID", -1) && gf_batch_restarts() > step->restarts)
        return GF_LIFE_GONE;

    GF_AUTO_FREE char *job = gf_format("%" PRId64, step->job);
    enum gf_life life = ask_about_job(step, job);

    return life == GF_LIFE_ALIVE ? ask_about_step(step, job) : life;
}
