/* The part of a direct start that touches files. Whatever fails here is left for bash to repeat
 * and to explain in its own words. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/system.h"
#include "spawner.h"

static int keep(struct gf_spawner *spawner, int fd)
{
    if (fd >= 0)
        GF_PUSH(spawner->opened, fd);
    return fd;
}

/* Opening a FIFO or a device can block or be noticed, so only plain files are opened here. */
static int open_plain(struct gf_spawner *spawner, const struct gf_redirection *redirection)
{
    int flags = redirection->flags | O_CLOEXEC;
    struct stat file;

    if (strcmp(redirection->path, "/dev/null") == 0)
        return keep(spawner, open(redirection->path, flags, 0666));
    if (flags & O_CREAT) {
        int fd = openat(spawner->dir_fd, redirection->path, flags | O_EXCL, 0666);

        if (fd >= 0 || errno != EEXIST)
            return keep(spawner, fd);
    }
    if (fstatat(spawner->dir_fd, redirection->path, &file, 0) < 0 || !S_ISREG(file.st_mode))
        return -1;
    return keep(spawner, openat(spawner->dir_fd, redirection->path, flags, 0666));
}

static bool open_streams(struct gf_spawner *spawner, int streams[GF_STREAMS])
{
    for (size_t i = 0; i < spawner->line.redirections.count; i++) {
        const struct gf_redirection *redirection = &spawner->line.redirections.items[i];
        int fd =
            redirection->path ? open_plain(spawner, redirection) : streams[redirection->source];

        if (fd < 0)
            return false;
        streams[redirection->fd] = fd;
    }
    return true;
}

/* Bash keeps an inherited PWD that names its directory, and otherwise asks the kernel. */
static char *working_directory(const struct gf_spawner *spawner)
{
    char link[32] = "/proc/self/cwd", path[PATH_MAX] = "";
    struct stat dir;

    if (fstatat(spawner->dir_fd, "", &dir, AT_EMPTY_PATH) == 0 &&
        dir.st_dev == spawner->given_dir.st_dev && dir.st_ino == spawner->given_dir.st_ino)
        return gf_strdup(spawner->given_pwd);
    if (spawner->dir_fd != AT_FDCWD)
        snprintf(link, sizeof link, "/proc/self/fd/%d", spawner->dir_fd);
    return gf_strdup(readlink(link, path, sizeof path - 1) < 0 ? "." : path);
}

static void set_pwd(struct gf_spawner *spawner, const struct gf_spawn *spawn)
{
    if (!spawner->given_pwd) {
        const char *given = gf_env_get(spawn->env, "PWD");

        spawner->given_pwd = gf_strdup(given && *given == '/' ? given : "");
        stat(spawner->given_pwd, &spawner->given_dir);
    }
    if (!spawn->dir && !spawner->own_pwd)
        spawner->own_pwd = working_directory(spawner);

    GF_AUTO_FREE char *other = spawn->dir ? working_directory(spawner) : NULL;

    gf_buffer_clear(&spawner->pwd);
    gf_buffer_add_text(&spawner->pwd, "PWD=");
    gf_buffer_add_text(&spawner->pwd, other ? other : spawner->own_pwd);
}

const char *gf_spawner_open(struct gf_spawner *spawner, const struct gf_spawn *spawn,
                            struct gf_direct *direct)
{
    struct gf_line *line = &spawner->line;

    spawner->dir_fd =
        spawn->dir ? keep(spawner, open(spawn->dir, O_PATH | O_DIRECTORY | O_CLOEXEC)) : AT_FDCWD;
    spawner->dir_errno = spawner->dir_fd == -1 ? errno : 0;
    if (spawner->dir_errno)
        return "its directory cannot be entered";

    const char *reason = gf_line_read(line, spawn->command, spawn->env);

    if (reason)
        return reason;
    if (!gf_bash_env_allows(&spawner->bash_env, spawn->env, line->argv.items[0]))
        return "BASH_ENV names a file that bash must read first";
    gf_buffer_clear(&spawner->program);
    gf_buffer_add_text(&spawner->program, "_=");
    if (!gf_find_program(line->argv.items[0], spawn->env, spawner->dir_fd, &spawner->program))
        return "its program is not in one of PATH's absolute folders";
    set_pwd(spawner, spawn);
    GF_PUSH(line->envp, spawner->pwd.data);
    GF_PUSH(line->envp, spawner->program.data);
    GF_PUSH(line->envp, NULL);
    *direct = (struct gf_direct){
        .path = spawner->program.data + strlen("_="),
        .argv = line->argv.items,
        .envp = line->envp.items,
        .dir_fd = spawner->dir_fd,
        .streams = {spawner->null_fd, spawn->output_fd, spawn->output_fd},
    };
    return open_streams(spawner, direct->streams) ? NULL : "a redirection is not to a plain file";
}

void gf_spawner_close(struct gf_spawner *spawner)
{
    while (spawner->opened.count)
        close(spawner->opened.items[--spawner->opened.count]);
}
