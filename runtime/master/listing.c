/* Brings the journal's list of tasks into line with the task file, writing only what differs. */
#include <stdlib.h>

#include "gpufarm/run/journal.h"
#include "state.h"

#define MAX_QUEUED_BYTES ((size_t)2 << 20)

/* Where the records go. Without a journal they are only counted. */
struct pen {
    const struct plan *plan;
    struct gf_journal *journal;
    bool patient; /* nothing runs yet, so it can wait for the disk instead of filling memory */
    size_t records;
};

static void write_record(struct pen *pen, const struct gf_record *record)
{
    pen->records++;
    if (!pen->journal)
        return;
    gf_run_apply(pen->plan->run, record);
    while (pen->patient && gf_journal_queued_bytes(pen->journal) > MAX_QUEUED_BYTES &&
           gf_journal_check(pen->journal, &(struct gf_error){0}) == 0)
        gf_sleep_us(100);
}

static void write_mark(struct pen *pen, uint32_t id, enum gf_mark mark, const char *scripts)
{
    write_record(pen, &(struct gf_record){GF_RECORD_MARK, .mark = {id, mark, scripts}});
}

static void mark_all(struct pen *pen, enum verdict verdict, enum gf_mark mark)
{
    const struct plan *plan = pen->plan;

    for (uint32_t index = 0; plan->counts[verdict] && index < plan->ids.count; index++) {
        if (plan->verdicts[index] != verdict)
            continue;

        bool about_scripts = mark == GF_MARK_KEPT || mark == GF_MARK_STALE;

        write_mark(pen, plan->ids.items[index], mark,
                   about_scripts ? plan->current_scripts.items[gf_plan_known(plan, index)->scripts]
                                 : NULL);
    }
}

static void drop_missing(struct pen *pen)
{
    const struct plan *plan = pen->plan;
    bool *present = gf_alloc(plan->last_id + 1, sizeof *present);

    for (size_t index = 0; index < plan->ids.count; index++)
        present[plan->ids.items[index]] = true;
    for (uint32_t id = 1; id <= gf_run_last_id(plan->run); id++)
        if (!present[id] && gf_run_task(plan->run, id)->listing)
            write_mark(pen, id, GF_MARK_DROPPED, NULL);
    free(present);
}

static void list_tasks(struct pen *pen, size_t first_task, size_t first_edge)
{
    const struct plan *plan = pen->plan;
    const struct gf_task_list *list = plan->list;
    bool *dependent = gf_alloc(list->tasks.count - first_task, sizeof *dependent);

    for (size_t i = first_edge; i < list->edges.count; i++)
        dependent[list->edges.items[i].child - first_task] = true;
    for (uint32_t index = first_task; index < list->tasks.count; index++) {
        const struct gf_task *task = &list->tasks.items[index];

        if (!task->command)
            continue;

        const struct gf_run_task *known = plan->history ? gf_plan_known(plan, index) : NULL;
        struct gf_record record = {GF_RECORD_TASK,
                                   .task = {.id = plan->ids.items[index],
                                            .key = task->key,
                                            .source = task->source,
                                            .line = task->line,
                                            .command = task->command,
                                            .name = task->notes->name,
                                            .dir = task->options->dir,
                                            .tags = task->notes->tags,
                                            .dependent = dependent[index - first_task]}};

        if (!known || known->listing != gf_task_record_hash(&record.task))
            write_record(pen, &record);
    }
    free(dependent);
}

/* Consequences are written before their causes, so that a kill in between loses none. */
static void write_differences(struct pen *pen)
{
    mark_all(pen, VERDICT_FOLLOW, GF_MARK_REDO);
    mark_all(pen, VERDICT_REDO, GF_MARK_REDO);
    mark_all(pen, VERDICT_KEEP, GF_MARK_KEPT);
    mark_all(pen, VERDICT_STALE, GF_MARK_STALE);
    drop_missing(pen);
    list_tasks(pen, 0, 0);
    mark_all(pen, VERDICT_ORPHANED, GF_MARK_BLOCKED);
    for (uint32_t index = 0; index < pen->plan->ids.count; index++) {
        const struct gf_run_task *known = gf_plan_known(pen->plan, index);

        if (known && gf_verdict_runs(pen->plan->verdicts[index]) &&
            (known->state == GF_TASK_FAILED || (known->failures && !pen->plan->requeued)))
            write_mark(pen, pen->plan->ids.items[index], GF_MARK_RETRY, NULL);
    }
}

bool gf_listing_is_current(const struct gf_master *master)
{
    struct pen pen = {.plan = &master->plan};

    write_differences(&pen);
    return pen.records == 0;
}

void gf_listing_record(struct gf_master *master)
{
    write_differences(
        &(struct pen){.plan = &master->plan, .journal = master->journal, .patient = true});
}

/* Returns the ticket of the last record, or 0. */
uint64_t gf_listing_record_additions(struct gf_master *master, size_t first_task, size_t first_edge)
{
    struct pen pen = {.plan = &master->plan, .journal = master->journal};

    list_tasks(&pen, first_task, first_edge);
    return gf_journal_flush(master->journal);
}

uint64_t gf_master_mark(struct gf_master *master, uint32_t task, enum gf_mark mark)
{
    gf_run_mark(master->plan.run, master->plan.ids.items[task], mark);
    return gf_journal_flush(master->journal);
}
