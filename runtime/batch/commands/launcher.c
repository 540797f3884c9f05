/* Under another MPI's launcher, each rank of a program would take itself for the only one. So the
 * launcher comes from the installation whose library the program loads. */
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "step.h"

#define LDD_TIMEOUT_US (60 * GF_SECOND)

/* Of MPICH and its descendants, such as Intel MPI and MVAPICH. */
#define HYDRA "mpiexec.hydra"

/* The library is in PREFIX/lib, or one folder below that. NULL if PREFIX/bin lacks 'name'. */
static char *launcher_near(const char *library, const char *name)
{
    char path[PATH_MAX];
    char *folder = realpath(library, path) ? dirname(path) : NULL;

    for (int level = 0; folder && level < 2; level++) {
        char *launcher = gf_format("%s/bin/%s", folder = dirname(folder), name);

        if (access(launcher, X_OK) == 0)
            return launcher;
        free(launcher);
    }
    return NULL;
}

/* Where several MPIs share a prefix, as on Debian, plain mpirun may be another's. */
static char *launcher_of(const char *library, bool is_open_mpi)
{
    const char *name = is_open_mpi ? "mpirun" : HYDRA;
    char *launcher = is_open_mpi ? launcher_near(library, "mpirun.openmpi") : NULL;

    if (!launcher)
        launcher = launcher_near(library, name);
    return launcher ? launcher : gf_strdup(name);
}

/* From lines such as "\tlibmpi.so.40 => /usr/lib/libmpi.so.40 (0x7f...)", which it cuts up. */
static char *launcher_among(char *libraries)
{
    bool is_open_mpi = strstr(libraries, "\tlibopen-pal");

    for (char *line; (line = strsep(&libraries, "\n"));) {
        char *path = strstr(line, " => /"), *end = strrchr(line, ' ');
        bool is_mpi = gf_starts_with(line, "\tlibmpi.") || gf_starts_with(line, "\tlibmpi_") ||
                      gf_starts_with(line, "\tlibmpich");

        if (is_mpi && path) {
            *end = '\0';
            return launcher_of(strchr(path, '/'), is_open_mpi);
        }
    }
    return NULL;
}

static char *launcher_for(const char *word, const struct gf_env *env)
{
    GF_AUTO_BUFFER(program);
    GF_AUTO_BUFFER(libraries);
    struct gf_error ignored;

    if (!gf_find_program(word, env, AT_FDCWD, &program) || access(program.data, X_OK) < 0 ||
        gf_run_program((const char *[]){"ldd", "--", program.data, NULL}, NULL, LDD_TIMEOUT_US,
                       &libraries, &ignored) != 0)
        return NULL;
    return libraries.length ? launcher_among(libraries.data) : NULL;
}

/* Every word is tried, since wrappers such as env or a binding script may come first. */
char *gf_step_find_launcher(const struct gf_step *step, const struct gf_env *env)
{
    GF_AUTO_BUFFER(hydra);
    char *launcher = NULL;

    for (char *const *word = step->command; *word && !launcher; word++)
        launcher = launcher_for(*word, env);
    if (!launcher && gf_same_text(step->values[GF_SRUN_MPI], "pmi2") &&
        gf_find_program(HYDRA, env, AT_FDCWD, &hydra))
        return gf_strdup(hydra.data);
    return launcher ? launcher : gf_strdup("mpirun");
}
