#include "gpufarm/run/run.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/tasks/lists.h"
#include "task.h"

/* Numbers in 'texts'. */
struct lists {
    uint32_t scripts, inputs;
};

struct gf_run {
    GF_ARRAY(struct gf_run_task) tasks; /* by id - 1 */
    GF_ARRAY(struct gf_profile) profiles;
    bool keeps_usage;
    size_t counts[GF_TASK_STATES];
    size_t chosen_counts[GF_TASK_STATES];
    GF_ARRAY(uint32_t) transient; /* ids that this session made running, blocked or stale */
    uint32_t *index;              /* ids, hashed by key; a gf_map takes three times the memory */
    size_t index_size;

    uint32_t session;
    uint32_t pass;
    uint32_t repeats;
    bool is_partial; /* the session has --only, so done tasks may have fewer repeats */
    GF_ARRAY(struct gf_run_session) sessions;
    GF_ARRAY(struct gf_addition_record) additions;
    struct gf_strings texts;
    GF_ARRAY(struct lists) sources;
    struct gf_map source_numbers; /* by struct lists */
    struct gf_map sets;           /* from a digest to a number in 'texts' */

    gf_run_observer *observer;
    void *context;
};

static const struct gf_run_task unknown_task = {.seconds = GF_UNKNOWN};
static const struct gf_profile unknown_profile = {GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN,
                                                  GF_UNKNOWN};

struct gf_run *gf_run_create(bool keeps_usage)
{
    struct gf_run *run = gf_alloc(1, sizeof *run);

    run->keeps_usage = keeps_usage;
    run->repeats = 1;
    return run;
}

void gf_run_destroy(struct gf_run *run)
{
    if (!run)
        return;
    free(run->tasks.items);
    free(run->profiles.items);
    free(run->transient.items);
    free(run->index);
    free(run->sessions.items);
    free(run->additions.items);
    gf_strings_free(&run->texts);
    free(run->sources.items);
    gf_map_free(&run->source_numbers);
    gf_map_free(&run->sets);
    free(run);
}

void gf_run_observe(struct gf_run *run, gf_run_observer *observer, void *context)
{
    run->observer = observer;
    run->context = context;
}

/* The key's place in the index, or the empty one where it belongs. */
static uint32_t *index_entry(const struct gf_run *run, uint64_t key)
{
    size_t at = key % run->index_size;

    while (run->index[at] && run->tasks.items[run->index[at] - 1].key != key)
        at = (at + 1) % run->index_size;
    return &run->index[at];
}

uint32_t gf_run_find(struct gf_run *run, uint64_t key)
{
    if (!run->index) {
        run->index_size = run->tasks.count * 2 + 1;
        run->index = gf_alloc(run->index_size, sizeof *run->index);
        for (size_t i = 0; i < run->tasks.count; i++)
            if (run->tasks.items[i].key)
                *index_entry(run, run->tasks.items[i].key) = i + 1;
    }
    return *index_entry(run, key);
}

void gf_run_trim(struct gf_run *run)
{
    free(run->index);
    run->index = NULL;
}

/* The only write to the table, so that the counts always hold. */
static void store(struct gf_run *run, uint32_t id, const struct gf_run_task *task)
{
    while (run->tasks.count < id)
        GF_PUSH(run->tasks, unknown_task);

    struct gf_run_task *old = &run->tasks.items[id - 1];

    assert(!old->listing || run->counts[old->state] > 0);
    run->counts[old->state] -= old->listing != 0;
    run->counts[task->state] += task->listing != 0;
    run->chosen_counts[old->state] -= old->listing && old->role <= GF_ROLE_NEEDED;
    run->chosen_counts[task->state] += task->listing && task->role <= GF_ROLE_NEEDED;
    if (gf_task_is_transient(task) && !gf_task_is_transient(old))
        GF_PUSH(run->transient, id);
    if (old->key != task->key)
        gf_run_trim(run);
    *old = *task;
}

/* A later session gives an id to another task only if every record of its first owner was lost. */
static struct gf_run_task task_with_key(const struct gf_run *run, uint32_t id, uint64_t key)
{
    const struct gf_run_task *known = gf_run_task(run, id);
    struct gf_run_task task = known->key && known->key != key ? unknown_task : *known;

    task.key = key;
    return task;
}

static void reset_task(struct gf_run *run, uint32_t id, bool new_pass)
{
    struct gf_run_task task = *gf_run_task(run, id);

    gf_task_reset(&task, new_pass, run->repeats);
    store(run, id, &task);
}

static void settle_tasks(struct gf_run *run, uint32_t pass)
{
    bool new_pass = pass > run->pass;

    run->pass = GF_MAX(run->pass, pass);
    for (uint32_t id = 1; id <= run->tasks.count; id++)
        if (new_pass || !run->is_partial || gf_run_task(run, id)->state != GF_TASK_DONE)
            reset_task(run, id, new_pass);
}

static void enter_pass(struct gf_run *run, uint32_t pass)
{
    if (pass > run->pass)
        settle_tasks(run, pass);
}

void gf_run_enter_session(struct gf_run *run, uint32_t number)
{
    if (number <= run->session)
        return;
    run->session = number;
    for (size_t i = 0; i < run->transient.count; i++)
        reset_task(run, run->transient.items[i], false);
    run->transient.count = 0;
}

static struct gf_run_session *current_session(struct gf_run *run)
{
    size_t count = run->sessions.count;
    struct gf_run_session *last = count ? &run->sessions.items[count - 1] : NULL;

    return last && last->number == run->session ? last : NULL;
}

static bool apply_session(struct gf_run *run, const struct gf_session_record *record)
{
    gf_run_enter_session(run, record->number);
    if (current_session(run))
        return false;
    GF_PUSH(run->sessions,
            (struct gf_run_session){.number = run->session,
                                    .token = gf_strings_keep(&run->texts, record->token),
                                    .directory = gf_strings_keep(&run->texts, record->directory),
                                    .directory_from_run =
                                        gf_strings_keep(&run->texts, record->directory_from_run),
                                    .origin = gf_strings_keep(&run->texts, record->origin),
                                    .job_id = gf_strings_keep(&run->texts, record->job_id)});

    uint32_t repeats = GF_MAX(GF_MIN(record->repeats, UINT16_MAX), 1);
    bool is_settled = repeats == run->repeats && !run->is_partial;

    run->repeats = repeats;
    run->is_partial = record->only;
    enter_pass(run, GF_MAX(record->pass, 1));
    if (!is_settled)
        settle_tasks(run, run->pass);
    return true;
}

static bool apply_task(struct gf_run *run, const struct gf_task_record *record)
{
    if (!record->id || !record->command)
        return false;

    struct gf_run_task task = task_with_key(run, record->id, record->key);

    task.listing = gf_task_record_hash(record);
    store(run, record->id, &task);
    return true;
}

static uint32_t number_sources(struct gf_run *run, const char *scripts, const char *inputs)
{
    struct lists lists = {gf_strings_add(&run->texts, scripts),
                          gf_strings_add(&run->texts, inputs)};
    uint64_t key = (uint64_t)lists.scripts << 32 | lists.inputs;

    if (key && !gf_map_get(&run->source_numbers, key)) {
        GF_PUSH(run->sources, lists);
        gf_map_put(&run->source_numbers, key, run->sources.count);
    }
    return gf_map_get(&run->source_numbers, key);
}

static bool apply_attempt(struct gf_run *run, const struct gf_attempt *attempt)
{
    if (!attempt->task_id)
        return false;
    enter_pass(run, attempt->pass); /* in case the session's record was lost */

    struct gf_run_task task = task_with_key(run, attempt->task_id, attempt->task_key);
    uint32_t sources = 0;

    task.attempts = GF_MAX(task.attempts, attempt->number);
    if (attempt->outcome == GF_OUTCOME_DONE) {
        struct gf_profile profile = gf_attempt_profile(attempt);

        task.seconds = profile.seconds;
        sources =
            number_sources(run, attempt->texts[GF_TEXT_SCRIPTS], attempt->texts[GF_TEXT_INPUTS]);
        while (run->keeps_usage && run->profiles.count < attempt->task_id)
            GF_PUSH(run->profiles, unknown_profile);
        if (run->keeps_usage)
            run->profiles.items[attempt->task_id - 1] = profile;
    }
    if (attempt->pass >= run->pass)
        gf_task_apply_attempt(&task, attempt, sources, run->repeats);
    store(run, attempt->task_id, &task);
    return true;
}

static bool apply_mark(struct gf_run *run, const struct gf_mark_record *mark)
{
    struct gf_run_task task = *gf_run_task(run, mark->id);

    if (!mark->id)
        return false;
    gf_task_apply_mark(&task, mark, number_sources(run, mark->scripts, mark->inputs), run->repeats);
    store(run, mark->id, &task);
    return true;
}

static bool apply_addition(struct gf_run *run, const struct gf_addition_record *record)
{
    struct gf_addition_record addition = *record;

    if (!addition.source || !addition.name || !addition.text)
        return false;
    addition.name = gf_strings_keep(&run->texts, addition.name);
    addition.text = gf_strings_keep(&run->texts, addition.text);
    while (run->additions.count < addition.source)
        GF_PUSH(run->additions, (struct gf_addition_record){0});
    run->additions.items[addition.source - 1] = addition;

    /* That attempt may never get a record of its own, and its number must not be used again. */
    if (addition.parent) {
        struct gf_run_task parent = *gf_run_task(run, addition.parent);

        parent.attempts = GF_MAX(parent.attempts, addition.attempt);
        store(run, addition.parent, &parent);
    }
    return true;
}

static bool apply(struct gf_run *run, const struct gf_record *record)
{
    if (record->type == GF_RECORD_SESSION)
        return apply_session(run, &record->session);
    enter_pass(run, 1); /* in case the first session's record was lost */
    switch (record->type) {
    case GF_RECORD_TASK:
        return apply_task(run, &record->task);
    case GF_RECORD_ATTEMPT:
        return apply_attempt(run, &record->attempt);
    case GF_RECORD_MARK:
        return apply_mark(run, &record->mark);
    case GF_RECORD_ADDITION:
        return apply_addition(run, &record->addition);
    case GF_RECORD_FINISH:
        if (current_session(run)) {
            current_session(run)->finished = true;
            current_session(run)->was_complete = !record->finish.reason;
        }
        return true;
    case GF_RECORD_SET:
        if (record->set.lines)
            gf_map_put(&run->sets, gf_hash_text(record->set.lines, 0),
                       gf_strings_add(&run->texts, record->set.lines));
        return record->set.lines;
    default:
        return true;
    }
}

bool gf_run_apply(struct gf_run *run, const struct gf_record *record)
{
    if (!apply(run, record))
        return false;
    if (run->observer)
        run->observer(run->context, record);
    return true;
}

void gf_run_mark(struct gf_run *run, uint32_t id, enum gf_mark mark)
{
    assert(id > 0);
    gf_run_apply(run, &(struct gf_record){GF_RECORD_MARK, .mark = {.id = id, .mark = mark}});
}

uint32_t gf_run_session(const struct gf_run *run)
{
    return run->session;
}

uint32_t gf_run_pass(const struct gf_run *run)
{
    return run->pass;
}

uint32_t gf_run_last_id(const struct gf_run *run)
{
    return run->tasks.count;
}

const struct gf_run_task *gf_run_task(const struct gf_run *run, uint32_t id)
{
    return id && id <= run->tasks.count ? &run->tasks.items[id - 1] : &unknown_task;
}

struct gf_profile gf_run_profile(const struct gf_run *run, uint32_t id)
{
    float seconds = gf_run_task(run, id)->seconds;
    struct gf_profile profile =
        seconds >= 0 && id <= run->profiles.count ? run->profiles.items[id - 1] : unknown_profile;

    profile.seconds = seconds;
    return profile;
}

const size_t *gf_run_counts(const struct gf_run *run)
{
    return run->counts;
}

const size_t *gf_run_chosen_counts(const struct gf_run *run)
{
    return run->chosen_counts;
}

void gf_run_set_role(struct gf_run *run, uint32_t id, enum gf_role role)
{
    struct gf_run_task task = *gf_run_task(run, id);

    assert(task.listing);
    task.role = role;
    store(run, id, &task);
}

struct gf_sources gf_run_sources(const struct gf_run *run, uint32_t sources)
{
    struct lists lists = sources ? run->sources.items[sources - 1] : (struct lists){0};

    return (struct gf_sources){gf_strings_get(&run->texts, lists.scripts),
                               gf_strings_get(&run->texts, lists.inputs)};
}

uint32_t gf_run_last_sources(const struct gf_run *run)
{
    return run->sources.count;
}

const char *gf_run_set(const struct gf_run *run, uint64_t digest)
{
    return gf_strings_get(&run->texts, gf_map_get(&run->sets, digest));
}

void gf_run_add_sets(struct gf_run *run, const char *sets)
{
    for (const char *end; sets && (end = strstr(sets, "\n\n")); sets = end + 2) {
        size_t length = end + 1 - sets;

        if (gf_run_set(run, gf_hash(sets, length, 0)))
            continue;

        GF_AUTO_FREE char *lines = gf_format("%.*s", (int)length, sets);

        gf_run_apply(run, &(struct gf_record){GF_RECORD_SET, .set = {lines}});
    }
}

void gf_run_share(struct gf_run *run, const struct gf_buffer *lines, struct gf_buffer *list)
{
    uint64_t digest = gf_list_share(list, lines);

    if (digest && !gf_run_set(run, digest))
        gf_run_apply(run, &(struct gf_record){GF_RECORD_SET, .set = {lines->data}});
}

void gf_run_expand(const struct gf_run *run, const char *list, struct gf_buffer *lines)
{
    for (struct gf_list_line line; gf_list_next(&list, &line);) {
        if (!line.set)
            gf_list_add(lines, line.version, line.path);
        else if (gf_run_set(run, line.set))
            gf_buffer_add_text(lines, gf_run_set(run, line.set));
    }
}

const struct gf_run_session *gf_run_sessions(const struct gf_run *run, size_t *count)
{
    *count = run->sessions.count;
    return run->sessions.items;
}

const struct gf_addition_record *gf_run_additions(const struct gf_run *run, size_t *count)
{
    *count = run->additions.count;
    return run->additions.items;
}

uint32_t gf_task_record_hash(const struct gf_task_record *task)
{
    const uint64_t numbers[] = {task->id,
                                task->key,
                                task->source,
                                task->line,
                                task->dependent,
                                task->traits.resources,
                                task->traits.options,
                                task->traits.variables};
    const char *const texts[] = {task->command, task->name, task->dir, task->tags};
    uint64_t hash = gf_hash(numbers, sizeof numbers, 0);

    for (size_t i = 0; i < GF_COUNT(texts); i++)
        hash = texts[i] ? gf_hash_text(texts[i], hash) : hash + 1;
    return (uint32_t)hash ? (uint32_t)hash : 1;
}
