/* Whether a job's step is still there, asked from any host. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/batch.h"
#include "slurm.h"

/* The states of a job that has no processes. */
#define ENDED_STATES                                                                               \
    "@(BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PENDING|PREEMPTED|"   \
    "REQUEUE_HOLD|SPECIAL_EXIT|TIMEOUT)"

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

    char *name = gf_slurm_ask_word((const char *[]){"scontrol", "show", "config", NULL},
                                   GF_SLURM_BRIEF_US, "\nClusterName ");
    bool same = gf_same_text(step->cluster, name);

    free(name);
    return same;
}

/* Alive means that the job is running, and has not been restarted since. */
static enum gf_life ask_about_job(const struct gf_batch_step *step, const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--all",    "--states=all",
                          "--jobs", job,          "--Format", "JobID:|,RestartCnt:|,State:|",
                          NULL};
    struct gf_buffer answer = {0};
    char *start = gf_format("\n%s|", job), *state;
    const char *line =
        gf_slurm_ask(argv, GF_SLURM_BRIEF_US, &answer) ? strstr(answer.data, start) : NULL;
    enum gf_life life = strstr(answer.data, "Invalid job id") ? GF_LIFE_GONE : GF_LIFE_UNKNOWN;

    if (line) {
        long long restarts = strtoll(line + strlen(start), &state, 10);

        if (gf_starts_with(state, "|COMPLETING|"))
            life = GF_LIFE_UNKNOWN; /* its tasks may be in their grace period */
        else if (restarts > step->restarts ||
                 fnmatch("|" ENDED_STATES "|*", state, FNM_EXTMATCH) == 0)
            life = GF_LIFE_GONE;
        else
            life = GF_LIFE_ALIVE;
    }
    free(start);
    gf_buffer_free(&answer);
    return life;
}

static enum gf_life ask_about_step(const struct gf_batch_step *step, const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--all", "--steps", "--jobs",
                          job,      "--format",   "%i",    NULL};
    struct gf_buffer answer = {0};
    char *ending = gf_format(".%" PRId64 "\n", step->step);
    enum gf_life life = GF_LIFE_UNKNOWN;

    if (gf_slurm_ask(argv, GF_SLURM_BRIEF_US, &answer)) {
        if (!strstr(answer.data, ending))
            life = GF_LIFE_GONE;
        else if (step->is_own)
            life = GF_LIFE_ALIVE;
    }
    free(ending);
    gf_buffer_free(&answer);
    return life;
}

enum gf_life gf_batch_step_life(const struct gf_batch_step *step)
{
    if (step->job == gf_getenv_int("SLURM_JOB_ID", -1) && gf_batch_restarts() > step->restarts)
        return GF_LIFE_GONE;

    char *job = gf_format("%" PRId64, step->job);
    enum gf_life life = ask_about_job(step, job);

    if (life == GF_LIFE_ALIVE)
        life = step->step < 0 ? GF_LIFE_UNKNOWN : ask_about_step(step, job);
    free(job);
    return life;
}
