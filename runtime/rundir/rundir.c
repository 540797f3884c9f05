#include "gpufarm/run/rundir.h"

#include <errno.h>
#include <glob.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/run/layout.h"

/* Nothing can be kept beside /dev/stdin, or beside the pipe of a shell's <(command). */
static const char *stem_for(const char *task_file)
{
    bool is_stream = strcmp(task_file, "-") == 0 || strcmp(task_file, "/dev/stdin") == 0 ||
                     gf_starts_with(task_file, "/dev/fd/") ||
                     gf_starts_with(task_file, "/proc/self/fd/");

    return is_stream ? "stdin" : task_file;
}

char *gf_run_dir_for(const char *task_file)
{
    long long index = gf_batch_array_index();

    if (index < 0)
        return gf_format("%s" GF_RUN_SUFFIX, stem_for(task_file));
    return gf_format("%s.%lld" GF_RUN_SUFFIX, stem_for(task_file), index);
}

/* A run that may not be looked into counts, so that reading it reports the true cause. */
static bool is_run(const char *path)
{
    GF_AUTO_FREE char *journal = gf_format("%s/%s/", path, GF_SEGMENTS.folder);
    struct stat status;

    return stat(journal, &status) == 0 || errno == EACCES;
}

static void explain_absence(const char *run, struct gf_error *err)
{
    GF_AUTO_BUFFER(pattern);
    struct stat status;
    glob_t runs;

    for (const char *at = stem_for(run); *at; at++)
        gf_buffer_printf(&pattern, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
    gf_buffer_add_text(&pattern, ".[0-9]*" GF_RUN_SUFFIX);
    if (glob(pattern.data, GLOB_ONLYDIR, NULL, &runs) == 0)
        gf_fail(err, "%s has a run for each index of a job array: name one, such as %s", run,
                runs.gl_pathv[0]);
    else if (stat(run, &status) < 0)
        gf_fail_errno(err, "cannot find the run %s", run);
    else if (S_ISDIR(status.st_mode))
        gf_fail(err, "%s is not a run directory: it has no journal", run);
    else
        gf_fail(err,
                "%s has not been run: there is no %s" GF_RUN_SUFFIX
                " (if it ran with --run-dir, name that directory)",
                run, stem_for(run));
    globfree(&runs);
}

char *gf_run_dir_find(const char *run, struct gf_error *err)
{
    GF_AUTO_FREE char *itself = gf_strdup(run);
    GF_AUTO_FREE char *own_index = gf_run_dir_for(run);
    GF_AUTO_FREE char *plain = gf_format("%s" GF_RUN_SUFFIX, stem_for(run));
    const char *candidates[] = {itself, own_index, plain};

    for (size_t end = strlen(run); end > 1 && run[end - 1] == '/'; end--)
        itself[end - 1] = '\0';
    for (size_t i = 0; i < GF_COUNT(candidates); i++)
        if (is_run(candidates[i]))
            return gf_strdup(candidates[i]);
    explain_absence(run, err);
    return NULL;
}
