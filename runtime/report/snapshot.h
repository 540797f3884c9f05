/* snapshot.h - what a run's journal says besides its tasks' states, which are the gf_run's. It is
 * compact enough for millions of attempts, and lasts until the program exits. */
#ifndef GPUFARM_REPORT_SNAPSHOT_H
#define GPUFARM_REPORT_SNAPSHOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/map.h"
#include "gpufarm/run/fields.h"
#include "gpufarm/run/run.h"

struct gf_error;

struct gf_snapshot_session {
    struct gf_session_record record; /* only its number and pass are certain after damage */
    struct gf_context_record context;
    struct gf_finish_record finish;
    bool finished;
    bool is_live;
    bool in_pass;        /* the current one */
    int64_t end_unix_us; /* now while it lives, and its last sign of life if it was killed */
    int64_t offset_us;   /* where it starts on the pass's clock */
    int64_t length_us;   /* on that clock */
};

/* A slot during one session. */
struct gf_snapshot_slot {
    struct gf_slot_record record;
    uint32_t session; /* indexes 'sessions' */
    bool in_pass;
    uint32_t lane; /* indexes 'lanes', if it is in the pass */
    int64_t retired_unix_us;
    const char *retired_reason; /* NULL while it is in use */
    GF_ARRAY(struct gf_sample_record) samples;
};

/* One slot through every session of the pass that had the same card in it. */
struct gf_lane {
    const struct gf_snapshot_slot *slot; /* in the latest of them */
    const char *retired_reason;          /* in any of them */
};

/* Where attempts ran. Most share theirs with many others. */
struct gf_snapshot_place {
    uint32_t session;
    const char *host;
    const char *cpus;
    int slot;
    uint32_t *held; /* indexes 'slots' */
    size_t held_count;
};

struct gf_snapshot_set {
    uint64_t digest;
    uint32_t lines; /* in 'strings' */
    uint32_t uses;  /* among attempts' inputs and packages */
};

/* Attempts refer to each other by their position from 1, with 0 for none. */
struct gf_snapshot_attempt {
    int64_t start_unix_us;
    int64_t wall_us;
    struct gf_usage usage;
    const char *log;
    uint32_t task_id;
    uint32_t number;
    uint32_t next;                    /* of the same task */
    uint32_t place;                   /* indexes 'places' */
    uint32_t texts[GF_ATTEMPT_TEXTS]; /* in 'strings' */
    uint16_t repeat;
    uint16_t edition; /* of a success: how often its task's inputs had changed before it */
    uint16_t flags;
    int16_t exit_code;
    int16_t signal;
    uint8_t outcome; /* enum gf_outcome */
    bool ended;      /* its end is in the journal */
};

struct gf_snapshot_task {
    const char *command;
    const char *name;
    const char *tags;
    uint32_t key; /* its low half, to notice when the id passes to another task */
    uint32_t dir; /* in 'strings' */
    uint32_t source;
    uint32_t line;
    uint32_t first_attempt;
    uint32_t last_attempt;
    uint32_t last_success;
    uint32_t stale_reason; /* in 'strings'; the latest that it had */
    uint32_t superseded;   /* its attempts up to this one were followed by an order to redo it */
    uint16_t variant;      /* a hash of what tells it from its twins; 0 without traits */
    bool dependent;
};

/* Equal strings are one pointer, apart from commands, names, tags and logs. */
struct gf_snapshot {
    const char *name; /* as the user gave it */
    char *dir;        /* absolute */
    const char *damage;
    bool is_live;
    bool is_lean; /* tags, the names of logs and, once it is frozen, 'state' are not kept */
    GF_ARRAY(struct gf_snapshot_session) sessions;
    GF_ARRAY(struct gf_snapshot_slot) slots;
    GF_ARRAY(struct gf_snapshot_place) places;
    GF_ARRAY(struct gf_snapshot_attempt) attempts;
    GF_ARRAY(struct gf_snapshot_set) sets;
    GF_ARRAY(struct gf_snapshot_task) tasks;        /* by id, so the first is unused */
    const struct gf_field *columns[GF_MOST_FIELDS]; /* of gf_attempt_fields, in order; then NULL */

    /* gf_snapshot_settle derives these. */
    GF_ARRAY(const struct gf_snapshot_task *) order; /* the listed tasks, in file order */
    size_t in_state[GF_TASK_STATES];
    GF_ARRAY(struct gf_lane) lanes; /* by host and slot */
    size_t hosts;
    bool has_cards;
    size_t sessions_in_pass;
    int64_t
        wall_us; /* the pass's clock runs through its sessions, without the waits between them */

    struct gf_run *state;
    struct gf_history *history;
    struct gf_strings strings;
    struct gf_arena arena;
    struct gf_map slot_numbers;
    struct gf_map place_numbers;
    struct gf_map set_numbers;
};

/* Finds the run that 'name' stands for, borrowing 'name'. Returns 0, or -1 with 'err' filled. */
int gf_snapshot_open(struct gf_snapshot *run, const char *name, bool is_lean, struct gf_error *err);

/* Reads what the journal has gained. Returns 0, or -1 with 'err' filled. */
int gf_snapshot_load(struct gf_snapshot *run, struct gf_error *err);

/* The last step of gf_snapshot_load. */
void gf_snapshot_settle(struct gf_snapshot *run);

/* Frees what only loading needs, after which the run cannot be loaded again. */
void gf_snapshot_freeze(struct gf_snapshot *run);

static inline uint32_t gf_id_of(const struct gf_snapshot *run, const struct gf_snapshot_task *task)
{
    return task - run->tasks.items;
}

/* A task that is no longer listed, or that a killed farm left running, counts as pending. */
enum gf_task_state gf_state_of(const struct gf_snapshot *run, const struct gf_snapshot_task *task);

/* NULL for position 0. */
static inline const struct gf_snapshot_attempt *gf_snapshot_attempt(const struct gf_snapshot *run,
                                                                    uint32_t position)
{
    return position ? &run->attempts.items[position - 1] : NULL;
}

#define GF_EACH_ATTEMPT(attempt, run, task)                                                        \
    for (const struct gf_snapshot_attempt *(attempt) =                                             \
             gf_snapshot_attempt(run, (task)->first_attempt);                                      \
         (attempt); (attempt) = gf_snapshot_attempt(run, (attempt)->next))

static inline const struct gf_snapshot_place *gf_place_of(const struct gf_snapshot *run,
                                                          const struct gf_snapshot_attempt *attempt)
{
    return &run->places.items[attempt->place];
}

static inline const struct gf_snapshot_session *
gf_session_of(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt)
{
    return &run->sessions.items[gf_place_of(run, attempt)->session];
}

/* A moment of a session of the pass, on the pass's clock. */
static inline int64_t gf_pass_time_us(const struct gf_snapshot_session *session, int64_t unix_us)
{
    return session->offset_us + (unix_us - session->record.start_unix_us);
}

/* "card", or "slot" where there are none. */
static inline const char *gf_slot_noun(const struct gf_snapshot *run)
{
    return run->has_cards ? "card" : "slot";
}

/* A loaded run has at least one session. */
static inline const struct gf_snapshot_session *gf_latest_session(const struct gf_snapshot *run)
{
    return &run->sessions.items[run->sessions.count - 1];
}

/* The last attempt of a task that has failed, otherwise NULL. */
static inline const struct gf_snapshot_attempt *gf_failure_of(const struct gf_snapshot *run,
                                                              const struct gf_snapshot_task *task)
{
    return gf_snapshot_attempt(run,
                               gf_state_of(run, task) == GF_TASK_FAILED ? task->last_attempt : 0);
}

/* Such as "model.py changed" for a stale task, otherwise NULL. */
static inline const char *gf_stale_reason(const struct gf_snapshot *run,
                                          const struct gf_snapshot_task *task)
{
    return gf_strings_get(&run->strings,
                          gf_state_of(run, task) == GF_TASK_STALE ? task->stale_reason : 0);
}

/* Whether it is a success that stands: of the current pass, and not redone since. */
bool gf_is_timing(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt);

/* Until when it is known to have held its slots, even if its end was never measured. */
int64_t gf_held_until_us(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt);

/* Its wall time, or its time so far while it runs. */
int64_t gf_elapsed_us(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt);

/* The model of its first card, or NULL. */
const char *gf_model_of(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt);

/* Whether it ended other than well. */
static inline bool gf_has_cause(const struct gf_snapshot_attempt *attempt)
{
    return attempt->outcome != GF_OUTCOME_DONE && attempt->outcome != GF_OUTCOME_RUNNING;
}

/* Its outcome and what its worker measured, as the journal's record has them. */
struct gf_record gf_record_of(const struct gf_snapshot *run,
                              const struct gf_snapshot_attempt *attempt);

struct gf_cause gf_cause_of(const struct gf_snapshot *run,
                            const struct gf_snapshot_attempt *attempt);

/* Replaces 'path' with the absolute path of its log and returns that, or NULL if it has none. */
const char *gf_log_of(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt,
                      struct gf_buffer *path);

/* A key for a gf_map. The number cannot be the seed: with short texts, nearby seeds collide. */
static inline uint64_t gf_key_of(const char *text, uint64_t number)
{
    return gf_hash(&number, sizeof number, gf_hash_text(text, 0));
}

/* Like strcmp, for numbers. */
#define GF_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* Like strcmp, with NULL first. */
int gf_order_texts(const char *a, const char *b);

/* One line of a list such as a task's tags, split at the first separator. */
struct gf_pair {
    char *key;
    char *value;
};

/* Takes the next line from '*lines', which may be NULL. 'pair' points into 'storage'. */
bool gf_next_pair(const char **lines, char separator, struct gf_buffer *storage,
                  struct gf_pair *pair);

#endif
