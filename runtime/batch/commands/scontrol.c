/* A task's scontrol. Job scripts and frameworks requeue their job when warned of its time limit,
 * which here would kill every other task and never count against --requeue. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/job.h"

/* 'id' is JOB or ARRAY_INDEX, and is cut at the underscore. */
static bool is_this_job(char *id)
{
    const char *job = strsep(&id, "_"), *index = id;

    if (!index && gf_same_text(job, getenv("SLURM_JOB_ID")))
        return true;
    return gf_same_text(job, getenv("SLURM_ARRAY_JOB_ID")) &&
           (!index || gf_same_text(index, getenv("SLURM_ARRAY_TASK_ID")));
}

static bool requeues_this_job(char *const *argv)
{
    bool found = false;

    while (*argv && **argv == '-')
        argv++;
    if (!*argv || strncasecmp(*argv, "req", strlen("req")) != 0) /* commands may be abbreviated */
        return false;
    while (*++argv)
        for (char *rest = strdupa(*argv), *id; (id = strsep(&rest, "=, "));)
            found |= is_this_job(id);
    return found;
}

int main(int argc, char **argv)
{
    GF_AUTO_ENV(env, environ);

    if (argc < 2 || !gf_job_is_slurm_task(&env) || !requeues_this_job(argv + 1))
        gf_job_exec_real("scontrol", argv, &env);
    gf_say("a task cannot requeue the job that it shares with others; start gpufarm with "
           "--requeue N, and it does so once every task has stopped");
    return EXIT_FAILURE;
}
