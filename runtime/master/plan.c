#include "plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/tasks/scripts.h"
#include "gpufarm/tasks/toposort.h"

/* Retries are counted by the job, so that a requeued job goes on where it was. */
static void note_this_job(void *context, uint32_t session, const struct gf_record *record)
{
    struct plan *plan = context;

    (void)session;
    if (record->type == GF_RECORD_SESSION) {
        const char *job = record->session.job_id;

        plan->in_this_job = job && strcmp(job, gf_batch_job_id()) == 0;
        plan->requeued |= plan->in_this_job;
    } else if (plan->in_this_job && record->type == GF_RECORD_ATTEMPT &&
               record->attempt.outcome != GF_OUTCOME_RUNNING && record->attempt.failures) {
        gf_map_put(&plan->job_failures, record->attempt.task_id, record->attempt.failures + 1);
    } else if (plan->in_this_job && record->type == GF_RECORD_MARK &&
               record->mark.mark == GF_MARK_EXCUSED) {
        uint32_t count = gf_map_get(&plan->job_failures, record->mark.id);

        gf_map_put(&plan->job_failures, record->mark.id, GF_MAX(count, 2) - 1);
    }
}

int gf_plan_load_history(struct plan *plan)
{
    bool restarted = gf_batch_job_id() && gf_batch_restarts() > 0;
    struct gf_error err;

    if (!plan->history)
        plan->history = gf_history_create();
    if (gf_history_load(plan->history, plan->config->run_dir, restarted ? note_this_job : NULL,
                        plan, &err) == 0)
        return 0;
    gf_say("%s", err.text);
    return -1;
}

char *gf_plan_directory_from_run(const struct plan *plan)
{
    char *run_dir = realpath(plan->config->run_dir, NULL);
    char *from = gf_format("%s/", run_dir ? run_dir : ""), *to = gf_format("%s/", plan->directory);
    struct gf_buffer path = {0};
    size_t common = 0;

    for (size_t i = 0; from[i] && from[i] == to[i]; i++)
        if (from[i] == '/')
            common = i + 1;
    for (const char *at = from + common; *at; at++)
        if (*at == '/')
            gf_buffer_add_text(&path, "../");
    gf_buffer_add_text(&path, to + common);
    free(run_dir);
    free(from);
    free(to);
    return path.data;
}

/* A project that has been moved, run directory and all, still has the same tasks. */
static char *find_origin(const struct plan *plan)
{
    size_t count;
    const struct gf_history_session *sessions = gf_history_sessions(plan->history, &count);
    char *from_run = count ? gf_plan_directory_from_run(plan) : NULL;
    const char *origin = NULL;

    while (count-- > 0 && !origin) {
        const struct gf_session_record *session = &sessions[count].record;

        if (gf_same_text(session->directory, plan->directory) ||
            gf_same_text(session->directory_from_run, from_run))
            origin = session->origin;
    }
    free(from_run);
    return gf_strdup(origin ? origin : plan->directory);
}

static int read_tasks(struct plan *plan, gf_task_check *check, void *check_context)
{
    struct gf_taskfile_settings settings = {plan->config->defaults, plan->origin, check,
                                            check_context};
    struct gf_buffer problems = {0};
    size_t count;
    const struct gf_addition_record *additions = gf_history_additions(plan->history, &count);

    plan->file = gf_taskfile_create(&settings);
    plan->list = gf_taskfile_list(plan->file);
    GF_PUSH(
        plan->sources,
        gf_strdup(strcmp(plan->config->task_file, "-") == 0 ? "stdin" : plan->config->task_file));

    int result = gf_taskfile_read(plan->file, plan->config->task_file, &problems);

    for (size_t i = 0; i < count && result == 0; i++) {
        const struct gf_addition_record *added = &additions[i];

        while (plan->sources.count <= added->source)
            GF_PUSH(plan->sources, gf_strdup(added->name));
        result =
            gf_taskfile_restore(plan->file, added->source, added->name, added->text, &problems);
    }
    gf_write_all(STDERR_FILENO, problems.data, problems.length);
    gf_buffer_free(&problems);
    return result;
}

const char *gf_plan_source(const struct plan *plan, const struct gf_task *task)
{
    return plan->sources.items[task->source];
}

const struct gf_history_task *gf_plan_known(const struct plan *plan, uint32_t index)
{
    uint32_t id = plan->ids.items[index];

    return id && id <= gf_history_last_id(plan->history) ? gf_history_task(plan->history, id)
                                                         : NULL;
}

/* Each distinct set of scripts is looked at once. */
static bool is_stale(struct plan *plan, struct gf_script_cache *cache, uint32_t scripts)
{
    if (!scripts)
        return false;
    while (plan->current_scripts.count <= scripts)
        GF_PUSH(plan->current_scripts, NULL);
    if (!plan->current_scripts.items[scripts]) {
        struct gf_buffer current = {0}, changed = {0};
        bool differs = gf_scripts_compare(cache, gf_history_scripts(plan->history, scripts),
                                          &current, &changed);

        plan->current_scripts.items[scripts] = gf_strdup(differs ? current.data : "");
        for (char *rest = changed.data, *path; (path = strsep(&rest, "\n")) && *path;)
            gf_strings_add(&plan->changed_scripts, path);
        gf_buffer_free(&current);
        gf_buffer_free(&changed);
    }
    return *plan->current_scripts.items[scripts];
}

static uint32_t failures_in_this_job(const struct plan *plan, uint32_t index)
{
    return GF_MAX(gf_map_get(&plan->job_failures, plan->ids.items[index]), 1) - 1;
}

static bool is_new_pass(const struct plan *plan)
{
    return plan->pass > gf_history_pass(plan->history);
}

static enum verdict judge(struct plan *plan, struct gf_script_cache *cache, uint32_t index)
{
    static const enum verdict by_choice[] = {[GF_STALE_ASK] = VERDICT_STALE,
                                             [GF_STALE_KEEP] = VERDICT_KEEP,
                                             [GF_STALE_REDO] = VERDICT_REDO};
    const struct gf_history_task *known = gf_plan_known(plan, index);
    bool orphaned = plan->list->tasks.items[index].orphaned;

    if (!known || is_new_pass(plan))
        return orphaned ? VERDICT_ORPHANED : VERDICT_NEW;
    if (known->repeats_done >= plan->config->policy.repeats)
        return is_stale(plan, cache, known->scripts) ? by_choice[plan->config->stale]
                                                     : VERDICT_DONE;
    if (known->repeats_done && plan->config->stale != GF_STALE_KEEP &&
        is_stale(plan, cache, known->scripts))
        return by_choice[plan->config->stale];
    if (known->is_cancelled)
        return VERDICT_CANCELLED;
    if (orphaned)
        return VERDICT_ORPHANED;
    if (failures_in_this_job(plan, index) >
        (uint32_t)plan->list->tasks.items[index].options->retries)
        return VERDICT_EXHAUSTED;
    return known->listing ? VERDICT_RUN : VERDICT_NEW;
}

/* What was made from a task's results is out of date once that task is replaced. */
static void pass_renewal_on(void *context, const struct gf_edge *edge)
{
    struct plan *plan = context;
    uint8_t parent = plan->verdicts[edge->parent], *child = &plan->verdicts[edge->child];

    if (!gf_verdict_runs(parent) || parent == VERDICT_RUN ||
        plan->list->tasks.items[edge->child].orphaned)
        return;
    if (*child == VERDICT_DONE || *child == VERDICT_KEEP || *child == VERDICT_STALE)
        *child = VERDICT_FOLLOW;
    else if (*child == VERDICT_RUN)
        *child = VERDICT_NEW;
}

static void judge_all(struct plan *plan)
{
    size_t count = plan->list->tasks.count;
    struct gf_script_cache *cache = gf_script_cache_create();

    plan->verdicts = gf_alloc(count, sizeof *plan->verdicts);
    plan->last_id = gf_history_last_id(plan->history);
    GF_RESERVE(plan->ids, count);
    for (uint32_t index = 0; index < count; index++) {
        const struct gf_task *task = &plan->list->tasks.items[index];
        uint32_t id = task->command ? gf_history_find(plan->history, task->key) : 0;

        GF_PUSH(plan->ids, id || !task->command ? id : ++plan->last_id);
        if (task->command)
            plan->verdicts[index] = judge(plan, cache, index);
    }
    gf_script_cache_destroy(cache);
    gf_history_drop_index(plan->history);
    if (plan->list->edges.count && !is_new_pass(plan)) {
        uint32_t *order = gf_alloc(count, sizeof *order);

        gf_toposort(plan->list, 0, 0, order, pass_renewal_on, plan);
        free(order);
    }
    for (uint32_t index = 0; index < count; index++) {
        if (plan->ids.items[index]) {
            plan->counts[plan->verdicts[index]]++;
            plan->runs += gf_verdict_runs(plan->verdicts[index]);
            plan->task_count++;
        }
    }
}

int gf_plan_make(struct plan *plan, gf_task_check *check, void *check_context)
{
    uint32_t pass = gf_history_pass(plan->history);

    plan->directory = getcwd(NULL, 0);
    if (!plan->directory) {
        gf_say("cannot tell the current directory: %s", strerror(errno));
        return -1;
    }
    plan->pass = pass + (!pass || (plan->config->fresh && !plan->requeued));
    plan->origin = find_origin(plan);
    if (read_tasks(plan, check, check_context) < 0)
        return -1;
    judge_all(plan);
    return 0;
}

struct gf_task_past gf_plan_past(const struct plan *plan, uint32_t index)
{
    static const enum gf_task_state states[VERDICTS] = {
        [VERDICT_DONE] = GF_TASK_DONE,        [VERDICT_KEEP] = GF_TASK_DONE,
        [VERDICT_STALE] = GF_TASK_STALE,      [VERDICT_CANCELLED] = GF_TASK_CANCELLED,
        [VERDICT_ORPHANED] = GF_TASK_BLOCKED, [VERDICT_EXHAUSTED] = GF_TASK_FAILED};
    const struct gf_history_task *known = gf_plan_known(plan, index);
    enum verdict verdict = plan->verdicts[index];
    struct gf_task_past past = GF_NO_PAST;

    past.state = states[verdict];
    if (known)
        past.profile = known->profile;
    if (known && verdict != VERDICT_REDO && verdict != VERDICT_FOLLOW && !is_new_pass(plan)) {
        past.repeats_done = known->repeats_done;
        past.failures = failures_in_this_job(plan, index);
        past.failed_before = known->has_failed;
    }
    return past;
}

void gf_plan_retire(struct plan *plan)
{
    for (size_t i = 0; i < plan->current_scripts.count; i++)
        free(plan->current_scripts.items[i]);
    free(plan->current_scripts.items);
    free(plan->verdicts);
    gf_strings_free(&plan->changed_scripts);
    gf_map_free(&plan->job_failures);
    gf_history_destroy(plan->history);
    memset(&plan->current_scripts, 0, sizeof plan->current_scripts);
    plan->verdicts = NULL;
    plan->history = NULL;
}

void gf_plan_free(struct plan *plan)
{
    gf_plan_retire(plan);
    gf_taskfile_destroy(plan->file);
    for (size_t i = 0; i < plan->sources.count; i++)
        free(plan->sources.items[i]);
    free(plan->sources.items);
    free(plan->ids.items);
    free(plan->directory);
    free(plan->origin);
}
