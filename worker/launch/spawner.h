/* spawner.h - what a spawner keeps between starts. */
#ifndef GPUFARM_LAUNCH_SPAWNER_H
#define GPUFARM_LAUNCH_SPAWNER_H

#include <signal.h>
#include <sys/stat.h>

#include "gpufarm/worker/direct.h"
#include "gpufarm/worker/spawn.h"
#include "stages.h"

/* What is known about the file that BASH_ENV names. */
struct gf_bash_env {
    char *path;
    bool harmless;
    struct gf_buffer functions; /* as gf_listed reads them */
};

struct gf_known_script {
    uint64_t key; /* from gf_file_key, or 0 */
    struct gf_buffer text;
};

struct gf_spawner {
    struct gf_stages stages; /* of the line whose intent was read last */
    struct gf_known_script scripts[16];
    struct gf_line line;
    struct gf_bash_env bash_env;
    struct gf_buffer program; /* "_=PATH" */
    struct gf_buffer pwd;     /* "PWD=DIR" */
    struct gf_buffer for_bash;
    struct gf_buffer failure; /* of the latest start */
    GF_ARRAY(int) opened;
    int dir_fd;
    int dir_errno; /* why 'dir_fd' could not be opened, or 0 */
    int null_fd;
    int check_fd; /* holds what a launching script reads first; or -1 */

    /* The rest is looked up at the first start. */
    char *bash;
    sigset_t changed_signals;
    char *given_pwd;
    struct stat given_dir; /* what the inherited PWD names */
    char *own_pwd;         /* for tasks without a directory of their own */
};

/* Whether running 'program' without bash skips nothing that BASH_ENV would have done. */
bool gf_bash_env_allows(struct gf_bash_env *known, const struct gf_env *env, const char *program);

/* The command as bash is to run it, until the next start. */
const char *gf_expose_failures(struct gf_spawner *spawner, const struct gf_spawn *spawn);

/* Whether even a simple command needs that, and so needs bash. */
bool gf_launches_in_script(const struct gf_spawn *spawn);

/* Whether a line that bash runs could use files that its text does not show. */
bool gf_line_needs_trace(struct gf_spawner *spawner, const struct gf_spawn *spawn);

/* Returns a file in memory that holds the text, or -1 with errno. */
int gf_store_text(const char *text);

#endif
