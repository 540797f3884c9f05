#include "explain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"

#define MAX_NAMED_SCRIPTS 5

static char *name_changed_scripts(const struct gf_strings *scripts)
{
    size_t count = scripts->texts.count;
    struct gf_buffer names = {0};

    for (size_t i = 0; i < GF_MIN(count, MAX_NAMED_SCRIPTS); i++)
        gf_buffer_printf(&names, "%s%s", i ? ", " : "", scripts->texts.items[i]);
    if (count > MAX_NAMED_SCRIPTS)
        gf_buffer_printf(&names, " and %zu more", count - MAX_NAMED_SCRIPTS);
    return names.data;
}

void gf_explain_verdicts(const struct gf_verdicts *verdicts, size_t task_count, bool quiet)
{
    const size_t *counts = gf_verdicts_counts(verdicts);
    size_t done = counts[GF_VERDICT_DONE] + counts[GF_VERDICT_KEEP], count;
    GF_AUTO_FREE char *changed = name_changed_scripts(gf_verdicts_changed_scripts(verdicts));

    if ((count = counts[GF_VERDICT_STALE]))
        gf_say("%zu done task%s stale: %s changed since. Add --stale redo to run %s again, or "
               "--stale keep to accept the results",
               count, count == 1 ? " is" : "s are", changed, count == 1 ? "it" : "them");
    if ((count = counts[GF_VERDICT_ORPHANED]))
        gf_say("%zu added task%s blocked, waiting for a name that is no longer in the task file",
               count, count == 1 ? " is" : "s are");
    if (!quiet && done)
        gf_say(
            "skipping %zu of %zu task%s, already done. --fresh runs everything again; changes to "
            "imported modules or data go unnoticed",
            done, task_count, gf_plural(task_count));
    if (!quiet && (count = counts[GF_VERDICT_CANCELLED]))
        gf_say("skipping %zu cancelled task%s, until --fresh", count, gf_plural(count));
    if (!quiet && (count = counts[GF_VERDICT_EXHAUSTED]))
        gf_say("skipping %zu task%s that failed before this job was requeued", count,
               gf_plural(count));
    if (!quiet && (count = counts[GF_VERDICT_REDO]))
        gf_say("running %zu done task%s again, since %s changed", count, gf_plural(count), changed);
    if (!quiet && (count = counts[GF_VERDICT_FOLLOW]))
        gf_say("running %zu done task%s again, since a task that %s for is to run", count,
               gf_plural(count), count == 1 ? "it waits" : "they wait");
    if (!quiet && (count = counts[GF_VERDICT_REPLACED]))
        gf_say("running %zu done task%s again, since other tasks have taken %s name or files",
               count, gf_plural(count), count == 1 ? "its" : "their");
}

void gf_print_verdict(enum gf_verdict verdict, const char *source, const struct gf_task *task)
{
    static const char *const labels[GF_VERDICTS] = {[GF_VERDICT_RUN] = "run",
                                                    [GF_VERDICT_REDO] = "run (stale)",
                                                    [GF_VERDICT_FOLLOW] = "run (again)",
                                                    [GF_VERDICT_REPLACED] = "run (again)",
                                                    [GF_VERDICT_DONE] = "skip (done)",
                                                    [GF_VERDICT_KEEP] = "skip (kept)",
                                                    [GF_VERDICT_STALE] = "skip (stale)",
                                                    [GF_VERDICT_CANCELLED] = "skip (cancelled)",
                                                    [GF_VERDICT_EXHAUSTED] = "skip (failed)",
                                                    [GF_VERDICT_BLOCKED] = "skip (blocked)",
                                                    [GF_VERDICT_ORPHANED] = "skip (blocked)"};
    GF_AUTO_BUFFER(line);

    gf_buffer_add_text(&line, labels[verdict]);
    gf_buffer_add_char(&line, '\t');
    gf_add_printable(&line, source, strlen(source));
    gf_buffer_add_char(&line, ':');
    gf_buffer_add_int(&line, task->line);
    gf_buffer_add_char(&line, '\t');
    gf_add_excerpt(&line, task->command, SIZE_MAX);
    puts(line.data);
}
