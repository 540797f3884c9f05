/* view_tasks.c - a line for every task, or for each of its groups of timings. */
#include <stdio.h>
#include <string.h>

#include "gpufarm/base/text.h"
#include "views.h"

#define VERSION_DIGITS 8

/* Columns that would be empty throughout have no width. */
struct table {
    struct gf_output *out;
    const struct gf_snapshot *run;
    int id_width;
    int line_width;
    int place_width;
    int model_width;
    bool has_repeats;
    bool has_readings;
    bool has_versions;
};

static void choose_columns(struct table *table, const struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = table->run;
    uint32_t last_line = 0;

    table->has_repeats = analysis->repeat_spread >= 0 || analysis->tasks_on_mixed_models;
    table->has_readings = analysis->occupancy.has_cards;
    table->has_versions = analysis->mixed_scripts.counts.count;
    for (size_t id = 1; id < run->tasks.count; id++)
        last_line = GF_MAX(last_line, run->tasks.items[id].line);
    table->id_width = GF_MAX(2, (int)strlen(gf_show_count(run->tasks.count).text));
    table->line_width = GF_MAX(4, (int)strlen(gf_show_count(last_line).text));
    table->place_width = 5;
    for (size_t i = 0; i < run->places.count; i++) {
        gf_show_place(&table->out->scratch, &run->places.items[i]);
        table->place_width =
            GF_MAX(table->place_width, (int)GF_MIN(table->out->scratch.length, 40));
    }
    for (size_t i = 1; i < run->slots.count; i++) {
        const char *model = run->slots.items[i].record.model;
        const char *before = run->slots.items[i - 1].record.model;

        if (model && before && model != before)
            table->model_width =
                GF_MAX(table->model_width, (int)GF_MAX(strnlen(model, 32), strnlen(before, 32)));
    }
}

static void show_heading(const struct table *table)
{
    struct gf_buffer *out = &table->out->text;

    gf_buffer_printf(out, "%*s  %*s  %-9s  %7s  ", table->id_width, "id", table->line_width, "line",
                     "state", table->has_repeats ? "median" : "time");
    if (table->has_repeats)
        gf_buffer_printf(out, "%3s  %6s  %7s  %7s  ", "n", "spread", "min", "max");
    gf_buffer_printf(out, "%7s  %8s  ", "cpu", "memory");
    if (table->has_readings)
        gf_buffer_printf(out, "%4s  %8s  ", "util", "gpu-mem");
    gf_add_cell(out, "where", table->place_width);
    if (table->model_width)
        gf_add_cell(out, "gpu", table->model_width);
    if (table->has_versions)
        gf_add_cell(out, "version", VERSION_DIGITS);
    gf_buffer_add_text(out, "command\n");
}

static void show_statistics(struct gf_buffer *out, const struct gf_timing_group *group)
{
    const struct gf_statistics none = {.min = NAN, .max = NAN, .spread = NAN};
    const struct gf_statistics *statistics = group ? &group->statistics : &none;
    double percent = 100 * statistics->spread / statistics->median;

    gf_add_figure(out, gf_show_count(statistics->count).text, 3);
    if (percent >= 0)
        gf_buffer_printf(out, "%5.1f%%  ", percent);
    else
        gf_add_figure(out, "-", 6);
    gf_add_figure(out, gf_show_seconds(statistics->min).text, 7);
    gf_add_figure(out, gf_show_seconds(statistics->max).text, 7);
}

/* The start of the script's hash, or of a hash of all when the command names several. */
static struct gf_label show_version(const char *scripts)
{
    const char *newline = strchr(scripts, '\n');
    struct gf_label label;

    if (newline && newline[1])
        snprintf(label.text, sizeof label.text, "%08x", (unsigned)gf_hash_text(scripts, 0));
    else
        snprintf(label.text, sizeof label.text, "%.*s", VERSION_DIGITS, scripts);
    return label;
}

static void show_attempt(struct table *table, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = table->run;
    struct gf_buffer *out = &table->out->text;
    struct gf_usage usage = attempt ? attempt->usage : GF_USAGE_UNKNOWN;

    gf_add_figure(out, gf_show_us(usage.cpu_us).text, 7);
    gf_add_figure(out, gf_show_bytes(usage.max_rss_bytes).text, 8);
    if (table->has_readings) {
        gf_add_figure(out, gf_show_percent((double)usage.gpu_busy_percent).text, 4);
        gf_add_figure(out, gf_show_bytes(usage.gpu_memory_bytes).text, 8);
    }
    gf_add_cell(out,
                attempt ? gf_show_place(&table->out->scratch, gf_place_of(run, attempt)) : NULL,
                table->place_width);
    if (table->model_width)
        gf_add_cell(out, attempt ? gf_model_of(run, attempt) : NULL, table->model_width);
    if (table->has_versions) {
        const char *scripts =
            attempt ? gf_strings_get(&run->strings, attempt->texts[GF_TEXT_SCRIPTS]) : NULL;

        gf_add_cell(out, scripts ? show_version(scripts).text : NULL, VERSION_DIGITS);
    }
}

/* Causes, flags and outliers go before the command, where a narrow terminal cannot hide them. */
static void show_notes(struct table *table, const struct gf_snapshot_attempt *attempt,
                       const struct gf_timing_group *group)
{
    struct gf_buffer *note = &table->out->scratch;
    unsigned flags = group ? group->flags : attempt->flags;

    gf_buffer_clear(note);
    if (gf_has_cause(attempt)) {
        gf_buffer_add_text(note, ", ");
        gf_add_excerpt(note, gf_cause_of(table->run, attempt).text, 80);
    }
    if (group && group->statistics.outliers)
        gf_buffer_printf(note, ", %zu outlier%s", group->statistics.outliers,
                         gf_plural(group->statistics.outliers));
    if (flags) {
        gf_buffer_add_text(note, ", ");
        gf_add_flags(note, flags);
    }
    if (note->length)
        gf_buffer_printf(&table->out->text, "[%s] ", note->data + 2);
}

static void show_line(struct table *table, uint32_t id, const struct gf_timing_group *group)
{
    const struct gf_snapshot *run = table->run;
    const struct gf_snapshot_task *task = &run->tasks.items[id];
    const struct gf_snapshot_attempt *latest = gf_current_attempt(run, task);
    const struct gf_snapshot_attempt *attempt = group ? group->latest : latest;
    struct gf_buffer *out = &table->out->text;

    if (!group && attempt && attempt->outcome == GF_OUTCOME_DONE)
        attempt = latest = NULL; /* it is to be redone */
    gf_add_figure(out, gf_show_count(id).text, table->id_width);
    gf_add_figure(out, gf_show_count(task->line).text, table->line_width);
    gf_add_cell(out, gf_task_state_name(task->state), 9);
    gf_add_figure(
        out, gf_show_us(attempt && !group ? gf_elapsed_us(run, attempt) : gf_median_us(group)).text,
        7);
    if (table->has_repeats)
        show_statistics(out, group);
    show_attempt(table, attempt);
    if (latest)
        show_notes(table, latest, group);
    gf_end_line(table->out, gf_show_task(&table->out->scratch, task), false);
}

int gf_view_tasks(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct table table = {.out = report->out, .run = run};
    struct gf_timings *timings = &report->timings;

    choose_columns(&table, &report->analysis);
    show_heading(&table);
    for (size_t i = 0; i < run->order.count && gf_output_drain(report->out); i++) {
        uint32_t id = run->order.items[i];

        show_line(&table, id, gf_timings_gather(timings, run, &run->tasks.items[id]));
        for (size_t group = 1; group < timings->groups.count; group++)
            show_line(&table, id, &timings->groups.items[group]);
    }
    return 0;
}
