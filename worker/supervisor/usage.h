/* usage.h - what a task did with one file, from all that is known of it. No I/O. */
#ifndef GPUFARM_SUPERVISOR_USAGE_H
#define GPUFARM_SUPERVISOR_USAGE_H

#include "gpufarm/tasks/files.h"
#include "gpufarm/tasks/scripts.h"
#include "gpufarm/worker/trace.h"

/* In Unix nanoseconds. Files are stamped by a clock that ticks only every few milliseconds. */
struct gf_task_span {
    int64_t tick; /* what that clock said at the start */
    int64_t start;
    int64_t end;
};

struct gf_file_use {
    const char *path;
    enum gf_use named; /* 0 unless the line or an option names it */
    bool is_script;
    bool is_declared;
    bool is_record; /* one of gpufarm's own */
    bool is_traced;
    enum gf_access access;    /* if it is traced */
    int64_t same_since_ns;    /* likewise */
    bool is_update;           /* likewise */
    struct gf_file as_opened; /* likewise: only the size and time */
    bool was_seen;            /* while the task ran */
    struct gf_file before;    /* as it was at the start, if that is known */
    int64_t max_hashed_bytes;
    uint32_t number; /* in the worker's table; 0 if it is not looked at */
};

/* Tasks that differ in one group of files often have the others in common. */
enum gf_group {
    GF_GROUP_CODE,
    GF_GROUP_NAMED,
    GF_GROUP_OPENED,
    GF_GROUP_UNREAD,
    GF_SHARED_GROUPS,
    GF_GROUP_SCRIPTS = GF_SHARED_GROUPS,
    GF_GROUP_NONE
};

/* The group that it is in if it proves to be an input. */
enum gf_group gf_usage_group(const struct gf_file_use *use);

/* Its version for the task's list: "" if it is none of the task's business. */
struct gf_version_text gf_usage_version(const struct gf_file_use *use, const struct gf_file *now,
                                        const struct gf_task_span *span);

#endif
