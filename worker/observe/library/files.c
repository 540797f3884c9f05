/* The C library's ways to open, rename and remove a file, and to list a folder. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "library.h"

static enum gf_note_kind kind_of(int flags)
{
    if (flags & O_TRUNC || (flags & O_CREAT && flags & O_EXCL))
        return GF_NOTE_WRITE;
    if ((flags & O_ACCMODE) == O_RDONLY)
        return GF_NOTE_READ;
    return (flags & O_ACCMODE) == O_RDWR && !(flags & O_APPEND) ? GF_NOTE_UPDATE : GF_NOTE_APPEND;
}

static void opening(int dir_fd, const char *path, int flags)
{
    if (flags & O_TRUNC)
        gf_note_replacing(dir_fd, path);
}

static int opened(int fd, int dir_fd, const char *path, int flags)
{
    if (fd >= 0 && gf_notes_own_files() && !(flags & (O_PATH | O_DIRECTORY)))
        gf_note_use(kind_of(flags), dir_fd, path, fd);
    else if (fd < 0 && errno == ENOENT &&
             strncmp(path, GF_ADDRESS_PREFIX, strlen(GF_ADDRESS_PREFIX)) == 0)
        gf_change_address(path);
    return fd;
}

static FILE *open_stream(__typeof__(&fopen) next, const char *path, const char *mode)
{
    int flags = *mode == 'w'        ? O_TRUNC
                : *mode == 'a'      ? O_WRONLY
                : strchr(mode, '+') ? O_RDWR
                                    : O_RDONLY;

    opening(AT_FDCWD, path, flags);

    FILE *stream = next(path, mode);

    if (stream)
        opened(fileno(stream), AT_FDCWD, path, flags);
    return stream;
}

static int renamed(int result, int old_dir_fd, const char *old, int new_dir_fd, const char *new)
{
    if (result == 0 && gf_notes_own_files())
        gf_note_rename(old_dir_fd, old, new_dir_fd, new);
    return result;
}

static int changed(int result, enum gf_note_kind kind, int dir_fd, const char *path)
{
    if (result == 0 && gf_notes_own_files())
        gf_note_use(kind, dir_fd, path, -1);
    return result;
}

/* The argument that follows 'flags' when they create a file. */
#define MODE_AFTER(flags)                                                                          \
    ({                                                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        bool creates = (flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE;                        \
        mode_t mode = creates ? va_arg(rest, mode_t) : 0;                                          \
        va_end(rest);                                                                              \
        mode;                                                                                      \
    })

#define OPEN(dir_fd, path, flags, call)                                                            \
    (opening(dir_fd, path, flags), opened(call, dir_fd, path, flags))

/* Each comes with and without "64". Programs built with _FORTIFY_SOURCE call those in "_2". */
#define OPENERS(bits)                                                                              \
    GF_EXPORTED int open##bits(const char *path, int flags, ...)                                   \
    {                                                                                              \
        return OPEN(AT_FDCWD, path, flags, GF_NEXT(open##bits)(path, flags, MODE_AFTER(flags)));   \
    }                                                                                              \
    GF_EXPORTED int openat##bits(int dir, const char *path, int flags, ...)                        \
    {                                                                                              \
        return OPEN(dir, path, flags, GF_NEXT(openat##bits)(dir, path, flags, MODE_AFTER(flags))); \
    }                                                                                              \
    GF_EXPORTED int __open##bits##_2(const char *path, int flags)                                  \
    {                                                                                              \
        return OPEN(AT_FDCWD, path, flags, GF_NEXT(__open##bits##_2)(path, flags));                \
    }                                                                                              \
    GF_EXPORTED int __openat##bits##_2(int dir, const char *path, int flags)                       \
    {                                                                                              \
        return OPEN(dir, path, flags, GF_NEXT(__openat##bits##_2)(dir, path, flags));              \
    }                                                                                              \
    GF_EXPORTED int creat##bits(const char *path, mode_t mode)                                     \
    {                                                                                              \
        return OPEN(AT_FDCWD, path, O_TRUNC, GF_NEXT(creat##bits)(path, mode));                    \
    }                                                                                              \
    GF_EXPORTED FILE *fopen##bits(const char *path, const char *mode)                              \
    {                                                                                              \
        return open_stream(GF_NEXT(fopen##bits), path, mode);                                      \
    }

OPENERS()   // NOLINT(bugprone-reserved-identifier)
OPENERS(64) // NOLINT(bugprone-reserved-identifier)

GF_EXPORTED DIR *opendir(const char *path)
{
    DIR *folder = GF_NEXT(opendir)(path);

    if (folder && gf_notes_own_files())
        gf_note_use(GF_NOTE_LIST_FOLDER, AT_FDCWD, path, dirfd(folder));
    return folder;
}

GF_EXPORTED int rename(const char *old, const char *new)
{
    gf_note_replacing(AT_FDCWD, new);
    return renamed(GF_NEXT(rename)(old, new), AT_FDCWD, old, AT_FDCWD, new);
}

GF_EXPORTED int renameat(int old_dir_fd, const char *old, int new_dir_fd, const char *new)
{
    gf_note_replacing(new_dir_fd, new);
    return renamed(GF_NEXT(renameat)(old_dir_fd, old, new_dir_fd, new), old_dir_fd, old, new_dir_fd,
                   new);
}

#if __GLIBC_PREREQ(2, 28)
GF_EXPORTED int renameat2(int old_dir_fd, const char *old, int new_dir_fd, const char *new,
                          unsigned flags)
{
    gf_note_replacing(new_dir_fd, new);
    return renamed(GF_NEXT(renameat2)(old_dir_fd, old, new_dir_fd, new, flags), old_dir_fd, old,
                   new_dir_fd, new);
}
#endif

GF_EXPORTED int unlink(const char *path)
{
    return changed(GF_NEXT(unlink)(path), GF_NOTE_REMOVE, AT_FDCWD, path);
}

GF_EXPORTED int unlinkat(int dir_fd, const char *path, int flags)
{
    int result = GF_NEXT(unlinkat)(dir_fd, path, flags);

    return flags & AT_REMOVEDIR ? result : changed(result, GF_NOTE_REMOVE, dir_fd, path);
}

GF_EXPORTED int remove(const char *path)
{
    return changed(GF_NEXT(remove)(path), GF_NOTE_REMOVE, AT_FDCWD, path);
}
