/* --dry-run: a plan that is shown and not carried out. */
#include <stdio.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/farm/plan.h"

#define MAX_DOUBTS_SHOWN 20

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

    if (gf_plan_load(plan) == 0 && gf_plan_make(plan, NULL, NULL) == 0) {
        if (!config->quiet)
            gf_plan_print(plan);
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
