#include "gpufarm/farm/plan.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clashes.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/system.h"
#include "gpufarm/farm/choice.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/run/history.h"
#include "gpufarm/tasks/twins.h"
#include "origin.h"
#include "staleness.h"
#include "verdicts.h"
#include "writers.h"

/* The task file, or an addition. */
struct source {
    enum { ABSENT, WANTED, LISTED } state;
    uint32_t first, end; /* its entries, while it is listed */
    uint32_t first_edge, end_edge;
    uint32_t earlier; /* the previous source of the same parent, or 0 */
};

struct gf_plan {
    const struct gf_config *config;
    struct gf_work work;
    struct gf_history *history;
    struct gf_past_tasks *past; /* kept only while there are additions, which may be read again */
    const struct gf_scheduler
        *sched;    /* only while a new addition is read: done tasks need not fit */
    bool requeued; /* an earlier session was this job's */
    bool recorded;
    uint32_t last_id;
    struct gf_buffer findings;
    GF_ARRAY(struct source) sources;
    struct gf_map last_source; /* of each task that has added some, by id */
};

static bool is_known(void *run, uint64_t key)
{
    return gf_run_find(run, key) != 0;
}

void gf_plan_note(struct gf_plan *plan, const struct gf_record *record)
{
    gf_writers_note(plan->work.writers, record);
}

static void note_loaded(void *context, const struct gf_record *record)
{
    struct gf_plan *plan = context;
    const struct gf_task_record *task = &record->task;

    if (plan->past && record->type == GF_RECORD_TASK)
        gf_past_tasks_note(plan->past, task->key, task->name, task->tags, task->traits);
    gf_plan_note(plan, record);
}

struct gf_plan *gf_plan_create(const struct gf_config *config)
{
    struct gf_plan *plan = gf_alloc(1, sizeof *plan);

    plan->config = config;
    plan->work.run = gf_run_create(config->policy.per_gpu == GF_PER_GPU_AUTO);
    plan->work.writers = gf_writers_create(plan->work.run);
    plan->history = gf_history_create(plan->work.run);
    plan->past = gf_past_tasks_create(is_known, plan->work.run);
    return plan;
}

void gf_plan_destroy(struct gf_plan *plan)
{
    gf_verdicts_destroy(plan->work.verdicts);
    gf_choice_destroy(plan->work.choice);
    gf_taskfile_destroy(plan->work.file);
    gf_past_tasks_destroy(plan->past);
    gf_writers_destroy(plan->work.writers);
    gf_history_destroy(plan->history);
    gf_run_destroy(plan->work.run);
    gf_map_free(&plan->last_source);
    gf_buffer_free(&plan->findings);
    free(plan->sources.items);
    free(plan->work.ids.items);
    free(plan->work.directory);
    free(plan->work.origin);
    free(plan);
}

const struct gf_work *gf_plan_work(const struct gf_plan *plan)
{
    return &plan->work;
}

int gf_plan_load(struct gf_plan *plan)
{
    struct gf_error err;

    gf_run_observe(plan->work.run, note_loaded, plan);

    int result = gf_history_load(plan->history, plan->config->run_dir, &err);

    gf_run_observe(plan->work.run, NULL, NULL);
    if (result < 0)
        gf_say("%s", err.text);
    return result;
}

static const struct gf_addition_record *addition_of(const struct gf_plan *plan, uint32_t source)
{
    size_t count;
    const struct gf_addition_record *additions = gf_run_additions(plan->work.run, &count);

    assert(source >= 1 && source <= count);
    return &additions[source - 1];
}

const char *gf_plan_source(const struct gf_plan *plan, uint32_t source)
{
    if (source)
        return addition_of(plan, source)->name;
    return strcmp(plan->config->task_file, "-") == 0 ? "stdin" : plan->config->task_file;
}

#define EACH_SOURCE_OF(source, plan, id)                                                           \
    for (uint32_t source = gf_map_get(&(plan)->last_source, id); source;                           \
         (source) = (plan)->sources.items[source].earlier)

/* Takes note of the run's next addition. One from outside any task is always wanted. */
static void add_source(struct gf_plan *plan)
{
    uint32_t source = plan->sources.count;
    const struct gf_addition_record *addition = addition_of(plan, source);

    GF_PUSH(plan->sources,
            (struct source){addition->text && !addition->parent ? WANTED : ABSENT,
                            .earlier = gf_map_get(&plan->last_source, addition->parent)});
    if (addition->parent)
        gf_map_put(&plan->last_source, addition->parent, source);
}

static void keep_additions(struct gf_plan *plan, uint32_t id)
{
    EACH_SOURCE_OF (added, plan, id)
        if (addition_of(plan, added)->attempt == gf_run_task(plan->work.run, id)->attempts &&
            plan->sources.items[added].state == ABSENT)
            plan->sources.items[added].state = WANTED;
}

/* A task that will not run again keeps what its last attempt added. */
static void judge_entries(struct gf_plan *plan, uint32_t first, size_t first_edge)
{
    struct gf_work *work = &plan->work;

    gf_choice_extend(work->choice, first_edge);
    gf_verdicts_extend(work->verdicts, first_edge);
    for (uint32_t index = first; index < work->ids.count; index++) {
        uint32_t id = work->ids.items[index];
        enum gf_verdict verdict = gf_verdict_of(work->verdicts, index);

        work->task_count += id != 0;
        work->runs += id && gf_verdict_runs(verdict);
        if (id && !gf_verdict_runs(verdict) && verdict < GF_VERDICT_BLOCKED)
            keep_additions(plan, id);
    }
}

/* Gives ids and verdicts to the entries just read. Only if 'may_be_known' are their keys looked up.
 * A choice may name any task that the run has, so with one all are read before any is judged. */
static void judge_source(struct gf_plan *plan, uint32_t source, size_t first_edge,
                         bool may_be_known)
{
    struct gf_work *work = &plan->work;
    uint32_t first = work->ids.count, end = work->list->tasks.count;

    GF_RESERVE(work->ids, end);
    for (const struct gf_task *task = work->list->tasks.items + first; work->ids.count < end;
         task++) {
        uint32_t id = task->command && may_be_known ? gf_run_find(work->run, task->key) : 0;

        GF_PUSH(work->ids, id || !task->command ? id : ++plan->last_id);
    }
    plan->sources.items[source] = (struct source){LISTED,
                                                  first,
                                                  end,
                                                  first_edge,
                                                  work->list->edges.count,
                                                  plan->sources.items[source].earlier};
    if (plan->recorded || !gf_is_choosing(plan->config))
        judge_entries(plan, first, first_edge);
    else
        for (uint32_t index = first; index < end; index++)
            if (gf_run_task(work->run, work->ids.items[index])->listing)
                keep_additions(plan, work->ids.items[index]);
}

/* A task's own source precedes those that it adds, so one pass finds them all. */
static int restore_additions(struct gf_plan *plan, struct gf_buffer *problems)
{
    for (uint32_t source = 1; source < plan->sources.count; source++) {
        const struct gf_addition_record *addition = addition_of(plan, source);
        size_t first_edge = plan->work.list->edges.count;

        if (plan->sources.items[source].state != WANTED)
            continue;
        plan->sources.items[source].state = ABSENT;
        if (gf_taskfile_restore(plan->work.file, source, addition->name, addition->text, plan->past,
                                problems) < 0)
            return -1;
        judge_source(plan, source, first_edge, true);
    }
    return 0;
}

static int check_addition(void *context, const struct gf_task_options *options,
                          struct gf_error *err)
{
    const struct gf_plan *plan = context;

    return plan->sched ? gf_scheduler_check(plan->sched, options, err) : 0;
}

static int read_sources(struct gf_plan *plan, struct gf_buffer *problems)
{
    struct gf_taskfile_settings settings = {plan->config->defaults, plan->work.origin,
                                            check_addition, plan};
    size_t additions;

    plan->work.file = gf_taskfile_create(&settings);
    plan->work.list = gf_taskfile_list(plan->work.file);
    GF_PUSH(plan->sources, (struct source){0});
    for (gf_run_additions(plan->work.run, &additions); additions > 0; additions--)
        add_source(plan);
    if (gf_taskfile_read(plan->work.file, plan->config->task_file, plan->past, problems) < 0)
        return -1;
    if (plan->sources.count == 1) {
        gf_past_tasks_destroy(plan->past);
        plan->past = NULL;
    }
    judge_source(plan, 0, 0, true);
    if (restore_additions(plan, problems) < 0)
        return -1;
    if (gf_is_choosing(plan->config))
        judge_entries(plan, 0, 0);
    return 0;
}

int gf_plan_make(struct gf_plan *plan)
{
    struct gf_work *work = &plan->work;
    GF_AUTO_BUFFER(problems);
    uint32_t pass = gf_run_pass(work->run);

    work->directory = getcwd(NULL, 0);
    if (!work->directory) {
        gf_say("cannot tell the current directory: %s", strerror(errno));
        return -1;
    }
    work->origin = gf_find_origin(work->run, plan->config->run_dir, work->directory);
    plan->requeued = gf_was_requeued(work->run);
    work->pass = pass + (!pass || (plan->config->fresh && !plan->config->only && !plan->requeued));
    plan->last_id = gf_run_last_id(work->run);
    work->choice = gf_choice_create(plan->config, work, plan->requeued);
    plan->work.verdicts = gf_verdicts_create(plan->config, work, plan->requeued);

    int result = read_sources(plan, &problems);

    gf_write_all(STDERR_FILENO, problems.data, problems.length);
    gf_run_trim(work->run);
    return result < 0 ? -1 : gf_choice_close(work->choice);
}

bool gf_plan_runs(const struct gf_plan *plan, uint32_t index)
{
    return plan->work.ids.items[index] &&
           gf_verdict_runs(gf_verdict_of(plan->work.verdicts, index));
}

void gf_plan_explain(const struct gf_plan *plan)
{
    if (gf_history_damage(plan->history))
        gf_say("%s", gf_history_damage(plan->history));
    gf_warn_of_clashes(plan);
    gf_verdicts_explain(plan->work.verdicts);
}

uint32_t *gf_plan_index_ids(const struct gf_plan *plan)
{
    uint32_t *indices = gf_alloc(plan->last_id + 1, sizeof *indices);

    for (size_t i = 0; i < plan->sources.count; i++) {
        const struct source *source = &plan->sources.items[i];

        for (uint32_t index = source->first; source->state == LISTED && index < source->end;
             index++)
            indices[plan->work.ids.items[index]] = index + 1;
    }
    indices[0] = 0;
    return indices;
}

static void drop_missing(const struct gf_plan *plan)
{
    GF_AUTO_FREE uint32_t *indices = gf_plan_index_ids(plan);

    for (uint32_t id = 1; id <= gf_run_last_id(plan->work.run); id++)
        if (!indices[id] && gf_run_task(plan->work.run, id)->listing)
            gf_run_mark(plan->work.run, id, GF_MARK_DROPPED);
}

/* If the run has all of the list's tasks, and no more in number, then it has no others. */
bool gf_plan_is_current(const struct gf_plan *plan)
{
    size_t listed = 0;

    for (int state = 0; state < GF_TASK_STATES; state++)
        listed += gf_run_counts(plan->work.run)[state];
    return listed == plan->work.task_count && gf_verdicts_are_recorded(plan->work.verdicts);
}

void gf_plan_record(struct gf_plan *plan)
{
    if (!plan->recorded)
        drop_missing(plan);
    plan->recorded = true;
    gf_verdicts_record(plan->work.verdicts);
    gf_choice_apply(plan->work.choice);
    gf_verdicts_destroy(plan->work.verdicts);
    plan->work.verdicts = NULL;
    gf_run_trim(plan->work.run);
}

void gf_plan_review(struct gf_plan *plan, bool has_time)
{
    assert(plan->recorded);
    gf_staleness_review(&plan->work, has_time, &plan->findings);
}

const char *gf_plan_findings(const struct gf_plan *plan)
{
    return plan->findings.data;
}

/* Keys depend on the source, so a task's Nth addition has the source of its earlier Nth. */
static uint32_t next_source_of(const struct gf_plan *plan, uint32_t id)
{
    uint32_t next = plan->sources.count;

    EACH_SOURCE_OF (source, plan, id)
        if (plan->sources.items[source].state == ABSENT)
            next = source;
    return next;
}

int gf_plan_add(struct gf_plan *plan, const struct gf_scheduler *sched,
                struct gf_addition_record addition, size_t size, struct gf_buffer *problems)
{
    size_t first_edge = plan->work.list->edges.count;
    int result = -1;

    assert(plan->recorded);
    addition.source = next_source_of(plan, addition.parent);

    bool replaces = addition.source < plan->sources.count;

    plan->work.verdicts = gf_verdicts_create(plan->config, &plan->work, plan->requeued);
    plan->sched = sched;
    if (addition.parent && !gf_run_task(plan->work.run, addition.parent)->listing)
        gf_buffer_add_text(problems, "the task that asks is no longer part of the run\n");
    else
        result = gf_taskfile_add(plan->work.file, addition.source, addition.name, addition.text,
                                 size, replaces ? plan->past : NULL, problems);
    plan->sched = NULL;
    if (result == 0) {
        gf_run_apply(plan->work.run, &(struct gf_record){GF_RECORD_ADDITION, .addition = addition});
        if (!replaces)
            add_source(plan);
        judge_source(plan, addition.source, first_edge, replaces);
    }
    restore_additions(plan, problems);
    gf_plan_record(plan);
    return result;
}

static void drop_source(struct gf_plan *plan, struct source *source, gf_task_indices *dropped)
{
    for (uint32_t index = source->first; source->state == LISTED && index < source->end; index++) {
        if (!plan->work.ids.items[index])
            continue;
        gf_run_mark(plan->work.run, plan->work.ids.items[index], GF_MARK_DROPPED);
        gf_taskfile_forget_name(plan->work.file, index);
        GF_PUSH(*dropped, index);
    }
    source->state = ABSENT;
}

/* Drops what the entries in 'dropped' have added, from 'next' on and at any depth. */
static void drop_descendants(struct gf_plan *plan, size_t next, gf_task_indices *dropped)
{
    for (; next < dropped->count; next++)
        EACH_SOURCE_OF (source, plan, plan->work.ids.items[dropped->items[next]])
            drop_source(plan, &plan->sources.items[source], dropped);
}

void gf_plan_withdraw(struct gf_plan *plan, uint32_t id, gf_task_indices *dropped)
{
    size_t first = dropped->count;

    EACH_SOURCE_OF (source, plan, id)
        drop_source(plan, &plan->sources.items[source], dropped);
    drop_descendants(plan, first, dropped);
}

/* Whether it waits for a name that was missing when it was read, or has been withdrawn since. */
static bool misses_a_name(const struct gf_work *work, const struct source *source)
{
    const struct gf_task *tasks = work->list->tasks.items;

    for (uint32_t edge = source->first_edge; edge < source->end_edge; edge++) {
        uint32_t parent = work->list->edges.items[edge].parent;

        if (parent < source->first &&
            gf_taskfile_find(work->file, tasks[parent].notes->name) != parent)
            return true;
    }
    for (uint32_t index = source->first; index < source->end; index++)
        if (tasks[index].orphaned)
            return true;
    return false;
}

/* Only later sources can wait for its names, and the task's own source is never among those. */
void gf_plan_withdraw_waiters(struct gf_plan *plan, uint32_t id, gf_task_indices *dropped)
{
    for (size_t number = next_source_of(plan, id) + 1; number < plan->sources.count; number++) {
        struct source *source = &plan->sources.items[number];
        size_t first = dropped->count;

        if (source->state != LISTED || !misses_a_name(&plan->work, source))
            continue;
        drop_source(plan, source, dropped);
        drop_descendants(plan, first, dropped);
        source->state = WANTED;
    }
}
