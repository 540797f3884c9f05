/* Preloaded, makes a busy file system of the paths that contain $SLOW_DISK_PATH: each operation
 * takes $SLOW_DISK_MS longer, and none returns while the file $SLOW_DISK_STALL exists. */
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static void delay(const char *path)
{
    const char *slow = getenv("SLOW_DISK_PATH"), *ms = getenv("SLOW_DISK_MS");
    const char *stall = getenv("SLOW_DISK_STALL");
    int saved = errno;

    if (!slow || !strstr(path, slow))
        return;
    if (ms)
        usleep(strtol(ms, NULL, 10) * 1000);
    while (stall && access(stall, F_OK) == 0)
        usleep(10000);
    errno = saved;
}

static void delay_fd(int fd)
{
    char link[32], path[PATH_MAX] = "";
    int saved = errno;

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0)
        delay(path);
    errno = saved;
}

static void delay_at(int folder, const char *path)
{
    if (folder == AT_FDCWD || *path == '/')
        delay(path);
    else
        delay_fd(folder);
}

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
#define SLOWED(type, name, parameters, arguments, wait)                                            \
    type name parameters                                                                           \
    {                                                                                              \
        wait;                                                                                      \
        __typeof__(&(name)) real = REAL(name);                                                     \
        return real arguments;                                                                     \
    }

SLOWED(ssize_t, write, (int fd, const void *bytes, size_t size), (fd, bytes, size), delay_fd(fd))
SLOWED(ssize_t, writev, (int fd, const struct iovec *parts, int count), (fd, parts, count),
       delay_fd(fd))
SLOWED(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t at), (fd, bytes, size, at),
       delay_fd(fd))
SLOWED(int, fsync, (int fd), (fd), delay_fd(fd))
SLOWED(int, fdatasync, (int fd), (fd), delay_fd(fd))
SLOWED(int, close, (int fd), (fd), delay_fd(fd))
SLOWED(int, mkdir, (const char *path, mode_t mode), (path, mode), delay(path))
SLOWED(int, stat, (const char *path, struct stat *facts), (path, facts), delay(path))
SLOWED(int, unlink, (const char *path), (path), delay(path))
SLOWED(int, rename, (const char *from, const char *to), (from, to), delay(from))
SLOWED(int, link, (const char *from, const char *to), (from, to), delay(from))
SLOWED(DIR *, opendir, (const char *path), (path), delay(path))

static int open_slowly(int folder, const char *path, int flags, va_list rest)
{
    delay_at(folder, path);
    return REAL(openat)(folder, path, flags, flags & O_CREAT ? va_arg(rest, mode_t) : 0);
}

int openat(int folder, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);

    int fd = open_slowly(folder, path, flags, rest);

    va_end(rest);
    return fd;
}

int open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);

    int fd = open_slowly(AT_FDCWD, path, flags, rest);

    va_end(rest);
    return fd;
}
