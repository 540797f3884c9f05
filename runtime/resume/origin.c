#include "origin.h"

#include <limits.h>
#include <stdlib.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/farm/plan.h"

char *gf_directory_from_run(const char *run_dir, const char *directory)
{
    char real[PATH_MAX];
    GF_AUTO_FREE char *from = gf_format("%s/", realpath(run_dir, real) ? real : "");
    GF_AUTO_FREE char *to = gf_format("%s/", directory);
    struct gf_buffer path = {0};
    size_t common = 0;

    for (size_t i = 0; from[i] && from[i] == to[i]; i++)
        if (from[i] == '/')
            common = i + 1;
    for (const char *at = from + common; *at; at++)
        if (*at == '/')
            gf_buffer_add_text(&path, "../");
    gf_buffer_add_text(&path, to + common);
    return path.data;
}

char *gf_find_origin(const struct gf_run *run, const char *run_dir, const char *directory)
{
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(run, &count);
    GF_AUTO_FREE char *from_run = count ? gf_directory_from_run(run_dir, directory) : NULL;
    const char *origin = NULL;

    while (count-- > 0 && !origin)
        if (gf_same_text(sessions[count].directory, directory) ||
            gf_same_text(sessions[count].directory_from_run, from_run))
            origin = sessions[count].origin;
    return gf_strdup(origin ? origin : directory);
}

bool gf_was_requeued(const struct gf_run *run)
{
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(run, &count);

    while (count-- > 0 && gf_batch_job_id() && gf_batch_restarts() > 0)
        if (gf_same_text(sessions[count].job_id, gf_batch_job_id()))
            return true;
    return false;
}
