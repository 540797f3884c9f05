/* view_tasks.c - a line for every task, or for each of its groups of timings. */
#include <string.h>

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
    bool has_versions;
};

static void choose_columns(struct table *table, const struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = table->run;
    uint32_t last_line = 0;

    table->has_repeats = analysis->repeat_spread >= 0 || analysis->tasks_on_mixed_models;
    table->has_versions = analysis->mixed_versions.counts.count;
    for (size_t id = 1; id < run->tasks.count; id++)
        last_line = GF_MAX(last_line, run->tasks.items[id].line);
    table->id_width = GF_MAX(2, (int)strlen(gf_show_count(run->tasks.count).text));
    table->line_width = GF_MAX(4, (int)strlen(gf_show_count(last_line).text));
    for (size_t i = 0; i < run->places.count; i++) {
        const char *place = gf_show_place(&table->out->scratch, &run->places.items[i]);

        table->place_width = GF_MAX(table->place_width, (int)strnlen(place, 40));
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
    if (table->run->has_cards)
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

    gf_buffer_printf(out, "%3zu  %6s  %7s  %7s  ", statistics->count,
                     percent >= 0 ? gf_label("%.1f%%", percent).text : "-",
                     gf_show_seconds(statistics->min).text, gf_show_seconds(statistics->max).text);
}

/* The start of its script's hash, or of a hash of all that it was made from. */
static struct gf_label show_version(const struct gf_snapshot *run,
                                    const struct gf_snapshot_attempt *attempt)
{
    static const enum gf_attempt_text lists[] = {GF_TEXT_SCRIPTS, GF_TEXT_INPUTS, GF_TEXT_PACKAGES};
    const char *scripts = gf_strings_get(&run->strings, attempt->texts[GF_TEXT_SCRIPTS]);
    uint64_t hash = 0;

    for (size_t i = 0; i < GF_COUNT(lists); i++)
        if (attempt->texts[lists[i]])
            hash = gf_hash_text(gf_strings_get(&run->strings, attempt->texts[lists[i]]), hash);
    if (scripts && hash == gf_hash_text(scripts, 0) &&
        strchr(scripts, '\n') == strrchr(scripts, '\n'))
        return gf_label("%.*s", VERSION_DIGITS, scripts);
    return hash ? gf_label("%08x", (unsigned)hash) : gf_label("-");
}

static void show_attempt(struct table *table, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = table->run;
    struct gf_buffer *out = &table->out->text, *scratch = &table->out->scratch;
    struct gf_usage usage = attempt ? attempt->usage : GF_USAGE_UNKNOWN;
    const char *place = attempt ? gf_show_place(scratch, gf_place_of(run, attempt)) : NULL;

    gf_add_figure(out, gf_show_us(usage.cpu_us).text, 7);
    gf_add_figure(out, gf_show_bytes(usage.max_rss_bytes).text, 8);
    if (run->has_cards) {
        gf_add_figure(out, gf_show_percent((double)usage.gpu_busy_percent).text, 4);
        gf_add_figure(out, gf_show_bytes(usage.gpu_memory_bytes).text, 8);
    }
    gf_add_cell(out, place, table->place_width);
    if (table->model_width)
        gf_add_cell(out, attempt ? gf_model_of(run, attempt) : NULL, table->model_width);
    if (table->has_versions)
        gf_add_cell(out, attempt ? show_version(run, attempt).text : NULL, VERSION_DIGITS);
}

/* Causes, flags and outliers go before the command, where a narrow terminal cannot hide them. */
static void show_notes(struct table *table, const struct gf_snapshot_attempt *attempt,
                       const struct gf_timing_group *group)
{
    struct gf_buffer *note = &table->out->scratch;
    unsigned flags = group ? group->flags : attempt->flags;
    const char *stale = gf_stale_reason(table->run, &table->run->tasks.items[attempt->task_id]);

    gf_buffer_clear(note);
    if (stale)
        gf_buffer_printf(note, ", %s", gf_excerpt(stale, 80).text);
    if (gf_has_cause(attempt))
        gf_buffer_printf(note, ", %s", gf_excerpt(gf_cause_of(table->run, attempt).text, 80).text);
    if (group && group->statistics.outliers)
        gf_buffer_printf(note, ", %s", gf_show_counted(group->statistics.outliers, "outlier").text);
    if (flags)
        gf_buffer_printf(note, ", %s", gf_show_flags(flags).text);
    if (note->length)
        gf_buffer_printf(&table->out->text, "[%s] ", note->data + 2);
}

static void show_line(struct table *table, const struct gf_snapshot_task *task,
                      const struct gf_timing_group *group)
{
    const struct gf_snapshot *run = table->run;
    const struct gf_snapshot_attempt *latest = gf_snapshot_attempt(run, task->last_attempt);
    struct gf_buffer *out = &table->out->text;

    /* A success that gave no timing is to be redone. */
    if (latest &&
        (!gf_session_of(run, latest)->in_pass || (!group && latest->outcome == GF_OUTCOME_DONE)))
        latest = NULL;

    int64_t time_us = latest && !group ? gf_elapsed_us(run, latest) : gf_median_us(group);

    gf_add_figure(out, gf_show_count(gf_id_of(run, task)).text, table->id_width);
    gf_add_figure(out, gf_show_count(task->line).text, table->line_width);
    gf_add_cell(out, gf_task_state_name(gf_state_of(run, task)), 9);
    gf_add_figure(out, gf_show_us(time_us).text, 7);
    if (table->has_repeats)
        show_statistics(out, group);
    show_attempt(table, group ? group->latest : latest);
    if (latest)
        show_notes(table, latest, group);
    gf_end_with_task(table->out, task, false);
}

int gf_view_tasks(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct table table = {.out = report->out, .run = run, .place_width = 5};
    struct gf_timings *timings = &report->timings;

    choose_columns(&table, &report->analysis);
    show_heading(&table);
    for (size_t i = 0; i < run->order.count && gf_output_drain(report->out); i++) {
        show_line(&table, run->order.items[i],
                  gf_timings_gather(timings, run, run->order.items[i]));
        for (size_t group = 1; group < timings->groups.count; group++)
            show_line(&table, run->order.items[i], &timings->groups.items[group]);
    }
    return 0;
}
