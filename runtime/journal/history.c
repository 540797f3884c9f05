#include "gpufarm/run/history.h"

#include <inttypes.h>
#include <stdlib.h>

#include "codec.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/layout.h"
#include "ledger.h"
#include "segment.h"

/* Ids have no gaps, so a journal's size bounds them, but for records that were cut away. */
#define SHORTEST_TASK_LINE 32
#define MOST_VANISHED_TASKS 1000000

struct gf_history {
    struct gf_ledger ledger;
    GF_ARRAY(struct gf_history_session) sessions;
    GF_ARRAY(struct gf_addition_record) additions;
    struct gf_arena strings;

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

struct gf_history *gf_history_create(void)
{
    return gf_alloc(1, sizeof(struct gf_history));
}

void gf_history_destroy(struct gf_history *history)
{
    if (!history)
        return;
    gf_ledger_free(&history->ledger);
    free(history->sessions.items);
    free(history->additions.items);
    gf_arena_free(&history->strings);
    free(history->damage_text);
    free(history);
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
    gf_ledger_begin_session(&history->ledger, &session.record);
    return true;
}

/* Returns false for a record that makes no sense. */
static bool apply(struct gf_history *history, const struct gf_record *record)
{
    switch (record->type) {
    case GF_RECORD_SESSION:
        return apply_session(history, record);
    case GF_RECORD_ADDITION:
        if (!record->addition.name || !record->addition.text || !record->addition.source ||
            record->addition.source > history->ledger.highest_credible_id)
            return false;
        GF_PUSH(history->additions, kept(history, *record).addition);
        return true;
    case GF_RECORD_FINISH:
        if (current_session(history))
            current_session(history)->finished = true;
        return true;
    default:
        return gf_ledger_apply(&history->ledger, record);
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
    uint64_t bytes = history->earlier_bytes + history->position.offset;

    history->ledger.highest_credible_id = bytes / SHORTEST_TASK_LINE + MOST_VANISHED_TASKS;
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
    gf_ledger_end_session(&history->ledger);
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
    return history->ledger.tasks.count;
}

const struct gf_history_task *gf_history_task(const struct gf_history *history, uint32_t id)
{
    return gf_ledger_task(&history->ledger, id);
}

uint32_t gf_history_find(struct gf_history *history, uint64_t key)
{
    return gf_ledger_find(&history->ledger, key);
}

void gf_history_drop_index(struct gf_history *history)
{
    free(history->ledger.ids);
    history->ledger.ids = NULL;
}

const char *gf_history_scripts(const struct gf_history *history, uint32_t scripts)
{
    return gf_strings_get(&history->ledger.scripts, scripts);
}

uint32_t gf_history_last_session(const struct gf_history *history)
{
    return history->segment;
}

uint32_t gf_history_pass(const struct gf_history *history)
{
    return history->ledger.pass;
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
