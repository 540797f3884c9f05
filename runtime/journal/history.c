#include "gpufarm/run/history.h"

#include <inttypes.h>
#include <stdlib.h>

#include "codec.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/layout.h"
#include "segment.h"

/* Ids have no gaps, so a journal's size bounds them, but for records that were cut away. */
#define SHORTEST_TASK_LINE 32
#define MOST_VANISHED_TASKS 1000000

struct gf_history {
    struct gf_run *run;
    uint32_t segment;
    struct gf_segment_position position;
    uint64_t earlier_bytes; /* in the segments before it */

    struct damage {
        uint64_t count;
        uint32_t first_segment;
        uint64_t first_line;
    } damage;
    struct gf_error description; /* of that; empty if there is none */
};

struct gf_history *gf_history_create(struct gf_run *run)
{
    struct gf_history *history = gf_alloc(1, sizeof *history);

    history->run = run;
    return history;
}

void gf_history_destroy(struct gf_history *history)
{
    free(history);
}

/* The highest id or source that a record names. An absurd one would exhaust memory. */
static uint32_t highest_number(const struct gf_record *record)
{
    switch (record->type) {
    case GF_RECORD_TASK:
        return record->task.id;
    case GF_RECORD_MARK:
        return record->mark.id;
    case GF_RECORD_ATTEMPT:
        return record->attempt.task_id;
    case GF_RECORD_ADDITION:
        return GF_MAX(record->addition.source, record->addition.parent);
    default:
        return 0;
    }
}

/* Returns false for a record that makes no sense. */
static bool apply(struct gf_history *history, const struct gf_record *record)
{
    uint64_t bytes = history->earlier_bytes + history->position.offset;

    if (record->type == GF_RECORD_SESSION) {
        struct gf_record renumbered = *record;

        renumbered.session.number = history->segment;
        return gf_run_apply(history->run, &renumbered);
    }
    return highest_number(record) <= bytes / SHORTEST_TASK_LINE + MOST_VANISHED_TASKS &&
           gf_run_apply(history->run, record);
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

    if (!record || !apply(history, record))
        history->damage = with_line(history->damage, history->segment, history->position.line);
}

/* The file alone shows that the previous session is over, whatever became of its first record. */
static void enter_segment(struct gf_history *history, uint32_t number)
{
    history->damage = damage_with_tail(history);
    history->earlier_bytes += history->position.offset;
    history->segment = number;
    history->position = (struct gf_segment_position){0};
    gf_run_enter_session(history->run, number);
}

static void describe_damage(struct gf_history *history, const char *run_dir)
{
    struct damage damage = damage_with_tail(history);

    *history->description.text = 0;
    if (!damage.count)
        return;

    GF_AUTO_FREE char *path = gf_series_path(run_dir, GF_SEGMENTS, damage.first_segment);

    gf_fail(
        &history->description,
        "the journal is damaged in %" PRIu64 " place%s, %sat %s:%" PRIu64
        "; only the records there are lost, and tasks whose results they held count as not done",
        damage.count, gf_plural(damage.count), damage.count > 1 ? "first " : "", path,
        damage.first_line);
}

int gf_history_load(struct gf_history *history, const char *run_dir, struct gf_error *err)
{
    GF_AUTO_FREE gf_numbers segments = {0};
    int result = 0;

    if (gf_series_list(run_dir, GF_SEGMENTS, &segments) < 0)
        return gf_fail_errno(err, "cannot read %s/%s", run_dir, GF_SEGMENTS.folder);
    for (size_t i = 0; i < segments.count && result == 0; i++) {
        if (segments.items[i] < history->segment)
            continue;
        if (segments.items[i] > history->segment)
            enter_segment(history, segments.items[i]);

        GF_AUTO_FREE char *path = gf_series_path(run_dir, GF_SEGMENTS, history->segment);

        result = gf_segment_read(path, &history->position, consume, history, err);
    }
    describe_damage(history, run_dir);
    return result;
}

const char *gf_history_damage(const struct gf_history *history)
{
    return *history->description.text ? history->description.text : NULL;
}

int gf_history_scan(const char *run_dir, gf_run_observer *observer, void *context,
                    struct gf_error *err)
{
    struct gf_history history = {.run = gf_run_create(false)};

    gf_run_observe(history.run, observer, context);

    int result = gf_history_load(&history, run_dir, err);

    gf_run_destroy(history.run);
    return result;
}
