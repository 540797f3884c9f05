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

int gf_plan_load_history(struct plan *plan)
{
    struct gf_error err;

    if (!plan->run) {
        plan->run = gf_run_create(plan->config->policy.per_gpu == GF_PER_GPU_AUTO);
        plan->history = gf_history_create(plan->run);
    }
    if (gf_history_load(plan->history, plan->config->run_dir, &err) == 0)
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
    const struct gf_run_session *sessions = gf_run_sessions(plan->run, &count);
    char *from_run = count ? gf_plan_directory_from_run(plan) : NULL;
    const char *origin = NULL;

    while (count-- > 0 && !origin) {
        const struct gf_run_session *session = &sessions[count];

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
    const struct gf_addition_record *additions = gf_run_additions(plan->run, &count);

    plan->file = gf_taskfile_create(&settings);
    plan->list = gf_taskfile_list(plan->file);
    GF_PUSH(
        plan->sources,
        gf_strdup(strcmp(plan->config->task_file, "-") == 0 ? "stdin" : plan->config->task_file));

    int result = gf_taskfile_read(plan->file, plan->config->task_file, &problems);

    for (size_t i = 0; i < count && result == 0; i++) {
        const struct gf_addition_record *added = &additions[i];

        if (!added->text)
            continue;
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

const struct gf_run_task *gf_plan_known(const struct plan *plan, uint32_t index)
{
    uint32_t id = plan->ids.items[index];

    return id && id <= gf_run_last_id(plan->run) ? gf_run_task(plan->run, id) : NULL;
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
        bool differs =
            gf_scripts_compare(cache, gf_run_scripts(plan->run, scripts), &current, &changed);

        plan->current_scripts.items[scripts] = gf_strdup(differs ? current.data : "");
        for (char *rest = changed.data, *path; (path = strsep(&rest, "\n")) && *path;)
            gf_strings_add(&plan->changed_scripts, path);
        gf_buffer_free(&current);
        gf_buffer_free(&changed);
    }
    return *plan->current_scripts.items[scripts];
}

static bool is_new_pass(const struct plan *plan)
{
    return plan->pass > gf_run_pass(plan->run);
}

static enum verdict judge(struct plan *plan, struct gf_script_cache *cache, uint32_t index)
{
    static const enum verdict by_choice[] = {[GF_STALE_ASK] = VERDICT_STALE,
                                             [GF_STALE_KEEP] = VERDICT_KEEP,
                                             [GF_STALE_REDO] = VERDICT_REDO};
    const struct gf_run_task *known = gf_plan_known(plan, index);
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
    if (plan->requeued && known->state == GF_TASK_FAILED &&
        known->failures > plan->list->tasks.items[index].options->retries)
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
    plan->last_id = gf_run_last_id(plan->run);
    GF_RESERVE(plan->ids, count);
    for (uint32_t index = 0; index < count; index++) {
        const struct gf_task *task = &plan->list->tasks.items[index];
        uint32_t id = task->command ? gf_run_find(plan->run, task->key) : 0;

        GF_PUSH(plan->ids, id || !task->command ? id : ++plan->last_id);
        if (task->command)
            plan->verdicts[index] = judge(plan, cache, index);
    }
    gf_script_cache_destroy(cache);
    gf_run_trim(plan->run);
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
    uint32_t pass = gf_run_pass(plan->run);

    plan->directory = getcwd(NULL, 0);
    if (!plan->directory) {
        gf_say("cannot tell the current directory: %s", strerror(errno));
        return -1;
    }
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(plan->run, &count);

    while (count-- > 0 && gf_batch_job_id() && gf_batch_restarts() > 0)
        plan->requeued |= gf_same_text(sessions[count].job_id, gf_batch_job_id());
    plan->pass = pass + (!pass || (plan->config->fresh && !plan->requeued));
    plan->origin = find_origin(plan);
    if (read_tasks(plan, check, check_context) < 0)
        return -1;
    judge_all(plan);
    return 0;
}

void gf_plan_retire(struct plan *plan)
{
    for (size_t i = 0; i < plan->current_scripts.count; i++)
        free(plan->current_scripts.items[i]);
    free(plan->current_scripts.items);
    free(plan->verdicts);
    gf_strings_free(&plan->changed_scripts);
    gf_history_destroy(plan->history);
    memset(&plan->current_scripts, 0, sizeof plan->current_scripts);
    plan->verdicts = NULL;
    plan->history = NULL;
}

void gf_plan_free(struct plan *plan)
{
    gf_plan_retire(plan);
    gf_run_destroy(plan->run);
    gf_taskfile_destroy(plan->file);
    for (size_t i = 0; i < plan->sources.count; i++)
        free(plan->sources.items[i]);
    free(plan->sources.items);
    free(plan->ids.items);
    free(plan->directory);
    free(plan->origin);
}
