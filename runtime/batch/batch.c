#include "gpufarm/batch/batch.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/batch/syntax.h"
#include "slurm.h"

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

/* An array's own id also matches its other jobs, so each line starts with the id that it is about.
 */
static int64_t slurm_time_left_us(const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--jobs", job, "--format", "%A %L", NULL};
    char *label = gf_format("\n%s ", job),
         *left = gf_slurm_ask_word(argv, GF_SLURM_BRIEF_US, label);
    int64_t left_us = gf_srun_time_us(left);

    free(left);
    free(label);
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
    char *job = gf_slurm_job_name();
    struct gf_buffer out = {0};
    int code = gf_run_program((const char *[]){"scontrol", "requeue", job, NULL}, NULL,
                              GF_SLURM_BRIEF_US, &out, err);

    if (code > 0)
        gf_fail(err, "scontrol requeue %s: %.*s", job, (int)strcspn(gf_buffer_text(&out), "\n"),
                gf_buffer_text(&out));
    gf_buffer_free(&out);
    free(job);
    return code ? -1 : 0;
}
