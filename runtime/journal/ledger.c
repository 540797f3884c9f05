#include "ledger.h"

#include <stdlib.h>

static const struct gf_history_task unknown_task = {
    .profile = {GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN},
};

void gf_ledger_free(struct gf_ledger *ledger)
{
    free(ledger->tasks.items);
    free(ledger->transient.items);
    free(ledger->ids);
    gf_strings_free(&ledger->scripts);
}

/* Sets the state of a task that is neither running, blocked nor stale. */
static void settle(const struct gf_ledger *ledger, struct gf_history_task *task, bool failed)
{
    if (task->repeats_done >= GF_MAX(ledger->repeats, 1))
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

static void set_transient(struct gf_ledger *ledger, uint32_t id, enum gf_task_state state)
{
    struct gf_history_task *task = &ledger->tasks.items[id - 1];

    if (!is_transient(task))
        GF_PUSH(ledger->transient, id);
    task->state = state;
}

static void forget_results(struct gf_history_task *task)
{
    task->scripts = 0;
    task->repeats_done = task->failures = 0;
    task->has_ended = task->has_failed = false;
}

static void enter_pass(struct gf_ledger *ledger, uint32_t pass)
{
    if (pass <= ledger->pass)
        return;
    ledger->pass = pass;
    for (size_t i = 0; i < ledger->tasks.count; i++) {
        struct gf_history_task *task = &ledger->tasks.items[i];

        forget_results(task);
        task->is_cancelled = false;
        task->state = GF_TASK_PENDING;
    }
}

static void set_repeats(struct gf_ledger *ledger, uint32_t repeats)
{
    repeats = GF_MIN(repeats, UINT16_MAX);
    if (repeats == ledger->repeats)
        return;
    ledger->repeats = repeats;
    for (size_t i = 0; i < ledger->tasks.count; i++) {
        struct gf_history_task *task = &ledger->tasks.items[i];

        settle(ledger, task, task->state == GF_TASK_FAILED);
    }
}

static void forget_ids(struct gf_ledger *ledger)
{
    free(ledger->ids);
    ledger->ids = NULL;
}

static struct gf_history_task *task_with_id(struct gf_ledger *ledger, uint32_t id)
{
    if (id == 0 || id > ledger->highest_credible_id)
        return NULL;
    while (ledger->tasks.count < id) {
        GF_PUSH(ledger->tasks, unknown_task);
        forget_ids(ledger);
    }
    return &ledger->tasks.items[id - 1];
}

/* A later session gives an id to another task only if every record of its first owner was lost. */
static struct gf_history_task *task_with_key(struct gf_ledger *ledger, uint32_t id, uint64_t key)
{
    struct gf_history_task *task = task_with_id(ledger, id);

    if (task && task->key != key) {
        if (task->key)
            *task = unknown_task;
        task->key = key;
        forget_ids(ledger);
    }
    return task;
}

static bool apply_task(struct gf_ledger *ledger, const struct gf_task_record *record)
{
    struct gf_history_task *task =
        record->command ? task_with_key(ledger, record->id, record->key) : NULL;

    if (task)
        task->listing = gf_history_listing(record);
    return task;
}

static void end_attempt(struct gf_ledger *ledger, struct gf_history_task *task,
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
        task->scripts = gf_strings_add(&ledger->scripts, attempt->texts[GF_TEXT_SCRIPTS]);
    }
    settle(ledger, task, failed && !attempt->will_retry);
}

static bool apply_attempt(struct gf_ledger *ledger, const struct gf_attempt *attempt)
{
    struct gf_history_task *task = task_with_key(ledger, attempt->task_id, attempt->task_key);

    if (!task)
        return false;
    enter_pass(ledger, attempt->pass); /* in case the session's own record was lost */
    task->attempts = GF_MAX(task->attempts, attempt->number);
    if (attempt->outcome == GF_OUTCOME_DONE)
        task->profile = gf_attempt_profile(attempt);
    if (attempt->pass < ledger->pass)
        return true;
    if (attempt->outcome == GF_OUTCOME_RUNNING)
        set_transient(ledger, attempt->task_id, GF_TASK_RUNNING);
    else
        end_attempt(ledger, task, attempt);
    return true;
}

static bool apply_mark(struct gf_ledger *ledger, const struct gf_mark_record *mark)
{
    struct gf_history_task *task = task_with_id(ledger, mark->id);

    if (!task)
        return false;
    switch (mark->mark) {
    case GF_MARK_DROPPED:
        task->listing = 0;
        return true;
    case GF_MARK_BLOCKED:
    case GF_MARK_STALE:
        set_transient(ledger, mark->id,
                      mark->mark == GF_MARK_STALE ? GF_TASK_STALE : GF_TASK_BLOCKED);
        return true;
    case GF_MARK_REDO:
        forget_results(task);
        break;
    case GF_MARK_KEPT:
        task->scripts = gf_strings_add(&ledger->scripts, mark->scripts);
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
        settle(ledger, task, task->state == GF_TASK_FAILED && task->has_failed);
    return true;
}

bool gf_ledger_apply(struct gf_ledger *ledger, const struct gf_record *record)
{
    enter_pass(ledger, 1); /* in case the first session's own record was lost */
    switch (record->type) {
    case GF_RECORD_TASK:
        return apply_task(ledger, &record->task);
    case GF_RECORD_MARK:
        return apply_mark(ledger, &record->mark);
    case GF_RECORD_ATTEMPT:
        return apply_attempt(ledger, &record->attempt);
    default:
        return true;
    }
}

void gf_ledger_begin_session(struct gf_ledger *ledger, const struct gf_session_record *session)
{
    enter_pass(ledger, GF_MAX(session->pass, 1));
    set_repeats(ledger, session->repeats);
}

void gf_ledger_end_session(struct gf_ledger *ledger)
{
    for (size_t i = 0; i < ledger->transient.count; i++) {
        struct gf_history_task *task = &ledger->tasks.items[ledger->transient.items[i] - 1];

        if (is_transient(task))
            settle(ledger, task, false);
    }
    ledger->transient.count = 0;
}

const struct gf_history_task *gf_ledger_task(const struct gf_ledger *ledger, uint32_t id)
{
    return id && id <= ledger->tasks.count ? &ledger->tasks.items[id - 1] : &unknown_task;
}

/* The key's place in the table of ids, or the empty one where it belongs. */
static uint32_t *place_of(const struct gf_ledger *ledger, uint64_t key)
{
    size_t places = ledger->tasks.count * 2 + 1, at = key % places;

    while (ledger->ids[at] && ledger->tasks.items[ledger->ids[at] - 1].key != key)
        at = (at + 1) % places;
    return &ledger->ids[at];
}

uint32_t gf_ledger_find(struct gf_ledger *ledger, uint64_t key)
{
    if (!ledger->ids) {
        ledger->ids = gf_alloc(ledger->tasks.count * 2 + 1, sizeof *ledger->ids);
        for (size_t i = 0; i < ledger->tasks.count; i++)
            if (ledger->tasks.items[i].key)
                *place_of(ledger, ledger->tasks.items[i].key) = i + 1;
    }
    return *place_of(ledger, key);
}

uint32_t gf_history_listing(const struct gf_task_record *task)
{
    const uint64_t numbers[] = {task->id, task->key, task->source, task->line, task->dependent};
    const char *const texts[] = {task->command, task->name, task->dir, task->tags};
    uint64_t hash = gf_hash(numbers, sizeof numbers, 0);

    for (size_t i = 0; i < GF_COUNT(texts); i++)
        hash = texts[i] ? gf_hash_text(texts[i], hash) : hash + 1;
    return (uint32_t)hash ? (uint32_t)hash : 1;
}
