#include "slurm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"

bool gf_slurm_ask(const char *const *argv, int64_t timeout_us, struct gf_buffer *answer)
{
    struct gf_error ignored;
    struct gf_env env;

    gf_env_init(&env, environ);
    gf_env_unset_matching(&env, "SQUEUE_*");
    gf_env_unset(&env, "SLURM_CLUSTERS");
    gf_buffer_add_char(answer, '\n');

    int status = gf_run_program(argv, env.entries.items, timeout_us, answer, &ignored);

    gf_env_free(&env);
    return status == 0;
}

char *gf_slurm_ask_word(const char *const *argv, int64_t timeout_us, const char *label)
{
    struct gf_buffer answer = {0};
    const char *at = gf_slurm_ask(argv, timeout_us, &answer) ? strstr(answer.data, label) : NULL;

    at = at ? at + strlen(label) + strspn(at + strlen(label), " =") : "";

    char *word = gf_format("%.*s", (int)strcspn(at, " \n"), at);

    gf_buffer_free(&answer);
    return word;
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
    char *job = gf_slurm_job_name();
    char *step = gf_format("%s.%lld", job, gf_getenv_int("SLURM_STEP_ID", 0));

    free(job);
    return step;
}
