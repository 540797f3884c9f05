/* history.h - replays a run's journal into the state of its tasks, for resume and reports alike. */
#ifndef GPUFARM_HISTORY_H
#define GPUFARM_HISTORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/run/record.h"

struct gf_error;
struct gf_history;

struct gf_history_task {
    uint64_t key;
    uint32_t listing;          /* gf_history_listing of its record; 0 when dropped or lost */
    struct gf_profile profile; /* of its latest success in any pass */
    uint32_t attempts;         /* the highest attempt number so far */
    /* The rest belongs to the current pass. */
    uint32_t scripts; /* of its latest success; see gf_history_scripts */
    uint16_t repeats_done;
    uint16_t failures;
    uint8_t state;  /* enum gf_task_state, given the latest session's repeats */
    bool has_ended; /* an attempt has succeeded or failed since the pass began or it was marked redo
                     */
    bool has_failed; /* the latest of those failed */
    bool is_cancelled;
};

/* Sees each record after it was applied. 'session' is the number of its segment. */
typedef void gf_record_visitor(void *context, uint32_t session, const struct gf_record *record);

struct gf_history *gf_history_create(void);

/* Accepts NULL. */
void gf_history_destroy(struct gf_history *history);

/* Replays what the journal has gained since the last call; no journal is an empty one. A torn last
 * line is left for later, and damaged lines are skipped and counted. 'visit' may be NULL.
 * Returns 0, or -1 with 'err' filled when the journal is unreadable or of a newer format. */
int gf_history_load(struct gf_history *history, const char *run_dir, gf_record_visitor *visit,
                    void *context, struct gf_error *err);

/* Where damage was found, as a sentence for the user, or NULL. */
const char *gf_history_damage(const struct gf_history *history);

/* Ids run from 1 to this. */
uint32_t gf_history_last_id(const struct gf_history *history);

/* All zero, with an unknown profile, for an id whose records were lost. A task stays
 * GF_TASK_RUNNING when the latest session was killed: only the lock can tell. */
const struct gf_history_task *gf_history_task(const struct gf_history *history, uint32_t id);

/* The id of the task with this key, or 0. */
uint32_t gf_history_find(struct gf_history *history, uint64_t key);

/* Frees the memory behind gf_history_find, until that is next called. */
void gf_history_drop_index(struct gf_history *history);

/* The text behind gf_history_task.scripts, or NULL. Equal numbers mean equal texts. */
const char *gf_history_scripts(const struct gf_history *history, uint32_t scripts);

/* Changes whenever the record does, and is never 0. */
uint32_t gf_history_listing(const struct gf_task_record *task);

/* The number of the latest segment, even if nothing in it is readable; 0 for none. */
uint32_t gf_history_last_session(const struct gf_history *history);

/* The current pass; 0 before the first session. */
uint32_t gf_history_pass(const struct gf_history *history);

struct gf_history_session {
    struct gf_session_record record;
    bool finished; /* it has a finish record */
};

/* These return the oldest first. The arrays last until the next load. */
const struct gf_history_session *gf_history_sessions(const struct gf_history *history,
                                                     size_t *count);
const struct gf_addition_record *gf_history_additions(const struct gf_history *history,
                                                      size_t *count);

#endif
