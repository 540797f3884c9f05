/* load.c - builds a run from its journal's records, any of which may have been lost. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/set.h"
#include "gpufarm/run/history.h"
#include "gpufarm/run/lock.h"
#include "gpufarm/run/rundir.h"
#include "sources.h"

/* Thousands of years: later than any real time, and far from overflowing a sum. */
#define LATEST_US (INT64_C(1) << 57)

static const char *copied(struct gf_snapshot *run, const char *text)
{
    return text ? gf_arena_copy(&run->arena, text, strlen(text)) : NULL;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static struct gf_snapshot_session *open_session(struct gf_snapshot *run)
{
    return &run->sessions.items[run->sessions.count - 1];
}

/* Extends the session to include a time, and returns that; or its end, for an absurd time. */
static int64_t note_time(struct gf_snapshot *run, int64_t unix_us)
{
    struct gf_snapshot_session *session = open_session(run);

    if (unix_us <= 0 || unix_us > LATEST_US)
        return session->end_unix_us;
    if (!session->record.start_unix_us || unix_us < session->record.start_unix_us)
        session->record.start_unix_us = unix_us;
    session->end_unix_us = GF_MAX(session->end_unix_us, unix_us);
    return unix_us;
}

static void add_session(struct gf_snapshot *run)
{
    GF_PUSH(run->sessions, (struct gf_snapshot_session){.record.number = gf_run_session(run->state),
                                                        .context.git_dirty = GF_UNKNOWN});
}

static void take_session(struct gf_snapshot *run, struct gf_record record)
{
    struct gf_session_record *kept = &open_session(run)->record;
    int64_t start_unix_us = record.session.start_unix_us;

    /* What only a resume needs stays out of 'strings', all of which go into a page. */
    record.session.token = record.session.origin = record.session.directory_from_run = NULL;
    record.session.number = kept->number;
    record.session.start_unix_us = kept->start_unix_us;
    gf_record_keep(&record, &run->strings);
    *kept = record.session;
    note_time(run, start_unix_us);
}

/* A slot of the latest session, created when a record first mentions it. */
static struct gf_snapshot_slot *slot_at(struct gf_snapshot *run, const char *host, int number)
{
    uint32_t session = run->sessions.count - 1;
    uint64_t key = gf_key_of(or_empty(host), (uint64_t)session << 32 | (uint32_t)number);

    if (!gf_map_get(&run->slot_numbers, key)) {
        struct gf_slot_record record = {.host = gf_strings_keep(&run->strings, or_empty(host)),
                                        .slot = number,
                                        .memory_bytes = GF_UNKNOWN};

        GF_PUSH(run->slots, (struct gf_snapshot_slot){.record = record, .session = session});
        gf_map_put(&run->slot_numbers, key, run->slots.count);
    }
    return &run->slots.items[gf_map_get(&run->slot_numbers, key) - 1];
}

static void add_place(struct gf_snapshot *run, const struct gf_attempt *attempt)
{
    struct gf_snapshot_place place = {.session = run->sessions.count - 1, .slot = attempt->slot};
    struct gf_set held;

    place.host = gf_strings_keep(&run->strings, or_empty(attempt->host));
    place.cpus = gf_strings_keep(&run->strings, attempt->cpus);
    if (gf_set_parse(or_empty(attempt->slots), &held)) {
        place.held = gf_arena_alloc(&run->arena, gf_set_count(&held) * sizeof *place.held);
        GF_EACH (number, &held) {
            const struct gf_snapshot_slot *slot = slot_at(run, place.host, number);

            place.held[place.held_count++] = slot - run->slots.items;
        }
    }
    GF_PUSH(run->places, place);
}

static uint32_t place_for(struct gf_snapshot *run, const struct gf_attempt *attempt)
{
    uint64_t key = gf_key_of(or_empty(attempt->host),
                             (uint64_t)run->sessions.count << 32 | (uint32_t)attempt->slot);

    key = gf_hash_text(or_empty(attempt->slots), key);
    key = gf_hash_text(or_empty(attempt->cpus), key);
    if (!gf_map_get(&run->place_numbers, key)) {
        add_place(run, attempt);
        gf_map_put(&run->place_numbers, key, run->places.count);
    }
    return gf_map_get(&run->place_numbers, key) - 1;
}

/* The id is known to be valid. If records were lost, it may have passed to another task. */
static struct gf_snapshot_task *task_at(struct gf_snapshot *run, uint32_t id)
{
    uint32_t key = gf_run_task(run->state, id)->key;

    while (run->tasks.count <= id)
        GF_PUSH(run->tasks, (struct gf_snapshot_task){0});
    if (run->tasks.items[id].key != key)
        run->tasks.items[id] = (struct gf_snapshot_task){.key = key};
    return &run->tasks.items[id];
}

static void take_task(struct gf_snapshot *run, const struct gf_task_record *record)
{
    struct gf_snapshot_task *task = task_at(run, record->id);
    const struct gf_task_traits *traits = &record->traits;
    uint64_t seed = (uint64_t)traits->resources << 32 | traits->variables;

    /* A line inserted at the top lists every later task again. */
    if (!task->command || strcmp(task->command, record->command) != 0)
        task->command = copied(run, record->command);
    task->name = copied(run, record->name);
    task->tags = run->is_lean ? NULL : copied(run, record->tags);
    task->dir = gf_strings_add(&run->strings, record->dir);
    task->source = record->source;
    task->line = record->line;
    task->dependent = record->dependent;
    task->variant = 0;
    if (traits->resources || traits->options || traits->variables)
        task->variant = gf_hash_text(or_empty(record->tags), seed) % UINT16_MAX + 1;
}

/* The entry that the attempt's 'running' record made, or a new one. A task's attempts never
 * overlap. */
static struct gf_snapshot_attempt *
attempt_for(struct gf_snapshot *run, struct gf_snapshot_task *task, const struct gf_attempt *record)
{
    const struct gf_snapshot_attempt *last = gf_snapshot_attempt(run, task->last_attempt);

    if (!last || last->number != record->number || gf_session_of(run, last) != open_session(run)) {
        GF_PUSH(run->attempts,
                (struct gf_snapshot_attempt){.task_id = record->task_id, .number = record->number});
        if (task->last_attempt)
            run->attempts.items[task->last_attempt - 1].next = run->attempts.count;
        else
            task->first_attempt = run->attempts.count;
        task->last_attempt = run->attempts.count;
    }
    return &run->attempts.items[task->last_attempt - 1];
}

/* A file that only one of two repeats read, such as a cache, does not set them apart. */
static void take_success(struct gf_snapshot *run, struct gf_snapshot_task *task,
                         struct gf_snapshot_attempt *attempt, const struct gf_attempt *record)
{
    const struct gf_snapshot_attempt *last = gf_snapshot_attempt(run, task->last_success);

    if (last)
        attempt->edition = last->edition + (gf_lists_conflict(run, last->texts[GF_TEXT_INPUTS],
                                                              attempt->texts[GF_TEXT_INPUTS]) ||
                                            gf_lists_conflict(run, last->texts[GF_TEXT_PACKAGES],
                                                              attempt->texts[GF_TEXT_PACKAGES]));
    task->last_success = task->last_attempt;
    gf_count_set_uses(run, record->texts[GF_TEXT_INPUTS]);
    gf_count_set_uses(run, record->texts[GF_TEXT_PACKAGES]);
}

static void take_attempt(struct gf_snapshot *run, const struct gf_attempt *record)
{
    struct gf_snapshot_task *task = task_at(run, record->task_id);
    struct gf_snapshot_attempt *attempt = attempt_for(run, task, record);
    bool ended = record->outcome != GF_OUTCOME_RUNNING;

    if (attempt->ended && !ended)
        return;
    attempt->ended = ended;
    attempt->outcome = record->outcome;
    attempt->repeat = record->repeat;
    attempt->place = place_for(run, record);
    attempt->log = run->is_lean ? NULL : copied(run, record->log);
    attempt->start_unix_us = note_time(run, record->start_unix_us);
    attempt->wall_us = ended ? record->wall_us : GF_UNKNOWN;
    attempt->exit_code = ended ? record->exit_code : GF_UNKNOWN;
    attempt->signal = ended ? record->signal : GF_UNKNOWN;
    attempt->usage = ended ? record->usage : GF_USAGE_UNKNOWN;
    attempt->flags = record->flags;
    for (int i = 0; i < GF_ATTEMPT_TEXTS; i++)
        attempt->texts[i] = gf_strings_add(&run->strings, record->texts[i]);
    note_time(run, attempt->start_unix_us + GF_MAX(attempt->wall_us, 0));
    if (record->outcome == GF_OUTCOME_DONE)
        take_success(run, task, attempt, record);
}

/* For the records that are kept whole. */
static void keep_record(struct gf_snapshot *run, struct gf_record record)
{
    struct gf_snapshot_session *session = open_session(run);
    struct gf_snapshot_slot *slot;

    gf_record_keep(&record, &run->strings);
    if (record.type == GF_RECORD_CONTEXT) {
        session->context = record.context;
    } else if (record.type == GF_RECORD_SLOT) {
        slot = slot_at(run, record.slot.host, record.slot.slot);
        record.slot.host = slot->record.host; /* never NULL */
        slot->record = record.slot;
    } else if (record.type == GF_RECORD_SAMPLE) {
        slot = slot_at(run, record.sample.host, record.sample.slot);
        record.sample.unix_us = note_time(run, record.sample.unix_us);
        GF_PUSH(slot->samples, record.sample);
    } else if (record.type == GF_RECORD_FINISH) {
        session->finished = true;
        session->finish = record.finish;
        note_time(run, record.finish.unix_us);
    }
}

static void take_mark(struct gf_snapshot *run, const struct gf_mark_record *record)
{
    struct gf_snapshot_task *task = task_at(run, record->id);

    if (record->mark == GF_MARK_REDO)
        task->superseded = task->last_attempt;
    if (record->mark == GF_MARK_STALE)
        task->stale_reason = gf_strings_add(&run->strings, record->reason);
}

static void take_retirement(struct gf_snapshot *run, const struct gf_retirement_record *record)
{
    struct gf_snapshot_slot *slot = slot_at(run, record->host, record->slot);

    if (!slot->retired_reason) {
        slot->retired_unix_us = note_time(run, record->unix_us);
        slot->retired_reason = gf_strings_keep(&run->strings, or_empty(record->reason));
    }
}

static void take_record(void *context, const struct gf_record *record)
{
    struct gf_snapshot *run = context;

    if (!run->sessions.count || open_session(run)->record.number != gf_run_session(run->state))
        add_session(run);
    if (record->type == GF_RECORD_ATTEMPT)
        take_attempt(run, &record->attempt);
    else if (record->type == GF_RECORD_TASK)
        take_task(run, &record->task);
    else if (record->type == GF_RECORD_SESSION)
        take_session(run, *record);
    else if (record->type == GF_RECORD_RETIREMENT)
        take_retirement(run, &record->retirement);
    else if (record->type == GF_RECORD_MARK)
        take_mark(run, &record->mark);
    else if (record->type == GF_RECORD_SET)
        gf_take_set(run, record->set.lines);
    else if (record->type != GF_RECORD_ADDITION)
        keep_record(run, *record);
    open_session(run)->record.pass = gf_run_pass(run->state);
}

int gf_snapshot_load(struct gf_snapshot *run, struct gf_error *err)
{
    /* Asked on both sides, since a farm may end or start while its journal is read. */
    bool was_locked = gf_lock_is_live(run->dir);

    if (gf_history_load(run->history, run->dir, err) < 0)
        return -1;
    run->damage = gf_strings_keep(&run->strings, gf_history_damage(run->history));
    if (!run->sessions.count) /* killed before its first record, or about to write it */
        add_session(run);

    /* A session with no end in the journal is running if the run is locked, and else was killed. */
    run->is_live = (was_locked || gf_lock_is_live(run->dir)) && !open_session(run)->finished &&
                   open_session(run)->record.number == gf_run_session(run->state);
    if (run->is_live)
        note_time(run, gf_unix_us());
    gf_snapshot_settle(run);
    return 0;
}

int gf_snapshot_open(struct gf_snapshot *run, const char *name, bool is_lean, struct gf_error *err)
{
    GF_AUTO_FREE char *found = gf_run_dir_find(name, err);

    *run = (struct gf_snapshot){.name = name, .is_lean = is_lean};
    for (const struct gf_field *field = gf_attempt_fields; field->name; field++) {
        if (field->column.place) {
            assert(!run->columns[field->column.place - 1]);
            run->columns[field->column.place - 1] = field;
        }
    }
    if (!found)
        return -1;
    run->dir = realpath(found, NULL);
    if (!run->dir)
        return gf_fail_errno(err, "cannot open %s", found);
    run->state = gf_run_create(false);
    run->history = gf_history_create(run->state);
    gf_run_observe(run->state, take_record, run);
    return gf_snapshot_load(run, err);
}

void gf_snapshot_freeze(struct gf_snapshot *run)
{
    gf_history_destroy(run->history);
    run->history = NULL;
    if (run->is_lean) {
        gf_run_destroy(run->state);
        run->state = NULL;
    }
}
