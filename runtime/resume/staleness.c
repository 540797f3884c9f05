#include "staleness.h"

#include <stdlib.h>
#include <string.h>

#include "changes.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "losses.h"
#include "newcomers.h"
#include "sequels.h"

#define MAX_NAMED_REASONS 5

/* How many tasks each reason holds for. */
struct tally {
    size_t tasks;
    struct gf_strings reasons;
    GF_ARRAY(size_t) counts; /* by the reason's number - 1 */
    bool is_partial;         /* some task has more reasons than were counted */
};

struct gf_staleness {
    const struct gf_work *work;
    struct gf_changes *changes;          /* NULL if inputs are not looked at */
    GF_ARRAY(struct gf_losses *) losses; /* for each source */
    struct gf_map losers;                /* from an index with a loss to its place there, plus 1 */
    struct gf_newcomers *newcomers;
    bool after_tasks;      /* as for gf_changes_create */
    struct gf_map excused; /* the indices whose inputs only their sequels have changed */
    struct tally tallies[GF_FATES];
    struct gf_buffer reason;
};

static struct gf_staleness *create(const struct gf_work *work, bool after_tasks, bool sees_inputs)
{
    struct gf_staleness *staleness = gf_alloc(1, sizeof *staleness);

    *staleness = (struct gf_staleness){
        work, sees_inputs ? gf_changes_create(work->run, work->writers, after_tasks) : NULL,
        .newcomers = gf_newcomers_create(work->run), .after_tasks = after_tasks};
    return staleness;
}

struct gf_staleness *gf_staleness_create(const struct gf_work *work)
{
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(work->run, &count);

    return create(work, count && !sessions[count - 1].was_complete, true);
}

void gf_staleness_destroy(struct gf_staleness *staleness)
{
    for (size_t i = 0; i < staleness->losses.count; i++)
        gf_losses_destroy(staleness->losses.items[i]);
    for (int fate = 0; fate < GF_FATES; fate++) {
        gf_strings_free(&staleness->tallies[fate].reasons);
        free(staleness->tallies[fate].counts.items);
    }
    if (staleness->changes)
        gf_changes_destroy(staleness->changes);
    gf_newcomers_destroy(staleness->newcomers);
    free(staleness->losses.items);
    gf_map_free(&staleness->losers);
    gf_map_free(&staleness->excused);
    gf_buffer_free(&staleness->reason);
    free(staleness);
}

static const struct gf_run_task *status_of(const struct gf_staleness *staleness, uint32_t index)
{
    return gf_run_task(staleness->work->run, staleness->work->ids.items[index]);
}

static struct gf_changed changed_for(const struct gf_staleness *staleness, uint32_t index)
{
    if (!staleness->changes || gf_map_get(&staleness->excused, index))
        return (struct gf_changed){.is_forgiven = staleness->changes != NULL};
    return gf_changes_of(staleness->changes, status_of(staleness, index)->sources);
}

static void excuse_sequels(struct gf_staleness *staleness, uint32_t first)
{
    struct gf_sequels *sequels = NULL;

    for (uint32_t index = first; index < staleness->work->ids.count; index++) {
        struct gf_changed changed = changed_for(staleness, index);
        size_t named = GF_MIN(changed.count, GF_MAX_NAMED_CHANGES), excused = 0;

        if (named && !sequels)
            sequels = gf_sequels_create(staleness->work);
        while (excused < named &&
               gf_is_sequels_work(sequels, index,
                                  gf_change_path(staleness->changes, changed.first[excused])))
            excused++;
        if (named && excused == named)
            gf_map_put(&staleness->excused, index, true);
    }
    gf_sequels_destroy(sequels);
}

static void look(struct gf_staleness *staleness, uint32_t first, bool closing)
{
    struct gf_losses *losses = gf_losses_find(staleness->work, first, closing);

    GF_PUSH(staleness->losses, losses);
    for (uint32_t index = first; index < staleness->work->ids.count; index++) {
        if (gf_loss_of(losses, index))
            gf_map_put(&staleness->losers, index, staleness->losses.count);
        if (staleness->changes)
            gf_changes_want(staleness->changes, status_of(staleness, index)->sources);
    }
    if (staleness->changes)
        gf_changes_look(staleness->changes);
    if (staleness->after_tasks)
        excuse_sequels(staleness, first);
}

void gf_staleness_extend(struct gf_staleness *staleness, uint32_t first)
{
    look(staleness, first, false);
}

/* NULL unless the entry has a loss. */
static const struct gf_losses *losses_for(const struct gf_staleness *staleness, uint32_t index)
{
    uint32_t place = gf_map_get(&staleness->losers, index);

    return place ? staleness->losses.items[place - 1] : NULL;
}

bool gf_is_stale(struct gf_staleness *staleness, uint32_t index)
{
    return changed_for(staleness, index).count || losses_for(staleness, index);
}

bool gf_has_new_inputs(struct gf_staleness *staleness, uint32_t index)
{
    return gf_has_newcomers(staleness->newcomers, staleness->work->list->tasks.items[index].options,
                            status_of(staleness, index)->sources);
}

/* Replaces 'reason' with one of the entry's, or returns false past the last that is named. */
static bool find_reason(struct gf_staleness *staleness, uint32_t index, size_t number)
{
    static const char *const verbs[] = {" changed", " is gone", " is new"};
    struct gf_changed changed = changed_for(staleness, index);
    size_t named = GF_MIN(changed.count, GF_MAX_NAMED_CHANGES);

    gf_buffer_clear(&staleness->reason);
    if (number < named) {
        gf_buffer_add_text(&staleness->reason,
                           gf_change_path(staleness->changes, changed.first[number]));
        gf_buffer_add_text(&staleness->reason, verbs[gf_change_kind(changed.first[number])]);
    } else if (number == named && losses_for(staleness, index)) {
        gf_buffer_add_text(&staleness->reason, gf_loss_of(losses_for(staleness, index), index));
    }
    return staleness->reason.length;
}

const char *gf_staleness_reason(struct gf_staleness *staleness, uint32_t index)
{
    uint32_t count = changed_for(staleness, index).count;

    find_reason(staleness, index, 0);
    if (count > 1)
        gf_buffer_printf(&staleness->reason, ", and %u more file%s", count - 1,
                         gf_plural(count - 1));
    return gf_buffer_text(&staleness->reason);
}

void gf_staleness_count(struct gf_staleness *staleness, uint32_t index, enum gf_fate fate)
{
    struct tally *tally = &staleness->tallies[fate];

    tally->tasks++;
    tally->is_partial |= changed_for(staleness, index).count > GF_MAX_NAMED_CHANGES;
    for (size_t i = 0; find_reason(staleness, index, i); i++) {
        uint32_t number = gf_strings_add(&tally->reasons, staleness->reason.data);

        if (number > tally->counts.count)
            GF_PUSH(tally->counts, 0);
        tally->counts.items[number - 1]++;
    }
}

static void add_reasons(const struct tally *tally, struct gf_buffer *out)
{
    for (size_t i = 0; i < GF_MIN(tally->counts.count, MAX_NAMED_REASONS); i++) {
        gf_buffer_add_text(out, i ? ", " : "");
        gf_add_excerpt(out, tally->reasons.texts.items[i], SIZE_MAX);
        if (tally->counts.items[i] < tally->tasks)
            gf_buffer_printf(out, " (%zu task%s)", tally->counts.items[i],
                             gf_plural(tally->counts.items[i]));
    }
    if (tally->is_partial)
        gf_buffer_add_text(out, " and more");
    else if (tally->counts.count > MAX_NAMED_REASONS)
        gf_buffer_printf(out, " and %zu more", tally->counts.count - MAX_NAMED_REASONS);
}

/* 'when' follows the reasons, if the last is a change. */
static void describe_left(const struct gf_staleness *staleness, const char *when,
                          struct gf_buffer *out)
{
    static const char changed[] = " changed";
    const struct tally *tally = &staleness->tallies[GF_FATE_LEFT];
    const char *remedy = NULL;

    gf_buffer_printf(out, "%zu done task%s stale: ", tally->tasks,
                     tally->tasks == 1 ? " is" : "s are");
    add_reasons(tally, out);
    gf_buffer_printf(out,
                     "%s. Add --stale redo to run %s again, or --stale keep to accept the results",
                     strcmp(out->data + out->length - strlen(changed), changed) == 0 ? when : "",
                     tally->tasks == 1 ? "it" : "them");
    for (size_t i = 0; i < staleness->losses.count && !remedy; i++)
        remedy = gf_losses_remedy(staleness->losses.items[i]);
    if (remedy)
        gf_buffer_printf(out, "\n  remedy: %s", remedy);
}

void gf_staleness_explain(const struct gf_staleness *staleness, enum gf_fate fate)
{
    const struct tally *tally = &staleness->tallies[fate];
    GF_AUTO_BUFFER(text);

    if (!tally->tasks)
        return;
    if (fate == GF_FATE_LEFT) {
        describe_left(staleness, " since", &text);
    } else {
        gf_buffer_printf(&text, "running %zu done task%s again, since ", tally->tasks,
                         gf_plural(tally->tasks));
        add_reasons(tally, &text);
    }
    gf_say("%s", text.data);
}

void gf_staleness_mark(struct gf_staleness *staleness, uint32_t index, enum gf_mark mark)
{
    struct gf_mark_record record = {staleness->work->ids.items[index], .mark = mark};
    uint32_t sources = status_of(staleness, index)->sources;
    GF_AUTO_BUFFER(inputs);

    if (mark == GF_MARK_STALE) {
        record.reason = gf_staleness_reason(staleness, index);
    } else {
        struct gf_sources lists = gf_changes_accept(staleness->changes, sources);

        gf_buffer_add_text(&inputs, lists.inputs ? lists.inputs : "");
        gf_newcomers_add(staleness->newcomers, staleness->work->list->tasks.items[index].options,
                         sources, &inputs);
        record.scripts = lists.scripts;
        record.inputs = inputs.length ? inputs.data : NULL;
        if (losses_for(staleness, index))
            record.outputs = gf_losses_remainder(losses_for(staleness, index), index);
    }
    gf_run_apply(staleness->work->run, &(struct gf_record){GF_RECORD_MARK, .mark = record});
}

void gf_staleness_record(const struct gf_staleness *staleness)
{
    for (size_t i = 0; i < staleness->losses.count; i++)
        gf_losses_record(staleness->losses.items[i]);
}

static void describe_idle(const struct gf_strings *patterns, struct gf_buffer *out)
{
    for (size_t i = 0; i < GF_MIN(patterns->texts.count, MAX_NAMED_REASONS); i++) {
        gf_buffer_printf(out, "%sinputs= names ", out->length ? "\n" : "");
        gf_add_excerpt(out, patterns->texts.items[i], SIZE_MAX);
        gf_buffer_add_text(out, ", but there is no such file");
    }
}

void gf_staleness_review(const struct gf_work *work, bool has_time, struct gf_buffer *message)
{
    struct gf_staleness *staleness = create(work, true, has_time);

    look(staleness, 0, true);
    for (uint32_t index = 0; index < work->ids.count; index++) {
        const struct gf_run_task *status = status_of(staleness, index);

        if (!status->listing || !status->repeats_done || status->state == GF_TASK_STALE)
            continue;
        if (!gf_is_stale(staleness, index)) {
            if (changed_for(staleness, index).is_forgiven)
                gf_staleness_mark(staleness, index, GF_MARK_KEPT);
        } else if (status->state == GF_TASK_DONE) {
            gf_staleness_count(staleness, index, GF_FATE_LEFT);
            gf_staleness_mark(staleness, index, GF_MARK_STALE);
        }
    }
    gf_staleness_record(staleness);
    if (staleness->tallies[GF_FATE_LEFT].tasks)
        describe_left(staleness, " during this run", message);
    if (has_time)
        describe_idle(gf_changes_idle_patterns(staleness->changes), message);
    gf_staleness_destroy(staleness);
}
