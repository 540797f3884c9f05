/* Bash reads the file that BASH_ENV names before every command, and that file could do anything.
 * On most clusters, though, it is the set-up of Lmod or Environment Modules, which the login shell
 * has read already. Bash is asked once whether reading it again changes anything. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "spawner.h"

#define UNCHANGED "=unchanged="

static const char comparison[] =
    "gf_state() { export -p; export -pf; ulimit -a; umask; trap; alias; set -o; pwd; }\n"
    "export BASH_ENV=$0; gf_before=$(gf_state); . \"$0\"\n"
    "[[ $gf_before == \"$(gf_state)\" ]] && echo -n " UNCHANGED " $(compgen -A function)";

static void examine(struct gf_bash_env *known, const struct gf_env *env, const char *path)
{
    const char *argv[] = {"bash", "--norc", "-c", comparison, path, NULL};
    GF_AUTO_ENV(without, env->entries.items);
    struct gf_error err;

    free(known->path);
    known->path = gf_strdup(path);
    gf_buffer_clear(&known->functions);
    gf_env_unset(&without, "BASH_ENV");
    known->harmless =
        fnmatch("/*/init/bash", path, 0) == 0 &&
        gf_run_program(argv, without.entries.items, 10 * GF_SECOND, &known->functions, &err) == 0 &&
        gf_starts_with(gf_buffer_text(&known->functions), UNCHANGED);
}

bool gf_bash_env_allows(struct gf_bash_env *known, const struct gf_env *env, const char *program)
{
    const char *path = gf_env_get(env, "BASH_ENV");

    if (!path || !*path)
        return true;
    if (!known->path || strcmp(known->path, path) != 0)
        examine(known, env, path);
    return known->harmless && !gf_listed(known->functions.data, program);
}
