/* view_files.c - what each timing of a task was made from, and what it wrote. */
#include <string.h>

#include "views.h"

#define VERSION_WIDTH 16

static void show_list(struct gf_output *out, const struct gf_snapshot *run, uint32_t list,
                      const char *label, bool has_versions)
{
    struct gf_entries at = gf_entries_of(run, list);

    while ((has_versions ? gf_next_version(&at) : gf_next_entry(&at)) && gf_output_drain(out)) {
        const char *version = has_versions ? at.line.version : "";

        gf_buffer_printf(&out->text, "  %-9s", label);
        gf_add_cell(&out->text, version, GF_MAX(VERSION_WIDTH, (int)strlen(version)));
        gf_end_line(out, at.line.path, false);
    }
}

static bool have_same_sources(const struct gf_snapshot_attempt *a,
                              const struct gf_snapshot_attempt *b)
{
    return a->texts[GF_TEXT_SCRIPTS] == b->texts[GF_TEXT_SCRIPTS] &&
           a->texts[GF_TEXT_INPUTS] == b->texts[GF_TEXT_INPUTS] &&
           a->texts[GF_TEXT_PACKAGES] == b->texts[GF_TEXT_PACKAGES];
}

int gf_view_files(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    const struct gf_snapshot_task *task = gf_find_task(run, report->argument, report->err);
    const struct gf_snapshot_attempt *previous = NULL;
    struct gf_output *out = report->out;

    if (!task)
        return -1;
    gf_buffer_printf(&out->text, "task %u, line %u, %s: ", gf_id_of(run, task), task->line,
                     gf_task_state_name(gf_state_of(run, task)));
    gf_end_with_task(out, task, false);
    GF_EACH_ATTEMPT (attempt, run, task) {
        if (!gf_is_timing(run, attempt))
            continue;
        gf_buffer_printf(&out->text, "attempt %u, %s", attempt->number,
                         gf_show_us(attempt->wall_us).text);
        if (previous && have_same_sources(previous, attempt)) {
            gf_buffer_add_text(&out->text, ", made from the same\n");
        } else {
            gf_buffer_add_char(&out->text, '\n');
            show_list(out, run, attempt->texts[GF_TEXT_SCRIPTS], "script", true);
            show_list(out, run, attempt->texts[GF_TEXT_INPUTS], "input", true);
            show_list(out, run, attempt->texts[GF_TEXT_PACKAGES], "package", true);
        }
        show_list(out, run, attempt->texts[GF_TEXT_OUTPUTS], "output", false);
        previous = attempt;
    }
    if (!previous)
        gf_buffer_add_text(&out->text, "it has no timing\n");
    return 0;
}
