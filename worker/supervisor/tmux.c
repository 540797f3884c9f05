#include "tmux.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "descendants.h"
#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/worker/direct.h"

/* A pane is kept just long enough to write its exit code down. After a signal it has none. */
static const char configuration[] = "set -g remain-on-exit on\n"
                                    "set-hook -g pane-died 'run-shell \"code=#{pane_dead_status}; "
                                    "echo \\${code:-1} >> \\$TMUX_TMPDIR/codes\"; kill-pane'\n";

static void write_file(const char *folder, const char *name, const char *text)
{
    GF_AUTO_FREE char *path = gf_format("%s/%s", folder, name);
    GF_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);

    gf_write_all(fd, text, strlen(text));
}

/* Only an option can name a configuration, so a script stands in front of the real program. */
static void put_in_front(const char *folder, const char *program, struct gf_env *env)
{
    GF_AUTO_FREE char *search_path = gf_format("%s:%s", folder, gf_env_get(env, "PATH"));
    GF_AUTO_BUFFER(script);

    gf_buffer_add_text(&script, "#!/bin/sh\nexec ");
    gf_add_quoted(&script, program);
    gf_buffer_printf(&script, " -f %s/configuration \"$@\"\n", folder);
    write_file(folder, "tmux", script.data);
    write_file(folder, "configuration", configuration);
    gf_env_set(env, "PATH", search_path);
}

char *gf_tmux_prepare(struct gf_env *env)
{
    char folder[] = "/tmp/gpufarm-tmux-XXXXXX"; /* where tmux would put its socket too */
    GF_AUTO_BUFFER(program);

    if (!gf_find_program("tmux", env, AT_FDCWD, &program) || !mkdtemp(folder))
        return NULL;
    put_in_front(folder, program.data, env);
    gf_env_set(env, "TMUX_TMPDIR", folder);
    gf_env_unset(env, "TMUX");
    return gf_strdup(folder);
}

void gf_tmux_remind(void)
{
    GF_AUTO_DESCENDANTS(all);

    for (size_t i = 0; i < all.processes.count; i++)
        if (all.processes.items[i].state == 'Z')
            kill(all.processes.items[i].parent, SIGCHLD);
}

int gf_tmux_finish(char *folder)
{
    GF_AUTO_FREE char *codes = gf_read_text("%s/codes", folder);

    gf_remove_tree(folder);
    free(folder);
    return (int)strtol(codes + strspn(codes, "0\n"), NULL, 10);
}
