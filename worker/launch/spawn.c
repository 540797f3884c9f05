/* Makes the task's process. This uses vfork, not posix_spawn, which cannot tie the child's life to
 * the worker's, needs glibc 2.29 to change directory, and resets all 64 signals at every start. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/worker/trace.h"
#include "spawner.h"

/* Linux refuses a single argument of 128 KiB. A longer command reaches bash on descriptor 3. */
#define MAX_ARGUMENT_BYTES 131000
#define COMMAND_FD 3
#define READ_COMMAND "eval \"exec 3<&-; $(</dev/fd/3)\""

#define EXIT_CANNOT_RUN 126
#define DIRECTORY_WIDTH 180

struct child {
    struct gf_direct direct;
    int command_fd;     /* or -1 */
    volatile int cause; /* the child shares this memory until it has started or ended */
};

struct gf_spawner *gf_spawner_create(void)
{
    struct gf_spawner *spawner = gf_alloc(1, sizeof *spawner);

    spawner->null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    spawner->check_fd = -1;
    return spawner;
}

static void look_around(struct gf_spawner *spawner, const struct gf_env *env)
{
    GF_AUTO_BUFFER(path);
    struct sigaction action;

    spawner->bash =
        gf_strdup(gf_find_program("bash", env, AT_FDCWD, &path) ? path.data : "/bin/bash");
    sigemptyset(&spawner->changed_signals);
    for (int number = 1; number < NSIG; number++) {
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL)
            sigaddset(&spawner->changed_signals, number);
    }
}

/* Runs in the worker's memory, so it only makes system calls. Returns when one fails. */
static void become(const struct gf_spawner *spawner, const struct child *child)
{
    const struct gf_direct *direct = &child->direct;
    int fds[] = {direct->streams[0], direct->streams[1], direct->streams[2], child->command_fd};
    int count = child->command_fd < 0 ? GF_STREAMS : COMMAND_FD + 1;
    sigset_t none;

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (direct->dir_fd != AT_FDCWD && fchdir(direct->dir_fd) < 0)
        return;
    for (int target = 0; target < count; target++) {
        if (fds[target] < count)
            fds[target] = fcntl(fds[target], F_DUPFD_CLOEXEC, count);
    }
    for (int target = 0; target < count; target++) {
        if (dup2(fds[target], target) < 0)
            return;
    }
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&spawner->changed_signals, number) > 0)
            signal(number, SIG_DFL);
    }
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(direct->path, (char *const *)direct->argv, (char *const *)direct->envp);
}

static pid_t start(const struct gf_spawner *spawner, struct child *child)
{
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
    pid_t pid = vfork();

    if (pid == 0) {
        become(spawner, child);
        child->cause = errno;
        _exit(EXIT_CANNOT_RUN);
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
    return pid;
}

int gf_store_text(const char *text)
{
    int fd = memfd_create("command", MFD_CLOEXEC);

    if (fd >= 0 && gf_write_all(fd, text, strlen(text)) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static void explain(struct gf_spawner *spawner, const struct gf_spawn *spawn, int cause)
{
    if (spawner->dir_errno || (spawn->dir && faccessat(spawner->dir_fd, ".", X_OK, 0) < 0)) {
        gf_buffer_add_text(&spawner->failure, "cannot enter the directory ");
        gf_add_excerpt(&spawner->failure, spawn->dir, DIRECTORY_WIDTH);
    } else {
        gf_buffer_add_text(&spawner->failure, "cannot start bash");
    }
    gf_buffer_printf(&spawner->failure, ": %s",
                     strerror(spawner->dir_errno ? spawner->dir_errno : cause));
    dprintf(spawn->output_fd, "gpufarm: %s\n", spawner->failure.data);
}

static pid_t start_bash(struct gf_spawner *spawner, const struct gf_spawn *spawn)
{
    const char *command = gf_expose_failures(spawner, spawn);
    bool is_long = strlen(command) > MAX_ARGUMENT_BYTES;

    /* Without --norc, bash reads ~/.bashrc on a node that was reached by ssh. */
    const char *argv[] = {"bash", "--norc", "-c", "--", is_long ? READ_COMMAND : command, NULL};
    struct child child = {
        .direct = {spawner->bash,
                   argv,
                   (const char *const *)spawn->env->entries.items,
                   spawner->dir_fd,
                   {spawner->null_fd, spawn->output_fd, spawn->output_fd}},
        .command_fd = is_long ? gf_store_text(command) : -1,
    };

    if (is_long && child.command_fd < 0)
        return -1;
    if (is_long)
        GF_PUSH(spawner->opened, child.command_fd);
    if (gf_line_needs_trace(spawner, spawn))
        gf_trace_prepare(spawn->trace, &child.direct, spawn->dir);

    pid_t pid = start(spawner, &child);

    if (child.cause)
        explain(spawner, spawn, child.cause);
    return pid;
}

pid_t gf_spawn(struct gf_spawner *spawner, const struct gf_spawn *spawn, struct gf_error *err)
{
    struct child child = {.command_fd = -1};
    pid_t pid = 0;

    gf_buffer_clear(&spawner->failure);
    if (!spawner->bash)
        look_around(spawner, spawn->env);
    if (!gf_spawner_open(spawner, spawn, &child.direct) && !gf_launches_in_script(spawn)) {
        gf_trace_prepare(spawn->trace, &child.direct, spawn->dir);
        pid = start(spawner, &child);
    }
    if (child.cause)
        waitpid(pid, NULL, 0);
    if (!pid || child.cause)
        pid = start_bash(spawner, spawn);
    if (pid < 0)
        gf_fail_errno(err, "cannot make a process for the task");
    gf_spawner_close(spawner);
    return pid;
}

const char *gf_spawner_failure(const struct gf_spawner *spawner)
{
    return spawner->failure.length ? spawner->failure.data : NULL;
}
