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

#define MAX_CODES_BYTES (1 << 20)

/* A pane is kept just long enough to write its exit code down. After a signal it has none. */
static const char configuration[] = "set -g remain-on-exit on\n"
                                    "set-hook -g pane-died 'run-shell \"code=#{pane_dead_status}; "
                                    "echo \\${code:-1} >> \\$TMUX_TMPDIR/codes\"; kill-pane'\n";

static void write_file(const char *folder, const char *name, const char *text)
{
    char *path = gf_format("%s/%s", folder, name);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);

    if (fd >= 0) {
        gf_write_all(fd, text, strlen(text));
        close(fd);
    }
    free(path);
}

/* Only an option can name a configuration, so a script stands in front of the real program. */
static void put_in_front(const char *folder, const char *program, struct gf_env *env)
{
    char *search_path = gf_format("%s:%s", folder, gf_env_get(env, "PATH"));
    struct gf_buffer script = {0};

    gf_buffer_add_text(&script, "#!/bin/sh\nexec ");
    gf_add_quoted(&script, program);
    gf_buffer_printf(&script, " -f %s/configuration \"$@\"\n", folder);
    write_file(folder, "tmux", script.data);
    write_file(folder, "configuration", configuration);
    gf_env_set(env, "PATH", search_path);
    gf_buffer_free(&script);
    free(search_path);
}

char *gf_tmux_prepare(struct gf_env *env)
{
    char folder[] = "/tmp/gpufarm-tmux-XXXXXX"; /* where tmux would put its socket too */
    struct gf_buffer program = {0};
    bool made = gf_find_program("tmux", env, AT_FDCWD, &program) && mkdtemp(folder);

    if (made) {
        put_in_front(folder, program.data, env);
        gf_env_set(env, "TMUX_TMPDIR", folder);
        gf_env_unset(env, "TMUX");
    }
    gf_buffer_free(&program);
    return made ? gf_strdup(folder) : NULL;
}

void gf_tmux_remind(void)
{
    struct gf_descendants all = gf_descendants_list();

    for (size_t i = 0; i < all.processes.count; i++)
        if (all.processes.items[i].state == 'Z')
            kill(all.processes.items[i].parent, SIGCHLD);
    gf_descendants_free(&all);
}

int gf_tmux_finish(char *folder)
{
    char *path = gf_format("%s/codes", folder);
    struct gf_buffer codes = {0};

    gf_read_file(path, MAX_CODES_BYTES, &codes);

    const char *text = gf_buffer_text(&codes);
    int code = (int)strtol(text + strspn(text, "0\n"), NULL, 10);

    gf_remove_tree(folder);
    gf_buffer_free(&codes);
    free(path);
    free(folder);
    return code;
}
