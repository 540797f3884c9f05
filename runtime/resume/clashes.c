/* Warns of lines that redirect to one file. They still run: what they lose is then stale. */
#include "clashes.h"

#include <sys/stat.h>

#include "gpufarm/base/error.h"
#include "gpufarm/tasks/clashes.h"

#define MAX_CLASHES_SHOWN 10

struct warning {
    const struct gf_plan *plan;
    size_t count;
};

static void warn(void *context, const struct gf_clash *clash)
{
    struct warning *warning = context;
    const struct gf_task *tasks = gf_plan_work(warning->plan)->list->tasks.items;
    const struct gf_task *first = &tasks[clash->tasks[0]], *second = &tasks[clash->tasks[1]];
    struct stat file;

    if (warning->count < MAX_CLASHES_SHOWN && stat(clash->path, &file) == 0 &&
        !S_ISREG(file.st_mode))
        return; /* a pipe or a device loses nothing */
    if (++warning->count > MAX_CLASHES_SHOWN)
        return;

    GF_AUTO_FREE char *more = gf_format(", and %zu more,", clash->count - 2);

    gf_say("%s:%u and %s:%u%s redirect to %s with no order between them, and would overwrite each "
           "other. Put $GPUFARM_TASK_ID in its name, append with >>, or order them with after=",
           gf_plan_source(warning->plan, first->source), first->line,
           gf_plan_source(warning->plan, second->source), second->line,
           clash->count > 2 ? more : "", clash->path);
}

void gf_warn_of_clashes(const struct gf_plan *plan)
{
    const struct gf_work *work = gf_plan_work(plan);
    struct warning warning = {.plan = plan};

    if (work->runs)
        gf_find_clashes(work->list, work->directory, warn, &warning);
    if (warning.count > MAX_CLASHES_SHOWN)
        gf_say("the same goes for %zu more files", warning.count - MAX_CLASHES_SHOWN);
}
