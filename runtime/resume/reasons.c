#include "reasons.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "gpufarm/farm/choice.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/run/history.h"
#include "gpufarm/tasks/toposort.h"
#include "verdicts.h"

/* Parents, as indices plus 1, or 0. */
struct causes {
    uint32_t running;
    uint32_t failing;
};

/* Where the journal last had a task of the task file. */
struct past_place {
    uint32_t line;
    uint32_t name; /* a hash, or 0 */
};

struct gf_reasons {
    const struct gf_plan *plan;
    const struct gf_config *config;
    const struct gf_work *work;
    struct causes *causes;   /* by index; NULL without edges */
    struct past_place *past; /* by id; NULL unless tasks have both come and gone */
    uint8_t *is_edited;      /* by index; likewise */
};

static const struct gf_run_task *status_of(const struct gf_reasons *reasons, uint32_t index)
{
    return gf_run_task(reasons->work->run, reasons->work->ids.items[index]);
}

static void note_cause(void *context, const struct gf_edge *edge)
{
    const struct gf_reasons *reasons = context;
    struct causes *child = &reasons->causes[edge->child], parent = reasons->causes[edge->parent];

    if (reasons->work->ids.items[edge->parent]) {
        enum gf_verdict verdict = gf_verdict_of(reasons->work->verdicts, edge->parent);
        const struct gf_run_task *status = status_of(reasons, edge->parent);
        bool only_repeats =
            verdict == GF_VERDICT_RUN && status->repeats_done && !status->has_failed;

        if (verdict != GF_VERDICT_ASIDE)
            parent.running =
                (gf_verdict_runs(verdict) && !only_repeats) || verdict == GF_VERDICT_OUTDATED
                    ? edge->parent + 1
                    : 0;
        parent.failing = verdict >= GF_VERDICT_STALE ? edge->parent + 1 : 0;
    }
    child->running = child->running ? child->running : parent.running;
    child->failing = child->failing || edge->any ? child->failing : parent.failing;
}

static uint32_t hash_name(const char *name)
{
    return name ? (uint32_t)gf_hash_text(name, 0) | 1 : 0;
}

static void note_place(void *context, const struct gf_record *record)
{
    const struct gf_reasons *reasons = context;
    const struct gf_task_record *task = &record->task;

    if (record->type == GF_RECORD_TASK && task->id <= gf_run_last_id(reasons->work->run))
        reasons->past[task->id] =
            (struct past_place){task->source ? 0 : task->line, hash_name(task->name)};
}

static uint64_t key_of(struct past_place place)
{
    return place.name ? (uint64_t)place.name << 32 : place.line;
}

/* A new task is an edit of one that has gone if it has its name or, without one, its line. Lines
 * have moved as far as the nearest earlier task that is still there. */
static void match_edits(struct gf_reasons *reasons, const uint32_t *indices)
{
    const struct gf_work *work = reasons->work;
    struct gf_map gone = {0};
    uint32_t shift = 0;

    for (uint32_t id = 1; id <= gf_run_last_id(work->run); id++)
        if (!indices[id] && gf_run_task(work->run, id)->listing)
            gf_map_put(&gone, key_of(reasons->past[id]), true);
    for (uint32_t index = 0; index < work->ids.count; index++) {
        const struct gf_task *task = &work->list->tasks.items[index];
        struct past_place place = {task->line - shift, hash_name(task->notes->name)};

        if (status_of(reasons, index)->listing)
            shift = task->line - reasons->past[work->ids.items[index]].line;
        else if (!task->source)
            reasons->is_edited[index] = gf_map_get(&gone, key_of(place));
    }
    gf_map_free(&gone);
}

/* The run keeps neither names nor lines, so this reads the journal again. */
static void find_edits(struct gf_reasons *reasons)
{
    const struct gf_work *work = reasons->work;
    size_t listed = 0, kept = 0;

    for (int state = 0; state < GF_TASK_STATES; state++)
        listed += gf_run_counts(work->run)[state];
    for (uint32_t index = 0; index < work->ids.count; index++)
        kept += status_of(reasons, index)->listing != 0;
    if (kept == listed || kept == work->task_count)
        return;

    GF_AUTO_FREE uint32_t *indices = gf_plan_index_ids(reasons->plan);

    reasons->past = gf_alloc(gf_run_last_id(work->run) + 1, sizeof *reasons->past);
    reasons->is_edited = gf_alloc(work->ids.count, sizeof *reasons->is_edited);
    gf_history_scan(reasons->config->run_dir, note_place, reasons, &(struct gf_error){0});
    match_edits(reasons, indices);
}

struct gf_reasons *gf_reasons_create(const struct gf_plan *plan, const struct gf_config *config)
{
    struct gf_reasons *reasons = gf_alloc(1, sizeof *reasons);
    const struct gf_task_list *list = gf_plan_work(plan)->list;

    *reasons = (struct gf_reasons){plan, config, .work = gf_plan_work(plan)};
    if (list->edges.count) {
        GF_AUTO_FREE uint32_t *order = gf_alloc(list->tasks.count, sizeof *order);

        reasons->causes = gf_alloc(list->tasks.count, sizeof *reasons->causes);
        gf_toposort(list, 0, 0, order, note_cause, reasons);
    }
    find_edits(reasons);
    return reasons;
}

void gf_reasons_destroy(struct gf_reasons *reasons)
{
    free(reasons->causes);
    free(reasons->past);
    free(reasons->is_edited);
    free(reasons);
}

void gf_add_place_of(struct gf_buffer *out, const struct gf_plan *plan, uint32_t index)
{
    const struct gf_task *task = &gf_plan_work(plan)->list->tasks.items[index];
    const char *source = gf_plan_source(plan, task->source);

    gf_add_printable(out, source, strlen(source));
    gf_buffer_add_char(out, ':');
    gf_buffer_add_int(out, task->line);
}

static void add_parent(struct gf_buffer *out, const struct gf_reasons *reasons, const char *verb,
                       uint32_t parent)
{
    const char *name = parent ? reasons->work->list->tasks.items[parent - 1].notes->name : "a task";

    gf_buffer_add_text(out, verb);
    if (name)
        gf_add_excerpt(out, name, SIZE_MAX);
    else
        gf_add_place_of(out, reasons->plan, parent - 1);
}

static const char *why_unfinished(const struct gf_reasons *reasons, uint32_t index)
{
    const struct gf_run_task *status = status_of(reasons, index);

    if (!status->key)
        return reasons->is_edited && reasons->is_edited[index] ? "edited" : "new";
    if (reasons->work->pass > gf_run_pass(reasons->work->run))
        return "--fresh";
    if (status->was_interrupted)
        return "interrupted";
    if (status->has_failed)
        return "failed";
    if (status->repeats_done)
        return "more repeats";
    return status->attempts ? "outdated" : "not started";
}

static void add_verdict(struct gf_buffer *out, const struct gf_reasons *reasons, uint32_t index)
{
    static const char *const words[GF_VERDICTS] = {
        [GF_VERDICT_REPLACED] = "another task has taken its name or files",
        [GF_VERDICT_DONE] = "done",
        [GF_VERDICT_CANCELLED] = "cancelled",
        [GF_VERDICT_EXHAUSTED] = "failed before this job was requeued",
        [GF_VERDICT_ORPHANED] = "waits for a name that has gone"};
    enum gf_verdict verdict = gf_verdict_of(reasons->work->verdicts, index);
    const char *change = gf_verdict_reason(reasons->work->verdicts, index);
    struct causes causes = reasons->causes ? reasons->causes[index] : (struct causes){0};

    if (verdict == GF_VERDICT_CHOSEN)
        gf_buffer_add_text(out, reasons->config->redo ? "chosen by --redo" : "--fresh");
    else if (verdict == GF_VERDICT_FOLLOW || (verdict == GF_VERDICT_OUTDATED && causes.running))
        add_parent(out, reasons, "follows ", causes.running);
    else if (verdict == GF_VERDICT_BLOCKED)
        add_parent(out, reasons, "needs ", causes.failing);
    else if (verdict == GF_VERDICT_OUTDATED)
        gf_buffer_add_text(out, words[GF_VERDICT_REPLACED]);
    else if (change)
        gf_add_excerpt(out, change, SIZE_MAX);
    else
        gf_buffer_add_text(out, words[verdict] ? words[verdict] : why_unfinished(reasons, index));
}

void gf_add_reason(struct gf_buffer *out, const struct gf_reasons *reasons, uint32_t index)
{
    add_verdict(out, reasons, index);
    if (reasons->config->only && gf_plan_runs(reasons->plan, index))
        gf_buffer_add_text(out, gf_choice_role(reasons->work->choice, index) == GF_ROLE_CHOSEN
                                    ? "; chosen by --only"
                                    : "; a chosen task waits for it");
}
