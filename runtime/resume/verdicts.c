#include "verdicts.h"

#include <assert.h>
#include <stdlib.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/farm/choice.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/tasks/toposort.h"
#include "readers.h"
#include "replaced.h"
#include "staleness.h"

/* Of tasks that are rerun only because of each other's files, one after the other. */
#define MAX_IMPLIED_STEPS 32

/* What a task learns from the tasks that it waits for. */
enum { HAS_PARENT = 1, PARENT_RUNS = 2, PARENT_FAILS = 4 };

struct entry {
    uint8_t own : 4; /* its verdict, its parents apart */
    uint8_t parents : 3;
};

struct gf_verdicts {
    const struct gf_config *config;
    const struct gf_work *work;
    bool requeued;
    bool new_pass;
    size_t first;
    GF_ARRAY(struct entry) entries; /* from 'first' on */
    size_t counts[GF_VERDICTS];

    struct gf_staleness *staleness;
    struct gf_replaced *replaced; /* NULL until a dropped task comes back */
};

struct gf_verdicts *gf_verdicts_create(const struct gf_config *config, const struct gf_work *work,
                                       bool requeued)
{
    struct gf_verdicts *verdicts = gf_alloc(1, sizeof *verdicts);

    *verdicts = (struct gf_verdicts){.config = config,
                                     .work = work,
                                     .requeued = requeued,
                                     .new_pass = work->pass > gf_run_pass(work->run),
                                     .first = work->ids.count,
                                     .staleness = gf_staleness_create(work)};
    return verdicts;
}

void gf_verdicts_destroy(struct gf_verdicts *verdicts)
{
    if (!verdicts)
        return;
    free(verdicts->entries.items);
    gf_staleness_destroy(verdicts->staleness);
    gf_replaced_destroy(verdicts->replaced);
    free(verdicts);
}

static struct entry *entry_at(const struct gf_verdicts *verdicts, uint32_t index)
{
    assert(index - verdicts->first < verdicts->entries.count);
    return &verdicts->entries.items[index - verdicts->first];
}

static const struct gf_run_task *known(const struct gf_verdicts *verdicts, uint32_t index)
{
    return gf_run_task(verdicts->work->run, verdicts->work->ids.items[index]);
}

static bool was_replaced(struct gf_verdicts *verdicts, uint32_t index)
{
    const struct gf_task *task = &verdicts->work->list->tasks.items[index];

    if (known(verdicts, index)->listing || task->source)
        return false;
    if (!verdicts->replaced)
        verdicts->replaced = gf_replaced_create(verdicts->config->run_dir, verdicts->work);
    return gf_was_replaced(verdicts->replaced, verdicts->work->ids.items[index], task);
}

static enum gf_verdict judge(struct gf_verdicts *verdicts, uint32_t index)
{
    static const enum gf_verdict if_stale[] = {[GF_STALE_ASK] = GF_VERDICT_STALE,
                                               [GF_STALE_KEEP] = GF_VERDICT_KEEP,
                                               [GF_STALE_REDO] = GF_VERDICT_REDO};
    const struct gf_config *config = verdicts->config;
    const struct gf_task *task = &verdicts->work->list->tasks.items[index];
    const struct gf_run_task *status = known(verdicts, index);
    enum gf_verdict unfinished = task->orphaned ? GF_VERDICT_ORPHANED : GF_VERDICT_RUN;
    enum gf_role role = gf_choice_role(verdicts->work->choice, index);
    enum gf_stale stale = role == GF_ROLE_ASIDE ? GF_STALE_ASK : config->stale;
    bool done = status->repeats_done >= config->policy.repeats ||
                (role != GF_ROLE_CHOSEN &&
                 (status->state == GF_TASK_DONE || status->state == GF_TASK_STALE));

    if (verdicts->new_pass)
        return unfinished;
    if (gf_choice_redoes(verdicts->work->choice, index) && !task->orphaned)
        return status->repeats_done || status->is_cancelled ? GF_VERDICT_CHOSEN : GF_VERDICT_RUN;
    if (status->is_cancelled && !done)
        return GF_VERDICT_CANCELLED;
    if (status->repeats_done && was_replaced(verdicts, index))
        return GF_VERDICT_REPLACED;
    if (status->repeats_done && (done || stale != GF_STALE_KEEP) &&
        gf_is_stale(verdicts->staleness, index))
        return if_stale[stale];
    if (done)
        return GF_VERDICT_DONE;
    if (verdicts->requeued && status->state == GF_TASK_FAILED &&
        status->failures > task->options->retries)
        return GF_VERDICT_EXHAUSTED;
    return unfinished;
}

const char *gf_verdict_reason(const struct gf_verdicts *verdicts, uint32_t index)
{
    enum gf_verdict verdict = gf_verdict_of(verdicts, index);

    return verdict == GF_VERDICT_REDO || verdict == GF_VERDICT_KEEP || verdict == GF_VERDICT_STALE
               ? gf_staleness_reason(verdicts->staleness, index)
               : NULL;
}

static enum gf_verdict with_parents(const struct gf_verdicts *verdicts, uint32_t index)
{
    const struct entry *entry = entry_at(verdicts, index);
    bool has_results = !verdicts->new_pass && known(verdicts, index)->repeats_done;

    if (entry->parents & PARENT_RUNS && has_results && entry->own <= GF_VERDICT_STALE &&
        entry->own != GF_VERDICT_REDO && entry->own != GF_VERDICT_CHOSEN &&
        !verdicts->work->list->tasks.items[index].orphaned)
        return GF_VERDICT_FOLLOW;
    if (entry->parents & PARENT_FAILS && entry->own == GF_VERDICT_RUN)
        return GF_VERDICT_BLOCKED;
    return entry->own;
}

enum gf_verdict gf_verdict_of(const struct gf_verdicts *verdicts, uint32_t index)
{
    enum gf_verdict verdict = with_parents(verdicts, index);

    if (!gf_verdict_runs(verdict) || gf_choice_role(verdicts->work->choice, index) != GF_ROLE_ASIDE)
        return verdict;
    return verdict == GF_VERDICT_RUN ? GF_VERDICT_ASIDE : GF_VERDICT_OUTDATED;
}

/* What the dependents of an entry learn. One more repeat of a success changes nothing for them. */
static unsigned news_of(const struct gf_verdicts *verdicts, uint32_t index)
{
    const struct gf_run_task *status = known(verdicts, index);

    if (index < verdicts->first)
        return status->role != GF_ROLE_ASIDE &&
                       (status->state == GF_TASK_PENDING || status->state == GF_TASK_RUNNING)
                   ? PARENT_RUNS
                   : 0;
    if (!verdicts->work->ids.items[index])
        return entry_at(verdicts, index)->parents; /* a barrier */

    enum gf_verdict verdict = gf_verdict_of(verdicts, index);

    if (verdict == GF_VERDICT_RUN && status->repeats_done && !status->has_failed)
        return 0;
    if (verdict == GF_VERDICT_ASIDE)
        return entry_at(verdicts, index)->parents & PARENT_RUNS;
    if (verdict == GF_VERDICT_OUTDATED)
        return PARENT_RUNS;
    return gf_verdict_runs(verdict) ? PARENT_RUNS : verdict >= GF_VERDICT_STALE ? PARENT_FAILS : 0;
}

static void pass_news_on(void *context, const struct gf_edge *edge)
{
    const struct gf_verdicts *verdicts = context;

    entry_at(verdicts, edge->child)->parents |=
        (edge->is_implied ? 0 : HAS_PARENT) |
        (news_of(verdicts, edge->parent) & ~(edge->any ? PARENT_FAILS : 0));
}

static void spread_news(struct gf_verdicts *verdicts, size_t first, size_t first_edge)
{
    const struct gf_task_list *list = verdicts->work->list;

    for (size_t i = first_edge; i < list->edges.count; i++)
        if (list->edges.items[i].parent < first)
            pass_news_on(verdicts, &list->edges.items[i]);
    if (list->edges.count > first_edge) {
        GF_AUTO_FREE uint32_t *order = gf_alloc(list->tasks.count - first, sizeof *order);

        gf_toposort(list, first, first_edge, order, pass_news_on, verdicts);
    }
}

/* A task that read what another wrote follows it, as if after= said so. */
static bool order_readers(const struct gf_verdicts *verdicts)
{
    GF_AUTO_FREE gf_task_indices rerun = {0};

    for (uint32_t index = 0; !verdicts->new_pass && index < verdicts->entries.count; index++) {
        enum gf_verdict verdict = gf_verdict_of(verdicts, index);

        if (verdict != GF_VERDICT_RUN && gf_verdict_runs(verdict))
            GF_PUSH(rerun, index);
    }
    return rerun.count && gf_readers_follow(verdicts->work, &rerun);
}

void gf_verdicts_extend(struct gf_verdicts *verdicts, size_t first_edge)
{
    const struct gf_task_list *list = verdicts->work->list;
    const uint32_t *ids = verdicts->work->ids.items;
    size_t first = verdicts->first + verdicts->entries.count;

    if (!verdicts->new_pass)
        gf_staleness_extend(verdicts->staleness, first);
    for (uint32_t index = first; index < list->tasks.count; index++)
        GF_PUSH(verdicts->entries, (struct entry){.own = ids[index] ? judge(verdicts, index) : 0});
    spread_news(verdicts, first, first_edge);
    for (int step = 0; !first && step < MAX_IMPLIED_STEPS && order_readers(verdicts); step++)
        spread_news(verdicts, first, first_edge);

    /* Recording changes the run, on which the verdicts must then no longer depend. */
    for (uint32_t index = first; index < list->tasks.count; index++) {
        struct entry *entry = entry_at(verdicts, index);

        if (ids[index]) {
            *entry = (struct entry){gf_verdict_of(verdicts, index), entry->parents & HAS_PARENT};
            verdicts->counts[entry->own]++;
            if (entry->own == GF_VERDICT_STALE || entry->own == GF_VERDICT_REDO)
                gf_staleness_count(verdicts->staleness, index,
                                   entry->own == GF_VERDICT_REDO ? GF_FATE_REDONE : GF_FATE_LEFT);
        }
    }
}

/* Fills the record and returns true, if the entry needs a mark. */
static bool needs_mark(const struct gf_verdicts *verdicts, uint32_t index, struct gf_record *record)
{
    const struct gf_run_task *status = known(verdicts, index);
    enum gf_verdict verdict = entry_at(verdicts, index)->own;
    struct gf_mark_record mark = {verdicts->work->ids.items[index], .mark = GF_MARK_REDO};

    if (verdict == GF_VERDICT_RUN) {
        if (status->state == GF_TASK_PENDING && (!status->failures || verdicts->requeued))
            return false;
        mark.mark = GF_MARK_EXCUSED;
        mark.new_job = true;
    } else if (verdict == GF_VERDICT_KEEP || verdict == GF_VERDICT_STALE) {
        mark.mark = verdict == GF_VERDICT_KEEP ? GF_MARK_KEPT : GF_MARK_STALE;
    } else if (verdict == GF_VERDICT_DONE && gf_has_new_inputs(verdicts->staleness, index)) {
        mark.mark = GF_MARK_KEPT;
    } else if (verdict >= GF_VERDICT_BLOCKED) {
        mark.mark = GF_MARK_BLOCKED;
    } else if (verdict == GF_VERDICT_CHOSEN) {
        mark.revives = status->is_cancelled;
    } else if (!gf_verdict_runs(verdict) && verdict != GF_VERDICT_OUTDATED) {
        return false;
    }
    *record = (struct gf_record){GF_RECORD_MARK, .mark = mark};
    return true;
}

static bool needs_listing(const struct gf_verdicts *verdicts, uint32_t index,
                          struct gf_record *record)
{
    const struct gf_task *task = &verdicts->work->list->tasks.items[index];
    uint32_t listing = known(verdicts, index)->listing;

    record->type = GF_RECORD_TASK;
    record->task = (struct gf_task_record){.id = verdicts->work->ids.items[index],
                                           .key = task->key,
                                           .source = task->source,
                                           .line = task->line,
                                           .command = task->command,
                                           .name = task->notes->name,
                                           .dir = task->options->dir,
                                           .tags = task->notes->tags,
                                           .traits = task->notes->traits,
                                           .dependent = entry_at(verdicts, index)->parents};
    return !listing || listing != gf_task_record_hash(&record->task);
}

/* A task's mark precedes its listing, which hides that it was ever dropped. No other order matters:
 * if a kill comes in between, the next plan draws the same conclusions. */
void gf_verdicts_record(const struct gf_verdicts *verdicts)
{
    const struct gf_work *work = verdicts->work;
    struct gf_record record;

    for (uint32_t index = verdicts->first; index < work->ids.count; index++) {
        if (work->ids.items[index] && needs_mark(verdicts, index, &record)) {
            if (record.mark.mark == GF_MARK_KEPT || record.mark.mark == GF_MARK_STALE)
                gf_staleness_mark(verdicts->staleness, index, record.mark.mark);
            else
                gf_run_apply(work->run, &record);
        }
        if (work->ids.items[index] && needs_listing(verdicts, index, &record))
            gf_run_apply(work->run, &record);
    }
    gf_staleness_record(verdicts->staleness);
}

bool gf_verdicts_are_recorded(const struct gf_verdicts *verdicts)
{
    const struct gf_work *work = verdicts->work;
    struct gf_record record;

    for (uint32_t index = verdicts->first; index < work->ids.count; index++)
        if (work->ids.items[index] &&
            (needs_mark(verdicts, index, &record) || needs_listing(verdicts, index, &record)))
            return false;
    return gf_run_counts(work->run)[GF_TASK_DONE] == verdicts->counts[GF_VERDICT_DONE];
}

void gf_verdicts_explain(const struct gf_verdicts *verdicts)
{
    const size_t *counts = verdicts->counts;
    size_t done = counts[GF_VERDICT_DONE] + counts[GF_VERDICT_KEEP], count;

    gf_staleness_explain(verdicts->staleness, GF_FATE_LEFT);
    if ((count = counts[GF_VERDICT_ORPHANED]))
        gf_say("%zu added task%s blocked, waiting for a name that is no longer in the task file",
               count, count == 1 ? " is" : "s are");
    if (verdicts->config->quiet)
        return;
    if (done)
        gf_say("skipping %zu of %zu task%s, already done. --fresh runs everything again", done,
               verdicts->work->task_count, gf_plural(verdicts->work->task_count));
    if ((count = counts[GF_VERDICT_CANCELLED]))
        gf_say("skipping %zu cancelled task%s, until --redo or --fresh", count, gf_plural(count));
    if ((count = counts[GF_VERDICT_EXHAUSTED]))
        gf_say("skipping %zu task%s that failed before this job was requeued", count,
               gf_plural(count));
    gf_staleness_explain(verdicts->staleness, GF_FATE_REDONE);
    if ((count = counts[GF_VERDICT_ASIDE]))
        gf_say("leaving %zu unfinished task%s for a run without --only", count, gf_plural(count));
    if ((count = counts[GF_VERDICT_OUTDATED]))
        gf_say("%zu done task%s outdated, and left for a run without --only", count,
               count == 1 ? " is" : "s are");
    if ((count = counts[GF_VERDICT_CHOSEN]))
        gf_say("running %zu task%s again, as asked", count, gf_plural(count));
    if ((count = counts[GF_VERDICT_FOLLOW]))
        gf_say("running %zu done task%s again, since a task that %s for is to run", count,
               gf_plural(count), count == 1 ? "it waits" : "they wait");
    if ((count = counts[GF_VERDICT_REPLACED]))
        gf_say("running %zu done task%s again, since other tasks have taken %s name or files",
               count, gf_plural(count), count == 1 ? "its" : "their");
}
