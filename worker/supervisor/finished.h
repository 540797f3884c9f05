/* finished.h - what is known of the files that a task has written, once it has succeeded. */
#ifndef GPUFARM_FINISHED_H
#define GPUFARM_FINISHED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum gf_evidence {
    GF_EVIDENCE_TIME,     /* its line names the file, which changed while it ran */
    GF_EVIDENCE_TRACE,    /* a shell or a Python was seen to write it */
    GF_EVIDENCE_REDIRECT, /* its line redirects to the file */
};

struct gf_written_file {
    const char *path; /* as in a list; the file may be gone again */
    enum gf_evidence evidence;
    bool appended;         /* never known from the time alone */
    bool is_update;        /* as in trace.h */
    int64_t same_since_ns; /* as in trace.h */
};

struct gf_finished {
    const char *dir;     /* its dir=, or NULL */
    const char *outputs; /* its outputs=, or NULL */
    int64_t start_unix_ns;
    int64_t end_unix_ns;
    const struct gf_written_file *written; /* each path once */
    size_t written_count;
};

#endif
