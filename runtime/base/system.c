#include "gpufarm/base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/units.h"

#define READ_BYTES 65536
#define MAX_TEXT_BYTES (16 << 20)

void gf_close_variable(const int *fd)
{
    int cause = errno;

    if (*fd >= 0)
        close(*fd);
    errno = cause;
}

ssize_t gf_read_some(int fd, struct gf_buffer *out)
{
    ssize_t size = TEMP_FAILURE_RETRY(read(fd, gf_buffer_room(out, READ_BYTES), READ_BYTES));

    if (size > 0)
        gf_buffer_advance(out, size);
    return size;
}

int gf_read_all(int fd, size_t limit, struct gf_buffer *out)
{
    size_t start = out->length;
    ssize_t size;

    do
        size = gf_read_some(fd, out);
    while (size > 0 && out->length - start <= limit);
    if (size > 0)
        errno = EFBIG;
    return size == 0 ? 0 : -1;
}

int gf_read_file(const char *path, size_t limit, struct gf_buffer *out)
{
    GF_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -1 : gf_read_all(fd, limit, out);
}

char *gf_read_text(const char *format, ...)
{
    struct gf_buffer text = {0};
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    gf_read_file(path, MAX_TEXT_BYTES, &text);
    text.length -= text.length && text.data[text.length - 1] == '\n';
    gf_buffer_add_char(&text, '\0');
    return text.data;
}

int gf_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));

        if (written < 0)
            return -1;
        done += written;
    }
    return 0;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file, (void)kind, (void)place;
    remove(path);
    return 0;
}

void gf_remove_tree(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

pthread_t gf_start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int cause = pthread_create(&thread, NULL, run, argument);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause) {
        gf_say("cannot start a thread: %s", strerror(cause));
        _exit(GF_EXIT_BROKEN);
    }
    return thread;
}

void gf_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;

    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

bool gf_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_us)
{
    struct timespec deadline = {deadline_us / GF_SECOND, deadline_us % GF_SECOND * 1000};

    return pthread_cond_timedwait(condition, mutex, &deadline) == 0;
}

bool gf_is_stop_signal(int signal_number)
{
    return signal_number == SIGTERM || signal_number == SIGINT || signal_number == SIGHUP ||
           signal_number == SIGUSR1 || signal_number == SIGUSR2;
}

/* Build tree and installation share this layout, so an installation can be moved. */
char *gf_helper_path(const char *name)
{
    char self[PATH_MAX] = "";

    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return gf_strdup(name);

    char *folder = dirname(self);

    if (fnmatch("*/libexec/gpufarm", folder, 0) == 0) /* it is one of them itself */
        return gf_format("%s/%s", folder, name);
    return gf_format("%s/libexec/gpufarm/%s", dirname(folder), name);
}

pid_t gf_start_program(const char *const *argv, char *const *envp, const int *fds, int count,
                       struct gf_error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all, none;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    for (int target = 0; target < count; target++) {
        if (fds[target] < 0)
            posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0);
        else
            posix_spawn_file_actions_adddup2(&actions, fds[target], target);
    }
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    int cause = posix_spawnp(&pid, argv[0], &actions, &attributes, (char *const *)argv,
                             envp ? envp : environ);

    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = cause;
    return cause ? gf_fail_errno(err, "cannot start %s", argv[0]) : pid;
}

_Noreturn void gf_exec(const char *program, char *const *argv, const struct gf_env *env)
{
    environ = env->entries.items;
    execvp(program, argv);

    int status = errno == ENOENT ? 127 : 126;

    gf_say("cannot start %s: %m", program);
    _exit(status);
}

/* Never blocks past the deadline: a process that is stuck in a driver cannot be waited for. */
static int collect(pid_t pid, int fd, int64_t deadline_us, struct gf_buffer *out)
{
    struct pollfd output = {.fd = fd, .events = POLLIN};
    int status;

    for (int64_t now_us; (now_us = gf_monotonic_us()) < deadline_us;) {
        if (output.fd < 0 && waitpid(pid, &status, WNOHANG) == pid)
            return status;
        if (gf_poll(&output, 1, output.fd < 0 ? 200 : deadline_us - now_us) > 0 &&
            gf_read_some(fd, out) <= 0)
            output.fd = -1;
    }
    kill(-pid, SIGKILL);
    gf_sleep_us(10 * GF_MILLISECOND);
    waitpid(pid, NULL, WNOHANG);
    return -1;
}

int gf_run_program(const char *const *argv, char *const *envp, int64_t timeout_us,
                   struct gf_buffer *out, struct gf_error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return gf_fail_errno(err, "cannot start %s", argv[0]);

    GF_AUTO_CLOSE int output = ends[0];
    pid_t pid = gf_start_program(argv, envp, (int[]){-1, ends[1], ends[1]}, 3, err);

    close(ends[1]);
    if (pid < 0)
        return -1;

    int status = collect(pid, output, gf_monotonic_us() + timeout_us, out);

    if (status < 0)
        return gf_fail(err, "%s did not finish within %s", argv[0],
                       gf_show_duration(timeout_us).text);
    if (WIFSIGNALED(status))
        return gf_fail(err, "%s died: %s", argv[0], strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status);
}

/* Nothing is cached: an earlier task may have installed the program or another of its name. */
bool gf_find_program(const char *name, const struct gf_env *env, int dir_fd, struct gf_buffer *path)
{
    size_t start = path->length;
    struct stat file;

    if (strchr(name, '/')) {
        gf_buffer_add_text(path, name);
        return true;
    }
    for (const char *folder = gf_env_get(env, "PATH"); folder && *folder != '~';) {
        const char *end = strchrnul(folder, ':');

        path->length = start;
        gf_buffer_add(path, folder, end - folder);
        gf_buffer_add_text(path, end == folder || end[-1] == '/' ? "" : "/");
        gf_buffer_add_text(path, name);
        if (fstatat(dir_fd, path->data + start, &file, 0) == 0)
            return *folder == '/';
        folder = *end ? end + 1 : NULL;
    }
    return false;
}
