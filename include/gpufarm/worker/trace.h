/* trace.h - which of the user's files, and which installed packages, a task's shells and Python
 * processes have used. They note that in memory that they share with the worker.
 *
 * A trace belongs to one task. It is filled by a start that is given it in struct gf_spawn. Once
 * that has returned, any thread may read it, even while the task runs. */
#ifndef GPUFARM_TRACE_H
#define GPUFARM_TRACE_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/map.h"

struct gf_direct;
struct gf_trace;

enum gf_access {
    GF_ACCESS_READ,     /* or run, and not changed by the task */
    GF_ACCESS_APPENDED, /* or changed in place */
    GF_ACCESS_WRITTEN,  /* created, truncated or renamed into place */
    GF_ACCESS_REMOVED,  /* there before the task, which deleted it or renamed it away */
};

struct gf_traced_file {
    const char *path; /* absolute, without "." or ".."; it may pass through links */
    enum gf_access access;
    int64_t size; /* with the next: of a file that was read, when it was first opened */
    int64_t mtime_ns;

    /* It was written, and has the size, start and end that it had within the hour before: the
     * time of that earlier file. Otherwise 0. */
    int64_t same_since_ns;
    bool is_update; /* it was written, after the task had read it */
};

struct gf_traced_package {
    const char *name;
    const char *version;
};

/* Each file and package once. Left out are the files of the system, of installed packages and of
 * caches, and those that the task made and removed again. Zero is empty. */
struct gf_traced {
    GF_ARRAY(struct gf_traced_file) files;       /* in the order of their first use */
    GF_ARRAY(struct gf_traced_package) packages; /* by name */
    struct gf_strings folders;                   /* that it listed, but for working directories */
    struct gf_arena texts;
};

/* Neither makes a system call for a task whose first program is not traced. */
struct gf_trace *gf_trace_create(void);
void gf_trace_destroy(struct gf_trace *trace); /* accepts NULL */

/* These touch no file. The size grows whenever the task uses a file in a new way. */
size_t gf_trace_size(const struct gf_trace *trace);
bool gf_trace_is_empty(const struct gf_trace *trace);

/* Fills an empty 'traced'. It looks at files, so it can block. */
void gf_trace_read(const struct gf_trace *trace, bool with_packages, struct gf_traced *traced);
void gf_traced_free(struct gf_traced *traced);

/* The rest is for those who start a task. 'dir' is its own, or NULL. */

/* Whether the program would be traced, or start others that could be. It reads the file. */
bool gf_trace_follows(const struct gf_direct *direct);

/* Gives such a program another environment, which lasts until the next call. Accepts a NULL trace.
 */
void gf_trace_prepare(struct gf_trace *trace, struct gf_direct *direct, const char *dir);

/* The environment for a warm-start server, which keeps notes of its own. A fork of it becomes a
 * traced task by opening the address that gf_trace_open returns, or "" if there can be no trace. */
char *const *gf_trace_server_environment(struct gf_trace *trace, const char *program,
                                         char *const *envp);
const char *gf_trace_open(struct gf_trace *trace, const char *dir);

#endif
