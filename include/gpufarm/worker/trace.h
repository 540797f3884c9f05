/* trace.h - which of the user's files, and which installed packages, a task's shells and Python
 * processes have used. They note that in memory that they share with the worker.
 *
 * A trace belongs to one task. It is filled by a start that is given it in struct gf_spawn, and
 * once that task has ended it can be handed to another thread. */
#ifndef GPUFARM_TRACE_H
#define GPUFARM_TRACE_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"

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
    struct gf_arena texts;
};

/* Neither makes a system call for a task that starts no shell and no Python. */
struct gf_trace *gf_trace_create(void);
void gf_trace_destroy(struct gf_trace *trace); /* accepts NULL */

/* Touches no file. If it is true, gf_trace_read would find nothing. */
bool gf_trace_is_empty(const struct gf_trace *trace);

/* Fills an empty 'traced'. It looks at files, so it can block. */
void gf_trace_read(const struct gf_trace *trace, struct gf_traced *traced);
void gf_traced_free(struct gf_traced *traced);

#endif
