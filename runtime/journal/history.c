#include "gpufarm/history.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../rundir/layout.h"
#include "codec.h"
#include "gpufarm/error.h"
#include "gpufarm/map.h"
#include "gpufarm/text.h"
#include "segment.h"

/* Ids have no gaps, so a journal's size bounds them, but for records that were cut away. */
#define SHORTEST_TASK_LINE 32
#define MOST_VANISHED_TASKS 1000000

struct gf_history {
    GF_ARRAY(struct gf_history_task) tasks; /* by id - 1 */
    gf_numbers transient; /* ids that this session left running, blocked or stale */
    uint32_t *ids; /* hashed by key; NULL until asked for. A gf_map would take thrice the memory */
    struct gf_strings scripts;
    GF_ARRAY(struct gf_history_session) sessions;
    GF_ARRAY(struct gf_addition_record) additions;
    struct gf_arena strings;
    uint32_t pass;
    uint32_t repeats;

    uint32_t segment;
    struct gf_segment_position position;
    uint64_t earlier_bytes; /* in the segments before it */
    gf_record_visitor *visit;
    void *visit_context;

    struct damage {
        uint64_t count;
        uint32_t first_segment;
        uint64_t first_line;
    } damage;
    char *damage_text;
};

static const struct gf_history_task unknown_task = {
    .profile = {GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN},
};

struct gf_history *gf_history_create(void)
{
    struct gf_history *history = gf_alloc(1, sizeof *history);

    history->repeats = 1;
    return history;
}

void gf_history_destroy(struct gf_history *history)
{
    if (!history)
        return;
    free(history->tasks.items);
    free(history->transient.items);
    free(history->ids);
    gf_strings_free(&history->scripts);
    free(history->sessions.items);
    free(history->additions.items);
    gf_arena_free(&history->strings);
    free(history->damage_text);
    free(history);
}

/* Sets the state of a task that is neither running, blocked nor stale. */
static void settle(const struct gf_history *history, struct gf_history_task *task, bool failed)
{
    if (task->repeats_done >= history->repeats)
        task->state = GF_TASK_DONE;
    else if (task->is_cancelled)
        task->state = GF_TASK_CANCELLED;
    else
        task->state = failed ? GF_TASK_FAILED : GF_TASK_PENDING;
}

static bool is_transient(const struct gf_history_task *task)
{
    return task->state == GF_TASK_RUNNING || task->state == GF_TASK_BLOCKED ||
           task->state == GF_TASK_STALE;
}

static void set_transient(struct gf_history *history, uint32_t id, enum gf_task_state state)
{
    struct gf_history_task *task = &history->tasks.items[id - 1];

    if (!is_transient(task))
        GF_PUSH(history->transient, id);
    task->state = state;
}

static void forget_results(struct gf_history_task *task)
{
    task->scripts = 0;
    task->repeats_done = task->failures = 0;
    task->has_ended = task->has_failed = false;
}

static void enter_pass(struct gf_history *history, uint32_t pass)
{
    if (pass <= history->pass)
        return;
    history->pass = pass;
    for (size_t i = 0; i < history->tasks.count; i++) {
        struct gf_history_task *task = &history->tasks.items[i];

        forget_results(task);
        task->is_cancelled = false;
        task->state = GF_TASK_PENDING;
    }
}

static void set_repeats(struct gf_history *history, uint32_t repeats)
{
    repeats = GF_MAX(1, GF_MIN(repeats, UINT16_MAX));
    if (repeats == history->repeats)
        return;
    history->repeats = repeats;
    for (size_t i = 0; i < history->tasks.count; i++) {
        struct gf_history_task *task = &history->tasks.items[i];

        settle(history, task, task->state == GF_TASK_FAILED);
    }
}

static void forget_ids(struct gf_history *history)
{
    free(history->ids);
    history->ids = NULL;
}

/* NULL for an id that no sound journal of this size could hold. */
static struct gf_history_task *task_with_id(struct gf_history *history, uint32_t id)
{
    uint64_t bytes = history->earlier_bytes + history->position.offset;

    if (id == 0 || id > bytes / SHORTEST_TASK_LINE + MOST_VANISHED_TASKS)
        return NULL;
    while (history->tasks.count < id) {
        GF_PUSH(history->tasks, unknown_task);
        forget_ids(history);
    }
    return &history->tasks.items[id - 1];
}

/* A later session gives an id to another task only if every record of its first owner was lost. */
static struct gf_history_task *task_with_key(struct gf_history *history, uint32_t id, uint64_t key)
{
    struct gf_history_task *task = task_with_id(history, id);

    if (task && task->key != key) {
        if (task->key)
            *task = unknown_task;
        task->key = key;
        forget_ids(history);
    }
    return task;
}

static bool apply_task(struct gf_history *history, const struct gf_task_record *record)
{
    struct gf_history_task *task =
        record->command ? task_with_key(history, record->id, record->key) : NULL;

    if (task)
        task->listing = gf_history_listing(record);
    return task;
}

static void end_attempt(struct gf_history *history, struct gf_history_task *task,
                        const struct gf_attempt *attempt)
{
    bool failed = attempt->outcome == GF_OUTCOME_FAILED || attempt->outcome == GF_OUTCOME_TIMEOUT;

    task->failures = GF_MIN(attempt->failures, UINT16_MAX);
    task->is_cancelled |= attempt->outcome == GF_OUTCOME_CANCELLED;
    if (failed || attempt->outcome == GF_OUTCOME_DONE) {
        task->has_ended = true;
        task->has_failed = failed;
    }
    if (attempt->outcome == GF_OUTCOME_DONE) {
        task->repeats_done = GF_MIN(GF_MAX(task->repeats_done, attempt->repeat), UINT16_MAX);
        task->scripts = gf_strings_add(&history->scripts, attempt->scripts);
    }
    settle(history, task, failed && !attempt->will_retry);
}

static bool apply_attempt(struct gf_history *history, const struct gf_attempt *attempt)
{
    struct gf_history_task *task = task_with_key(history, attempt->task_id, attempt->task_key);

    if (!task)
        return false;
    enter_pass(history, attempt->pass); /* in case the session's own record was lost */
    task->attempts = GF_MAX(task->attempts, attempt->number);
    if (attempt->outcome == GF_OUTCOME_DONE)
        task->profile = gf_attempt_profile(attempt);
    if (attempt->pass < history->pass)
        return true;
    if (attempt->outcome == GF_OUTCOME_RUNNING)
        set_transient(history, attempt->task_id, GF_TASK_RUNNING);
    else
        end_attempt(history, task, attempt);
    return true;
}

static bool apply_mark(struct gf_history *history, const struct gf_mark_record *mark)
{
    struct gf_history_task *task = task_with_id(history, mark->id);

    if (!task)
        return false;
    switch (mark->mark) {
    case GF_MARK_DROPPED:
        task->listing = 0;
        return true;
    case GF_MARK_BLOCKED:
    case GF_MARK_STALE:
        set_transient(history, mark->id,
                      mark->mark == GF_MARK_STALE ? GF_TASK_STALE : GF_TASK_BLOCKED);
        return true;
    case GF_MARK_REDO:
        forget_results(task);
        break;
    case GF_MARK_KEPT:
        task->scripts = gf_strings_add(&history->scripts, mark->scripts);
        break;
    case GF_MARK_EXCUSED:
        task->has_failed = false;
        task->failures -= task->failures > 0;
        break;
    case GF_MARK_CANCELLED:
        task->is_cancelled = true;
        break;
    }
    if (task->state != GF_TASK_RUNNING)
        settle(history, task, task->state == GF_TASK_FAILED && task->has_failed);
    return true;
}

static struct gf_record kept(struct gf_history *history, struct gf_record record)
{
    gf_record_keep(&record, &history->strings);
    return record;
}

static struct gf_history_session *current_session(struct gf_history *history)
{
    size_t count = history->sessions.count;
    struct gf_history_session *last = count ? &history->sessions.items[count - 1] : NULL;

    return last && last->record.number == history->segment ? last : NULL;
}

static bool apply_session(struct gf_history *history, const struct gf_record *record)
{
    struct gf_history_session session = {.record = kept(history, *record).session};

    if (current_session(history))
        return false;
    session.record.number = history->segment;
    GF_PUSH(history->sessions, session);
    enter_pass(history, GF_MAX(session.record.pass, 1));
    set_repeats(history, session.record.repeats);
    return true;
}

/* Returns false for a record that makes no sense. */
static bool apply(struct gf_history *history, const struct gf_record *record)
{
    switch (record->type) {
    case GF_RECORD_SESSION:
        return apply_session(history, record);
    case GF_RECORD_TASK:
        return apply_task(history, &record->task);
    case GF_RECORD_MARK:
        return apply_mark(history, &record->mark);
    case GF_RECORD_ATTEMPT:
        return apply_attempt(history, &record->attempt);
    case GF_RECORD_ADDITION:
        if (!record->addition.source || !record->addition.text)
            return false;
        GF_PUSH(history->additions, kept(history, *record).addition);
        return true;
    case GF_RECORD_FINISH:
        if (current_session(history))
            current_session(history)->finished = true;
        return true;
    default:
        return true;
    }
}

static struct damage with_line(struct damage damage, uint32_t segment, uint64_t line)
{
    if (!damage.count++) {
        damage.first_segment = segment;
        damage.first_line = line;
    }
    return damage;
}

/* A writer may yet complete the last line, so its damage is kept apart until the next segment. */
static struct damage damage_with_tail(const struct gf_history *history)
{
    if (!history->position.damaged_tail)
        return history->damage;
    return with_line(history->damage, history->segment, history->position.line + 1);
}

static void consume(void *context, const struct gf_record *record)
{
    struct gf_history *history = context;

    if (record && record->type != GF_RECORD_SESSION)
        enter_pass(history, 1);
    if (!record || !apply(history, record))
        history->damage = with_line(history->damage, history->segment, history->position.line);
    else if (history->visit)
        history->visit(history->visit_context, history->segment, record);
}

/* The file alone shows that the previous session is over, whatever became of its first record. */
static void enter_segment(struct gf_history *history, uint32_t number)
{
    history->damage = damage_with_tail(history);
    history->earlier_bytes += history->position.offset;
    history->segment = number;
    history->position = (struct gf_segment_position){0};
    for (size_t i = 0; i < history->transient.count; i++) {
        struct gf_history_task *task = &history->tasks.items[history->transient.items[i] - 1];

        if (is_transient(task))
            settle(history, task, false);
    }
    history->transient.count = 0;
}

static void describe_damage(struct gf_history *history, const char *run_dir)
{
    struct damage damage = damage_with_tail(history);

    free(history->damage_text);
    history->damage_text = NULL;
    if (!damage.count)
        return;

    char *path = gf_series_path(run_dir, GF_SEGMENTS, damage.first_segment);

    history->damage_text = gf_format(
        "the journal is damaged in %" PRIu64 " place%s, %sat %s:%" PRIu64
        "; only the records there are lost, and tasks whose results they held count as not done",
        damage.count, gf_plural(damage.count), damage.count > 1 ? "first " : "", path,
        damage.first_line);
    free(path);
}

int gf_history_load(struct gf_history *history, const char *run_dir, gf_record_visitor *visit,
                    void *context, struct gf_error *err)
{
    gf_numbers segments = {0};
    int result = 0;

    if (gf_series_list(run_dir, GF_SEGMENTS, &segments) < 0)
        return gf_fail_errno(err, "cannot read %s/%s", run_dir, GF_SEGMENTS.folder);
    history->visit = visit;
    history->visit_context = context;
    for (size_t i = 0; i < segments.count && result == 0; i++) {
        if (segments.items[i] < history->segment)
            continue;
        if (segments.items[i] > history->segment)
            enter_segment(history, segments.items[i]);

        char *path = gf_series_path(run_dir, GF_SEGMENTS, history->segment);

        result = gf_segment_read(path, &history->position, consume, history, err);
        free(path);
    }
    describe_damage(history, run_dir);
    free(segments.items);
    return result;
}

const char *gf_history_damage(const struct gf_history *history)
{
    return history->damage_text;
}

uint32_t gf_history_last_id(const struct gf_history *history)
{
    return history->tasks.count;
}

const struct gf_history_task *gf_history_task(const struct gf_history *history, uint32_t id)
{
    return id && id <= history->tasks.count ? &history->tasks.items[id - 1] : &unknown_task;
}

/* The key's place in the table of ids, or the empty one where it belongs. */
static uint32_t *place_of(const struct gf_history *history, uint64_t key)
{
    size_t places = history->tasks.count * 2 + 1, at = key % places;

    while (history->ids[at] && history->tasks.items[history->ids[at] - 1].key != key)
        at = (at + 1) % places;
    return &history->ids[at];
}

uint32_t gf_history_find(struct gf_history *history, uint64_t key)
{
    if (!history->ids) {
        history->ids = gf_alloc(history->tasks.count * 2 + 1, sizeof *history->ids);
        for (size_t i = 0; i < history->tasks.count; i++)
            if (history->tasks.items[i].key)
                *place_of(history, history->tasks.items[i].key) = i + 1;
    }
    return *place_of(history, key);
}

const char *gf_history_scripts(const struct gf_history *history, uint32_t scripts)
{
    return gf_strings_get(&history->scripts, scripts);
}

uint64_t gf_history_listing(const struct gf_task_record *task)
{
    const uint64_t numbers[] = {task->id, task->key, task->source, task->line, task->dependent};
    const char *const texts[] = {task->command, task->name, task->dir, task->tags};
    uint64_t hash = gf_hash(numbers, sizeof numbers, 0);

    for (size_t i = 0; i < GF_COUNT(texts); i++)
        hash = texts[i] ? gf_hash_text(texts[i], hash) : hash + 1;
    return hash ? hash : 1;
}

uint32_t gf_history_last_session(const struct gf_history *history)
{
    return history->segment;
}

uint32_t gf_history_pass(const struct gf_history *history)
{
    return history->pass;
}

const struct gf_history_session *gf_history_sessions(const struct gf_history *history,
                                                     size_t *count)
{
    *count = history->sessions.count;
    return history->sessions.items;
}

const struct gf_addition_record *gf_history_additions(const struct gf_history *history,
                                                      size_t *count)
{
    *count = history->additions.count;
    return history->additions.items;
}
