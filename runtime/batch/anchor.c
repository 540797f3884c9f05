/* All of a user's Open MPI 4 programs on a host share one temporary folder, and each removes it if
 * it is empty. A task that is starting at that moment fails. An entry of ours keeps it in place.
 * Naming another folder in the environment would break tasks whose container cannot see it. */
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/batch/job.h"

static const char *temporary_folder(const struct gf_env *env)
{
    static const char *const open_mpis_order[] = {"TMPDIR", "TEMP", "TMP"};

    for (size_t i = 0; i < GF_COUNT(open_mpis_order); i++)
        if (gf_env_get(env, open_mpis_order[i]))
            return gf_env_get(env, open_mpis_order[i]);
    return "/tmp";
}

/* Failure is no error: most tasks are not MPI programs, and those that are will say why. */
char *gf_anchor_create(const struct gf_env *env)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = '\0';

    GF_AUTO_FREE char *shared = gf_format("%s/ompi.%s.%u", temporary_folder(env), host, geteuid());
    char *anchor = gf_format("%s/gpufarm.%d", shared, getpid());

    mkdir(shared, S_IRWXU);
    mkdir(anchor, S_IRWXU); /* Open MPI would delete a plain file */
    return anchor;
}

void gf_anchor_remove(char *anchor)
{
    rmdir(anchor);
    rmdir(dirname(anchor));
    free(anchor);
}
