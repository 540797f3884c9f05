/* The worker's side of a trace. Processes reach the library and the notes through the worker's
 * descriptors in /proc, so neither needs a name that a task could see or that could be left over.
 */
#include "gpufarm/worker/trace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/system_paths.h"
#include "gpufarm/worker/direct.h"
#include "handover.h"
#include "notes.h"
#include "packages.h"
#include "uses.h"

struct gf_trace {
    int fd; /* of the notes, or -1 */
    int64_t start_unix_us;
    char *dir;
    void *environment;
    char address[GF_ADDRESS_BYTES]; /* or "" */
};

struct gf_trace *gf_trace_create(void)
{
    struct gf_trace *trace = gf_alloc(1, sizeof *trace);

    trace->fd = -1;
    return trace;
}

void gf_trace_destroy(struct gf_trace *trace)
{
    if (!trace)
        return;
    gf_close_variable(&trace->fd);
    free(trace->dir);
    free(trace->environment);
    free(trace);
}

static int open_library(int flags)
{
    GF_AUTO_FREE char *path = gf_helper_path("gf-trace.so");

    return open(path, O_RDONLY | flags);
}

static uint64_t own_loader(void)
{
    static uint64_t loader;

    return loader ? loader : (loader = gf_own_loader());
}

const char *gf_trace_open(struct gf_trace *trace, const char *dir)
{
    static int library_fd = -1;
    char name[48], path[GF_ADDRESS_BYTES];
    pid_t pid = getpid();

    if (trace->fd >= 0 || (library_fd < 0 && (library_fd = open_library(O_CLOEXEC)) < 0))
        return trace->address;
    trace->dir = gf_strdup_or_null(dir);
    trace->start_unix_us = gf_unix_us();
    snprintf(name, sizeof name, "gpufarm-%" PRIx64 "-%" PRIx64, trace->start_unix_us, own_loader());
    trace->fd = memfd_create(name, MFD_CLOEXEC);
    snprintf(trace->address, sizeof trace->address,
             GF_ADDRESS_PREFIX "/proc/%d/fd/%d:/proc/%d/fd/%d:%s", pid, library_fd, pid, trace->fd,
             name);
    if (ftruncate(trace->fd, GF_NOTES_BYTES) < 0 || !gf_address_find_notes(trace->address, path))
        *trace->address = '\0';
    return trace->address;
}

static char **hand_over(struct gf_trace *trace, char *const *envp)
{
    trace->environment = gf_realloc(trace->environment, gf_handover_bytes(envp));
    return gf_handover_write(envp, trace->address, trace->environment);
}

bool gf_trace_follows(const struct gf_direct *direct)
{
    return gf_program_examine(direct->dir_fd, direct->path, (char *const *)direct->argv,
                              own_loader())
        .takes_library;
}

/* The line does not show which file it runs from PATH. */
static void note_program(struct gf_trace *trace, const char *path, const char *dir)
{
    struct gf_notes *notes = *gf_trace_open(trace, dir) ? gf_notes_map(trace->fd) : NULL;
    struct stat file;

    if (!notes)
        return;
    if (stat(path, &file) == 0)
        gf_notes_add(notes, GF_NOTE_RUN, path, gf_facts_of(&file));
    gf_notes_unmap(notes);
}

void gf_trace_prepare(struct gf_trace *trace, struct gf_direct *direct, const char *dir)
{
    if (!trace)
        return;
    if (gf_trace_follows(direct)) {
        if (*gf_trace_open(trace, dir))
            direct->envp = (const char *const *)hand_over(trace, (char *const *)direct->envp);
    } else if (!strchr(direct->argv[0], '/') && !gf_is_system_path(direct->path)) {
        note_program(trace, direct->path, dir);
    }
}

char *const *gf_trace_server_environment(struct gf_trace *trace, const char *program,
                                         char *const *envp)
{
    int fd = gf_program_examine(AT_FDCWD, program, NULL, own_loader()).takes_library
                 ? open_library(0)
                 : -1;

    snprintf(trace->address, sizeof trace->address, GF_ADDRESS_PREFIX "/proc/self/fd/%d", fd);
    return fd < 0 ? envp : hand_over(trace, envp);
}

size_t gf_trace_size(const struct gf_trace *trace)
{
    return *trace->address ? gf_notes_file_size(trace->fd) : 0;
}

bool gf_trace_is_empty(const struct gf_trace *trace)
{
    return !gf_trace_size(trace);
}

void gf_trace_read(const struct gf_trace *trace, bool with_packages, struct gf_traced *traced)
{
    struct gf_notes *notes = gf_trace_is_empty(trace) ? NULL : gf_notes_map(trace->fd);

    if (!notes)
        return;
    gf_uses_find(notes, trace->dir, trace->start_unix_us, traced);
    if (with_packages)
        gf_packages_find(notes, traced);
    gf_notes_unmap(notes);
}

void gf_traced_free(struct gf_traced *traced)
{
    free(traced->files.items);
    free(traced->packages.items);
    gf_strings_free(&traced->folders);
    gf_arena_free(&traced->texts);
    *traced = (struct gf_traced){0};
}
