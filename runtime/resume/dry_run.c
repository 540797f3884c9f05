/* --dry-run: a plan that is shown and not carried out. */
#include <stdio.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"
#include "gpufarm/farm/config.h"
#include "reasons.h"
#include "verdicts.h"

#define MAX_DOUBTS_SHOWN 20

static void print_verdicts(const struct gf_plan *plan, const struct gf_config *config)
{
    static const char *const labels[GF_VERDICTS] = {[GF_VERDICT_RUN] = "run",
                                                    [GF_VERDICT_REDO] = "run (stale)",
                                                    [GF_VERDICT_CHOSEN] = "run (again)",
                                                    [GF_VERDICT_ASIDE] = "skip (not chosen)",
                                                    [GF_VERDICT_OUTDATED] = "skip (not chosen)",
                                                    [GF_VERDICT_FOLLOW] = "run (again)",
                                                    [GF_VERDICT_REPLACED] = "run (again)",
                                                    [GF_VERDICT_DONE] = "skip (done)",
                                                    [GF_VERDICT_KEEP] = "skip (kept)",
                                                    [GF_VERDICT_STALE] = "skip (stale)",
                                                    [GF_VERDICT_CANCELLED] = "skip (cancelled)",
                                                    [GF_VERDICT_EXHAUSTED] = "skip (failed)",
                                                    [GF_VERDICT_BLOCKED] = "skip (blocked)",
                                                    [GF_VERDICT_ORPHANED] = "skip (blocked)"};
    const struct gf_work *work = gf_plan_work(plan);
    struct gf_reasons *reasons = gf_reasons_create(plan, config);
    GF_AUTO_BUFFER(line);

    for (uint32_t index = 0; index < work->ids.count; index++) {
        const struct gf_task *task = &work->list->tasks.items[index];

        if (!task->command)
            continue;
        gf_buffer_clear(&line);
        gf_buffer_add_text(&line, labels[gf_verdict_of(work->verdicts, index)]);
        gf_buffer_add_char(&line, '\t');
        gf_add_place_of(&line, plan, index);
        gf_buffer_add_char(&line, '\t');
        gf_add_excerpt(&line, task->command, SIZE_MAX);
        gf_buffer_add_char(&line, '\t');
        gf_add_reason(&line, reasons, index);
        puts(line.data);
    }
    gf_reasons_destroy(reasons);
}

static void point_out_doubts(const struct gf_plan *plan)
{
    const struct gf_task_list *list = gf_plan_work(plan)->list;
    GF_AUTO_BUFFER(doubt);
    size_t count = 0;

    for (size_t index = 0; index < list->tasks.count; index++) {
        const struct gf_task *task = &list->tasks.items[index];

        gf_buffer_clear(&doubt);
        if (task->command && gf_task_doubt(task, &doubt) && ++count <= MAX_DOUBTS_SHOWN)
            gf_say("%s:%u: %s", gf_plan_source(plan, task->source), task->line, doubt.data);
    }
    if (count > MAX_DOUBTS_SHOWN)
        gf_say("%zu more like these", count - MAX_DOUBTS_SHOWN);
}

int gf_dry_run(const struct gf_config *config)
{
    struct gf_plan *plan = gf_plan_create(config);
    const struct gf_work *work = gf_plan_work(plan);
    int status = GF_EXIT_USAGE;

    if (gf_plan_load(plan) == 0 && gf_plan_make(plan) == 0) {
        if (!config->quiet)
            print_verdicts(plan, config);
        fflush(stdout);
        point_out_doubts(plan);
        gf_plan_explain(plan);
        if (work->task_count)
            gf_say("%zu task%s would run, %zu would be skipped", work->runs, gf_plural(work->runs),
                   work->task_count - work->runs);
        else
            gf_say("%s has no tasks: nothing to do", gf_plan_source(plan, 0));
        status = GF_EXIT_DONE;
    }
    gf_plan_destroy(plan);
    return status;
}
