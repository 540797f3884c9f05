/* run.h - the state of every task in a run.
 *
 * It changes only through gf_run_apply. The master, resume and reports all call that with the same
 * records, so they cannot disagree. No I/O and no clock. */
#ifndef GPUFARM_RUN_H
#define GPUFARM_RUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/run/record.h"

struct gf_buffer;
struct gf_run;

/* What --only makes of a task, for one session. It is no state, and is not journalled. */
enum gf_role {
    GF_ROLE_CHOSEN,  /* as all are without --only */
    GF_ROLE_NEEDED,  /* a chosen task waits for its success */
    GF_ROLE_AWAITED, /* it may run, but its outcome is not the session's */
    GF_ROLE_ASIDE,   /* it does not run */
};

/* All zero for an id whose records were lost. */
struct gf_run_task {
    uint64_t key;
    uint32_t listing;  /* gf_task_record_hash of its record; 0 once it has been dropped */
    uint32_t attempts; /* the highest attempt number so far */
    /* The rest belongs to the current pass. */
    uint32_t sources; /* of its latest success, or 0; see gf_run_sources */
    uint16_t repeats_done;
    uint16_t failures; /* that count against its retries */
    uint8_t state;     /* enum gf_task_state. It stays running if the latest session was killed. */
    bool has_failed;   /* its latest attempt that came to an end by itself */
    bool is_cancelled : 1;
    bool was_interrupted : 1; /* its latest attempt, unless that is still running */
    uint8_t role;             /* enum gf_role */
    float seconds;            /* of its latest success in any pass; see gf_run_profile */
};

/* One start of gpufarm. */
struct gf_run_session {
    uint32_t number;
    const char *token; /* these are as in its record */
    const char *directory;
    const char *directory_from_run;
    const char *origin;
    const char *job_id;
    bool finished;
    bool was_complete; /* it finished, and was not stopped */
};

/* For each entry of a task list, its id in the run; 0 for a barrier. */
typedef GF_ARRAY(uint32_t) gf_task_ids;

/* Unless 'keeps_usage', a task's profile has only its time, which takes a third less memory. */
struct gf_run *gf_run_create(bool keeps_usage);

/* Accepts NULL. */
void gf_run_destroy(struct gf_run *run);

/* Sees each record after it was applied, and must not apply another. */
typedef void gf_run_observer(void *context, const struct gf_record *record);

/* Replaces the observer; NULL is none. */
void gf_run_observe(struct gf_run *run, gf_run_observer *observer, void *context);

/* Borrows 'record'. Returns false, having changed no task, for one that makes no sense. */
bool gf_run_apply(struct gf_run *run, const struct gf_record *record);

/* Applies a mark that has no texts. */
void gf_run_mark(struct gf_run *run, uint32_t id, enum gf_mark mark);

/* Does what a session's record does first, for a session whose record may have been lost: nothing
 * is running, blocked or stale any more. */
void gf_run_enter_session(struct gf_run *run, uint32_t number);

/* The latest session's number and the current pass. Both are 0 in a new run. */
uint32_t gf_run_session(const struct gf_run *run);
uint32_t gf_run_pass(const struct gf_run *run);

/* Ids run from 1 to this. */
uint32_t gf_run_last_id(const struct gf_run *run);

/* Accepts any id. The pointer lasts until a task is added. */
const struct gf_run_task *gf_run_task(const struct gf_run *run, uint32_t id);
struct gf_profile gf_run_profile(const struct gf_run *run, uint32_t id);

/* How many of the listed tasks are in each state. */
const size_t *gf_run_counts(const struct gf_run *run);

/* The same for the chosen and needed tasks. */
const size_t *gf_run_chosen_counts(const struct gf_run *run);
void gf_run_set_role(struct gf_run *run, uint32_t id, enum gf_role role);

/* The id of the task with this key, or 0. It builds an index, which gf_run_trim frees. */
uint32_t gf_run_find(struct gf_run *run, uint64_t key);
void gf_run_trim(struct gf_run *run);

/* What a result was made from: two lists, either of which may be NULL. */
struct gf_sources {
    const char *scripts;
    const char *inputs;
};

/* Numbers count from 1 without gaps, and equal numbers mean equal lists. */
struct gf_sources gf_run_sources(const struct gf_run *run, uint32_t sources);
uint32_t gf_run_last_sources(const struct gf_run *run);

/* The lines of a set, or NULL if its record was lost. They last as long as the run. */
const char *gf_run_set(const struct gf_run *run, uint64_t digest);

/* Applies a record for each new one among 'sets', in which each is followed by an empty line. */
void gf_run_add_sets(struct gf_run *run, const char *sets);

/* As gf_list_share, and applies the record of a set that is new. */
void gf_run_share(struct gf_run *run, const struct gf_buffer *lines, struct gf_buffer *list);

/* Appends a list, which may be NULL, with the lines of its sets in place of their digests. */
void gf_run_expand(const struct gf_run *run, const char *list, struct gf_buffer *lines);

/* The sessions whose records were read, oldest first. The array lasts until the next record. */
const struct gf_run_session *gf_run_sessions(const struct gf_run *run, size_t *count);

/* The latest record of each addition, from source 1 on; 'text' is NULL if that was lost. The array
 * lasts until the next record. */
const struct gf_addition_record *gf_run_additions(const struct gf_run *run, size_t *count);

/* Changes whenever the record does, and is never 0. */
uint32_t gf_task_record_hash(const struct gf_task_record *task);

#endif
