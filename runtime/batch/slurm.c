#include "slurm.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/allocation.h"
#include "gpufarm/batch/syntax.h"

struct holdings {
    long fewest, most; /* GPUs on a host */
};

bool gf_slurm_ask(const char *const *argv, int64_t timeout_us, struct gf_buffer *answer)
{
    struct gf_error ignored;
    GF_AUTO_ENV(env, environ);

    gf_env_unset_matching(&env, "@(SQUEUE_*|SLURM_CLUSTERS)");
    gf_buffer_add_char(answer, '\n');
    return gf_run_program(argv, env.entries.items, timeout_us, answer, &ignored) == 0;
}

char *gf_slurm_ask_word(const char *const *argv, int64_t timeout_us, const char *label)
{
    GF_AUTO_BUFFER(answer);
    const char *at = gf_slurm_ask(argv, timeout_us, &answer) ? strstr(answer.data, label) : NULL;

    at = at ? at + strlen(label) + strspn(at + strlen(label), " =") : "";
    return gf_format("%.*s", (int)strcspn(at, " \n"), at);
}

char *gf_slurm_job_name(void)
{
    const char *array = getenv("SLURM_ARRAY_JOB_ID"), *index = getenv("SLURM_ARRAY_TASK_ID");

    if (array && index)
        return gf_format("%s_%s", array, index);
    return gf_format("%lld", gf_getenv_int("SLURM_JOB_ID", 0));
}

char *gf_slurm_step_name(void)
{
    GF_AUTO_FREE char *job = gf_slurm_job_name();

    return gf_format("%s.%lld", job, gf_getenv_int("SLURM_STEP_ID", 0));
}

/* The text from the value of a field such as " NumTasks=" on, or "". */
static const char *after(const char *record, const char *label)
{
    const char *found = strstr(record, label);

    return found ? found + strlen(label) : "";
}

/* scontrol's fields for a "Job" or "Step", if any. An array's id also matches its other jobs. */
static char *show(const char *kind, const char *id)
{
    GF_AUTO_FREE char *heading = gf_format("\n%sId=%s ", kind, id ? id : "");
    GF_AUTO_BUFFER(answer);

    if (id)
        gf_slurm_ask((const char *[]){"scontrol", "--details", "show", kind, id, NULL},
                     GF_SLURM_PATIENT_US, &answer);

    const char *start = after(gf_buffer_text(&answer), heading), *end = strstr(start, "\n\n");

    return gf_format(" %.*s", end ? (int)(end - start) : INT_MAX, start);
}

/* Hosts that are alike share a line. */
static struct holdings holdings_of(const char *job)
{
    struct holdings held = {.fewest = LONG_MAX};

    while (*(job = after(job, " GRES="))) {
        held.fewest = GF_MIN(held.fewest, gf_srun_count_gpus(job));
        held.most = GF_MAX(held.most, gf_srun_count_gpus(job));
    }
    held.fewest = GF_MIN(held.fewest, held.most);
    return held;
}

/* Whether the step asks for the GPUs that its job did, as it does when srun is given no option. */
static bool has_jobs_request(const char *job)
{
    static const char *const labels[][2] = {{" TresPerJob=", " TresPerStep="},
                                            {" TresPerNode=", " TresPerNode="},
                                            {" TresPerSocket=", " TresPerSocket="},
                                            {" TresPerTask=", " TresPerTask="}};
    GF_AUTO_FREE char *name = gf_slurm_step_name();
    GF_AUTO_FREE char *step = show("Step", name);
    bool same = true;

    for (size_t i = 0; i < GF_COUNT(labels); i++)
        same &= gf_srun_count_gpus(after(job, labels[i][0])) ==
                gf_srun_count_gpus(after(step, labels[i][1]));
    return same;
}

/* Steps that run side by side each have fewer CPUs than the job holds. So has one that merely
 * inherits the job's own -c, which Slurm shows as 1 when it was not given. */
static bool leaves_room_for_others(const char *job)
{
    long long cpus = gf_getenv_int("SLURM_CPUS_PER_TASK", 0);

    return gf_getenv_int("SLURM_CPUS_ON_NODE", 0) < gf_allocation_cpu_count() &&
           (cpus == 1 || cpus != strtol(after(job, " CPUs/Task="), NULL, 10) ||
            gf_getenv_int("SLURM_STEP_NUM_TASKS", 1) < strtol(after(job, " NumTasks="), NULL, 10));
}

bool gf_slurm_has_idle_gpus(void)
{
    long long own = gf_getenv_int("SLURM_GPUS_ON_NODE", 0);
    bool users_list = !own && (getenv("CUDA_VISIBLE_DEVICES") || getenv("ROCR_VISIBLE_DEVICES"));
    bool has_all = own && own == gf_allocation_gpu_count();

    if (users_list || (has_all && gf_getenv_int("SLURM_STEP_NUM_NODES", 1) == 1))
        return false;

    GF_AUTO_FREE char *job = show("Job", getenv("SLURM_JOB_ID"));
    struct holdings held = holdings_of(job);

    return held.fewest && own < held.most && (!own || !leaves_room_for_others(job)) &&
           has_jobs_request(job);
}

char *gf_slurm_gpu_option(void)
{
    GF_AUTO_FREE char *job = show("Job", getenv("SLURM_JOB_ID"));
    struct holdings held = holdings_of(job);

    /* An overlapping step that asks for a total gets one GPU on every host but the last. One that
     * asks by the socket, which Slurm does not count for steps, gets all that the job has. */
    if (held.fewest && held.fewest < held.most)
        return gf_strdup("--gpus-per-socket=1");
    if (held.fewest > gf_srun_count_gpus(after(job, " TresPerNode=")))
        return gf_format("--gres=gpu:%ld", held.fewest);
    return NULL;
}

/* The variables are also set when only the step asked for fewer threads. */
int gf_slurm_threads_per_core(void)
{
    bool hinted = gf_same_text(getenv("SLURM_HINT"), "nomultithread");
    int threads = (int)gf_getenv_int("SLURM_THREADS_PER_CORE", hinted);

    if (threads <= 0)
        return INT_MAX;

    GF_AUTO_FREE char *job = show("Job", getenv("SLURM_JOB_ID"));

    if (fnmatch("*([!: ]):*([!: ]):*([!: ]):\\**", after(job, " ReqB:S:C:T="), FNM_EXTMATCH) == 0)
        threads = INT_MAX;
    return threads;
}
