/* library.h - gf-trace.so, which stands between a task's shells and Pythons and the C library.
 *
 * Every call goes through unchanged, and keeps its errno. No descriptor stays open, and nothing is
 * allocated or locked, so that calls stay safe in signal handlers and after a fork. */
#ifndef GPUFARM_OBSERVE_LIBRARY_H
#define GPUFARM_OBSERVE_LIBRARY_H

#include <dlfcn.h>

#include "../handover.h"
#include "../notes.h"

#define GF_EXPORTED __attribute__((visibility("default")))

/* The function that this library's one of that name stands in front of. */
#define GF_NEXT(name)                                                                              \
    ({                                                                                             \
        static _Atomic(void *) found;                                                              \
        if (!found)                                                                                \
            found = dlsym(RTLD_NEXT, #name);                                                       \
        (__typeof__(&(name)))(void *)found;                                                        \
    })

/* Where this process's notes go, for its children; NULL if they are not to be traced. */
const char *gf_own_address(void);

/* These follow a call that has succeeded. A relative path starts from 'dir_fd'. 'fd' is the file if
 * it is open, or else -1. */
void gf_note_use(enum gf_note_kind kind, int dir_fd, const char *path, int fd);
void gf_note_rename(int old_dir_fd, const char *old_path, int new_dir_fd, const char *new_path);

/* Precedes a call that would truncate or replace the file. */
void gf_note_replacing(int dir_fd, const char *path);

/* Whether the files that this process opens count as the task's. */
bool gf_notes_own_files(void);

/* A warm-start server talks to the library by opening an address. An empty one stops the noting.
 * With a task's, its fork takes the notes along and goes on as that task. */
void gf_change_address(const char *address);

#endif
