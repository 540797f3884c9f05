#include "provenance.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/run/run.h"

#define GIT_TIMEOUT_US (10 * GF_SECOND)

/* These bear on timings and hold no secrets. Nothing else of the environment is recorded. */
static const char *const harmless_variables[] = {"OMP_NUM_THREADS",
                                                 "OMP_PROC_BIND",
                                                 "OMP_PLACES",
                                                 "MKL_NUM_THREADS",
                                                 "OPENBLAS_NUM_THREADS",
                                                 "CUDA_VISIBLE_DEVICES",
                                                 "ROCR_VISIBLE_DEVICES",
                                                 "HIP_VISIBLE_DEVICES",
                                                 "CUDA_LAUNCH_BLOCKING",
                                                 "CUDA_MODULE_LOADING",
                                                 "PYTORCH_CUDA_ALLOC_CONF",
                                                 "NVIDIA_TF32_OVERRIDE",
                                                 "CONDA_DEFAULT_ENV",
                                                 GF_BATCH_RECORDED_VARIABLES};

struct gf_provenance {
    pthread_t thread;
    struct gf_buffer git_status;
};

static void *ask_git(void *argument)
{
    static const char *const argv[] = {
        "git",      "--no-optional-locks",  "status", "--porcelain=v2",
        "--branch", "--untracked-files=no", NULL};
    struct gf_provenance *provenance = argument;
    struct gf_error err;

    if (gf_run_program(argv, NULL, GIT_TIMEOUT_US, &provenance->git_status, &err) != 0)
        gf_buffer_clear(&provenance->git_status);
    return NULL;
}

struct gf_provenance *gf_provenance_start(void)
{
    struct gf_provenance *provenance = gf_alloc(1, sizeof *provenance);

    provenance->thread = gf_start_thread(ask_git, provenance);
    return provenance;
}

/* Git prints "# branch.oid COMMIT", and a line that starts with 1, 2 or u for each change. */
static void read_git_status(struct gf_buffer *status, struct gf_context_record *context)
{
    static const char label[] = "# branch.oid ";
    char *commit = status->length ? strstr(status->data, label) : NULL;

    if (!commit || commit[strlen(label)] == '(')
        return;
    commit += strlen(label);
    context->git_dirty = strstr(commit, "\n1 ") || strstr(commit, "\n2 ") || strstr(commit, "\nu ");
    context->git_commit = strsep(&commit, "\n");
}

void gf_provenance_record(struct gf_provenance **provenance, struct gf_run *run, bool wait)
{
    if (!*provenance ||
        (wait ? pthread_join : pthread_tryjoin_np)((*provenance)->thread, NULL) != 0)
        return;

    struct gf_record record = {GF_RECORD_CONTEXT, .context = {.git_dirty = GF_UNKNOWN,
                                                              .modules = getenv("LOADEDMODULES")}};
    GF_AUTO_BUFFER(variables);

    for (size_t i = 0; i < GF_COUNT(harmless_variables); i++) {
        const char *value = getenv(harmless_variables[i]);

        if (value)
            gf_buffer_printf(&variables, "%s=%.*s\n", harmless_variables[i],
                             (int)strcspn(value, "\n"), value);
    }
    record.context.variables = variables.data;
    read_git_status(&(*provenance)->git_status, &record.context);
    gf_run_apply(run, &record);
    gf_buffer_free(&(*provenance)->git_status);
    free(*provenance);
    *provenance = NULL;
}
