/* Puts a plan into words, before a run and for --dry-run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"
#include "gpufarm/farm/master.h"
#include "plan.h"

#define MAX_NAMED_SCRIPTS 5
#define MAX_DOUBTS_SHOWN 20

static char *name_changed_scripts(const struct plan *plan)
{
    size_t count = plan->changed_scripts.texts.count;
    struct gf_buffer names = {0};

    for (size_t i = 0; i < GF_MIN(count, MAX_NAMED_SCRIPTS); i++)
        gf_buffer_printf(&names, "%s%s", i ? ", " : "", plan->changed_scripts.texts.items[i]);
    if (count > MAX_NAMED_SCRIPTS)
        gf_buffer_printf(&names, " and %zu more", count - MAX_NAMED_SCRIPTS);
    return names.data;
}

void gf_plan_explain(const struct plan *plan, bool quiet)
{
    const size_t *counts = plan->counts;
    size_t done = counts[VERDICT_DONE] + counts[VERDICT_KEEP], count;
    const char *damage = gf_history_damage(plan->history);
    char *changed = name_changed_scripts(plan);

    if (damage)
        gf_say("%s", damage);
    if ((count = counts[VERDICT_STALE]))
        gf_say("%zu done task%s stale: %s changed since. Add --stale redo to run %s again, or "
               "--stale keep to accept the results",
               count, count == 1 ? " is" : "s are", changed, count == 1 ? "it" : "them");
    if ((count = counts[VERDICT_ORPHANED]))
        gf_say("%zu added task%s blocked, waiting for a name that is no longer in the task file",
               count, count == 1 ? " is" : "s are");
    if (!quiet && done)
        gf_say(
            "skipping %zu of %zu task%s, already done. --fresh runs everything again; changes to "
            "imported modules or data go unnoticed",
            done, plan->task_count, gf_plural(plan->task_count));
    if (!quiet && (count = counts[VERDICT_CANCELLED]))
        gf_say("skipping %zu cancelled task%s, until --fresh", count, gf_plural(count));
    if (!quiet && (count = counts[VERDICT_EXHAUSTED]))
        gf_say("skipping %zu task%s that failed before this job was requeued", count,
               gf_plural(count));
    if (!quiet && (count = counts[VERDICT_REDO]))
        gf_say("running %zu done task%s again, since %s changed", count, gf_plural(count), changed);
    if (!quiet && (count = counts[VERDICT_FOLLOW]))
        gf_say("running %zu done task%s again, since a task that %s for is new or changed", count,
               gf_plural(count), count == 1 ? "it waits" : "they wait");
    free(changed);
}

static void list_tasks(const struct plan *plan)
{
    static const char *const labels[VERDICTS] = {[VERDICT_RUN] = "run",
                                                 [VERDICT_NEW] = "run",
                                                 [VERDICT_REDO] = "run (stale)",
                                                 [VERDICT_FOLLOW] = "run (again)",
                                                 [VERDICT_DONE] = "skip (done)",
                                                 [VERDICT_KEEP] = "skip (kept)",
                                                 [VERDICT_STALE] = "skip (stale)",
                                                 [VERDICT_CANCELLED] = "skip (cancelled)",
                                                 [VERDICT_ORPHANED] = "skip (blocked)",
                                                 [VERDICT_EXHAUSTED] = "skip (failed)"};
    struct gf_buffer line = {0};

    for (size_t index = 0; index < plan->list->tasks.count; index++) {
        const struct gf_task *task = &plan->list->tasks.items[index];
        const char *source = gf_plan_source(plan, task);

        if (!task->command)
            continue;
        gf_buffer_clear(&line);
        gf_buffer_add_text(&line, labels[plan->verdicts[index]]);
        gf_buffer_add_char(&line, '\t');
        gf_add_printable(&line, source, strlen(source));
        gf_buffer_add_char(&line, ':');
        gf_buffer_add_int(&line, task->line);
        gf_buffer_add_char(&line, '\t');
        gf_add_excerpt(&line, task->command, SIZE_MAX);
        puts(line.data);
    }
    gf_buffer_free(&line);
}

static void point_out_doubts(const struct plan *plan)
{
    struct gf_buffer doubt = {0};
    size_t count = 0;

    for (size_t index = 0; index < plan->list->tasks.count; index++) {
        const struct gf_task *task = &plan->list->tasks.items[index];

        gf_buffer_clear(&doubt);
        if (task->command && gf_task_doubt(task, &doubt) && ++count <= MAX_DOUBTS_SHOWN)
            gf_say("%s:%u: %s", gf_plan_source(plan, task), task->line, doubt.data);
    }
    if (count > MAX_DOUBTS_SHOWN)
        gf_say("%zu more like these", count - MAX_DOUBTS_SHOWN);
    gf_buffer_free(&doubt);
}

int gf_dry_run(const struct gf_config *config)
{
    struct plan plan = {.config = config};
    int status = GF_EXIT_USAGE;

    if (gf_plan_load_history(&plan) == 0 && gf_plan_make(&plan, NULL, NULL) == 0) {
        if (!config->quiet)
            list_tasks(&plan);
        fflush(stdout);
        point_out_doubts(&plan);
        gf_plan_explain(&plan, config->quiet);
        if (plan.task_count)
            gf_say("%zu task%s would run, %zu would be skipped", plan.runs, gf_plural(plan.runs),
                   plan.task_count - plan.runs);
        else
            gf_say("%s has no tasks: nothing to do", plan.sources.items[0]);
        status = GF_EXIT_DONE;
    }
    gf_plan_free(&plan);
    return status;
}
