/* record.h - the facts that a journal holds, one to a line.
 * Strings are borrowed, and NULL when unknown; numbers are GF_UNKNOWN when unknown. */
#ifndef GPUFARM_RECORD_H
#define GPUFARM_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/run/attempt.h"
#include "gpufarm/tasks/task.h"

#define GF_JOURNAL_FORMAT 1

/* One start of gpufarm; the first record of its segment. */
struct gf_session_record {
    uint32_t number; /* from 1; also the segment's */
    uint32_t pass;   /* a higher one than before forgets which tasks are done or cancelled */
    uint32_t repeats;
    int64_t start_unix_us; /* when the process began */
    const char *token;     /* GPUFARM_SESSION, which marks its processes */
    const char *task_file;
    const char *directory;          /* where it was started */
    const char *directory_from_run; /* the same, relative to the run directory */
    const char *origin;             /* what stands for 'directory' in its tasks' keys */
    const char *job_id;
    const char *command_line;
    const char *version;
    const char *mpi_version;
    const char *per_gpu; /* as given */
    const char *preload;
    const char *only; /* as given. Done tasks then stay so, whatever 'repeats' is. */
    const char *redo; /* as given */
};

/* Provenance that takes a while to gather, so it follows the first tasks. */
struct gf_context_record {
    const char *git_commit;
    int git_dirty;         /* 0, 1 or GF_UNKNOWN */
    const char *modules;   /* LOADEDMODULES */
    const char *variables; /* a fixed list of harmless ones, as "NAME=value\n" lines */
};

struct gf_slot_record {
    const char *host;
    int slot;
    const char *cpus;
    const char *numa;
    const char *cpu_model;
    const char *vendor; /* NULL, like the rest, for a CPU slot */
    const char *model;
    const char *uuid;
    const char *pci;
    const char *driver_version;
    const char *runtime_version;
    int64_t memory_bytes;
};

/* Lists a task; written again only when something here changes. */
struct gf_task_record {
    uint32_t id; /* from 1, without gaps */
    uint64_t key;
    uint32_t source; /* 0 for the task file, N for the Nth addition */
    uint32_t line;
    const char *command;
    const char *name;
    const char *dir;
    const char *tags; /* as "key=value\n" lines */
    bool dependent;   /* it waits for other tasks */
    struct gf_task_traits traits;
};

enum gf_mark {
    GF_MARK_DROPPED,   /* no longer in the task file */
    GF_MARK_REDO,      /* it was done, and must run again */
    GF_MARK_KEPT,      /* --stale keep: it counts as done with the files in this mark */
    GF_MARK_EXCUSED,   /* its failure was not its own, so it is pending again */
    GF_MARK_CANCELLED, /* until the next pass */
    GF_MARK_BLOCKED,   /* until the next session */
    GF_MARK_STALE,     /* until the next session, for 'reason' */
};

struct gf_mark_record {
    uint32_t id;
    enum gf_mark mark;
    const char *scripts;
    bool new_job; /* excused only since its failures were an earlier job's: none of them counts */
    bool revives; /* to be redone even if it was cancelled */
    const char *inputs;
    const char *outputs;
    const char *reason; /* such as "model.py changed" */
};

/* Lines that lists share. It precedes the first record that names its digest. */
struct gf_set_record {
    const char *lines;
};

/* Tasks from gpufarm-ctl add, kept byte for byte so that a resume reads them again.
 * A later record with the same source replaces it. */
struct gf_addition_record {
    uint32_t source; /* from 1 */
    const char *name;
    const char *text;
    uint32_t parent;  /* the id of the task that added them, or 0 */
    uint32_t attempt; /* of that task */
};

/* A card's readings since its previous sample. */
struct gf_sample_record {
    const char *host;
    int slot;
    int64_t unix_us;
    int64_t busy_percent;
    int64_t memory_bytes;
    int64_t power_mw;
};

/* A slot went out of use for the rest of the session. */
struct gf_retirement_record {
    const char *host;
    int slot;
    int64_t unix_us;
    const char *reason;
};

/* An orderly end. A killed session has none. */
struct gf_finish_record {
    int64_t unix_us;
    int exit_status;
    const char *reason; /* why it stopped early */
};

enum gf_record_type {
    GF_RECORD_SESSION,
    GF_RECORD_CONTEXT,
    GF_RECORD_SLOT,
    GF_RECORD_TASK,
    GF_RECORD_MARK,
    GF_RECORD_ADDITION,
    GF_RECORD_ATTEMPT, /* once at its end; before that once as running, unless it was very short */
    GF_RECORD_SAMPLE,
    GF_RECORD_RETIREMENT,
    GF_RECORD_FINISH,
    GF_RECORD_SET,
};

struct gf_record {
    enum gf_record_type type;
    union {
        struct gf_session_record session;
        struct gf_context_record context;
        struct gf_slot_record slot;
        struct gf_task_record task;
        struct gf_mark_record mark;
        struct gf_addition_record addition;
        struct gf_attempt attempt;
        struct gf_sample_record sample;
        struct gf_retirement_record retirement;
        struct gf_finish_record finish;
        struct gf_set_record set;
    };
};

#endif
