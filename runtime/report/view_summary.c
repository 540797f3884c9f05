/* view_summary.c - the default view, which fits a screen however large the run. */
#include <langinfo.h>
#include <string.h>
#include <time.h>

#include "views.h"

#define MAX_ROWS 16
#define LABEL_NEIGHBOURS_WIDTH (28 + GF_TIMELINE_BINS)

struct layout {
    size_t rows;  /* of slots */
    size_t tasks; /* among the slowest, and among the failed */
    size_t names; /* bytes of the names of inputs */
};

/* The first that fits the screen is used. */
static const struct layout layouts[] = {
    {MAX_ROWS, GF_SLOWEST_KEPT, 100},
    {8, GF_SLOWEST_KEPT, 100},
    {8, 1, 100},
    {4, 1, 35},
    {2, 1, 15},
};

/* A slot, a host or a range of either. */
struct row {
    struct gf_buffer label;
    struct gf_load load;
};

static void show_run(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    const struct gf_snapshot_session *session = gf_latest_session(run);
    struct gf_buffer *line = &report->out->scratch;
    time_t end = session->end_unix_us / GF_SECOND;
    struct tm local;
    char when[64];

    gf_buffer_printf(line, "%s, %s", gf_excerpt(run->name, 200).text, gf_session_status(session));
    if (!session->is_live && end && localtime_r(&end, &local) &&
        strftime(when, sizeof when, "%F %R", &local))
        gf_buffer_printf(line, " %s%s", session->finished ? "" : "after ", when);
    if (session->finish.reason)
        gf_buffer_printf(line, " (%s)", gf_excerpt(session->finish.reason, 120).text);
    if (gf_run_pass(run->state) > 1)
        gf_buffer_printf(line, ", pass %u", gf_run_pass(run->state));
    if (run->sessions_in_pass > 1)
        gf_buffer_printf(line, ", %zu sessions", run->sessions_in_pass);
    gf_end_paragraph(report->out, "Run");
    gf_add_states(line, report->run);
    gf_end_paragraph(report->out, "Outcome");
}

static void show_times(struct gf_output *out, const struct gf_analysis *analysis)
{
    int64_t wall_us = analysis->run->wall_us, bound_us = analysis->occupancy.lower_bound_us;
    struct gf_buffer *line = &out->scratch;

    gf_buffer_printf(line, "%s wall", gf_show_us(wall_us).text);
    if (bound_us)
        gf_buffer_printf(line, ", %.2fx the lower bound of %s", (double)wall_us / bound_us,
                         gf_show_us(bound_us).text);
    if (analysis->timed_tasks)
        gf_buffer_printf(line, "; median task %s", gf_show_seconds(analysis->median_seconds).text);
    gf_end_paragraph(out, "Time");
    if (analysis->repeat_spread >= 0)
        gf_buffer_printf(line, "typical spread %.1f%%, %s; --tasks has each task's",
                         100 * analysis->repeat_spread,
                         gf_show_counted(analysis->outliers, "outlier").text);
    gf_end_paragraph(out, "Repeats");
}

static void show_hardware(struct gf_output *out, const struct gf_snapshot *run,
                          const struct gf_load *total)
{
    static const char *const causes[] = {"start-up", "gaps", "dependencies", "tail", "out of use"};
    struct gf_buffer *line = &out->scratch;
    GF_AUTO_TALLY(models);

    for (size_t i = 0; i < run->lanes.count; i++)
        gf_tally_add(&models, run->lanes.items[i].slot->record.model, 1);
    gf_buffer_printf(
        line, "%zu on %s, %s busy%s", run->lanes.count, gf_show_counted(run->hosts, "host").text,
        gf_show_percent(100 * gf_load_busy_fraction(total)).text, models.counts.count ? ": " : "");
    gf_tally_print(&models, 2, line);
    gf_end_paragraph(out, run->has_cards ? "Cards" : "Slots");
    for (int cause = 0; cause < GF_IDLE_CAUSES && total->held_us > 0; cause++)
        if (cause != GF_IDLE_RETIRED || total->idle_us[cause] > 0)
            gf_buffer_printf(line, "%s%s %.1f%%", cause ? ", " : "", causes[cause],
                             100 * total->idle_us[cause] / total->held_us);
    gf_end_paragraph(out, "Idle");
}

static void show_cost(struct gf_output *out, const struct gf_analysis *analysis)
{
    const struct gf_load *cards = &analysis->occupancy.cards;
    double hours = analysis->gpu_hours;
    double card_joules = gf_load_joules(cards), sampled = cards->power_mw.weight / cards->held_us;
    struct gf_buffer *line = &out->scratch;

    gf_buffer_printf(line, "%.*f GPU-hours", hours < 0.1 ? 4 : hours < 100 ? 2 : 0, hours);
    if (card_joules >= 0 && sampled < 0.9)
        gf_buffer_printf(line, "; energy %s in the %.0f%% of the time that was sampled",
                         gf_show_energy(card_joules).text, 100 * sampled);
    else if (card_joules >= 0)
        gf_buffer_printf(line, "; energy %s", gf_show_energy(card_joules).text);
    else if (analysis->energy_mj.weight > 0)
        gf_buffer_printf(line, "; energy %s, measured for %.0f of %zu attempts",
                         gf_show_energy(analysis->energy_joules).text, analysis->energy_mj.weight,
                         analysis->attempts);
    else
        gf_buffer_add_text(line, "; energy not measured");
    gf_end_paragraph(out, "Cost");
}

/* As many as fit in about 'width' bytes. */
static void show_versions(struct gf_output *out, const char *label,
                          const struct gf_versions *versions, size_t width, bool with_numbers)
{
    const struct gf_version *list = versions->list.items;
    struct gf_buffer *line = &out->scratch;
    size_t left_out = 0;

    for (size_t i = 0; i < versions->list.count; i++) {
        if (!with_numbers && i && list[i].path == list[i - 1].path)
            continue;
        if (left_out || (i && line->length + strlen(list[i].path) > width))
            left_out++;
        else
            gf_buffer_printf(line, "%s%s%s%s", i ? ", " : "", gf_excerpt(list[i].path, 80).text,
                             with_numbers ? " " : "", with_numbers ? list[i].hash : "");
    }
    if (left_out)
        gf_buffer_printf(line, " and %zu more; see --files TASK", left_out);
    gf_end_paragraph(out, label);
}

static void label_row(struct row *row, const struct gf_slot_record *first,
                      const struct gf_slot_record *last, bool by_host)
{
    gf_buffer_add_text(&row->label, first->host);
    if (!by_host)
        gf_buffer_printf(&row->label, ":%d", first->slot);
    if (first->host != last->host)
        gf_buffer_printf(&row->label, "..%s", last->host);
    else if (!by_host && first->slot != last->slot)
        gf_buffer_printf(&row->label, "-%d", last->slot);
}

/* Deals slots, or whole hosts when there are many of both, evenly into the rows. */
static size_t fill_rows(const struct gf_snapshot *run, const struct gf_load *loads,
                        struct row *rows, size_t limit)
{
    const struct gf_lane *lanes = run->lanes.items;
    size_t count = run->lanes.count, used = 0;
    bool by_host = count > limit && run->hosts > 1;
    size_t per_row = ((by_host ? run->hosts : count) + limit - 1) / GF_MAX(limit, 1);

    for (size_t i = 0; i < count; used++) {
        const struct gf_slot_record *first = &lanes[i].slot->record;

        for (size_t taken = 0; taken < per_row && i < count;) {
            gf_load_add(&rows[used].load, &loads[i++]);
            taken += !by_host ||
                     (i < count && lanes[i].slot->record.host != lanes[i - 1].slot->record.host);
        }
        label_row(&rows[used], first, &lanes[i - 1].slot->record, by_host);
    }
    return used;
}

static void show_row(struct gf_buffer *out, const struct row *row, int label_width, bool sampled)
{
    static const char *const blocks[] = {"·", "▂", "▄", "▆", "█"};
    static const char *const letters[] = {".", ":", "-", "=", "#"};
    const char *const *levels = strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? blocks : letters;
    double busy = round(100 * gf_load_busy_fraction(&row->load));

    gf_add_cell(out, row->label.data, label_width);
    gf_buffer_printf(out, "%6zu  %4s  %4s  ", row->load.attempts, gf_show_percent(busy).text,
                     gf_show_percent(100 - busy).text);
    if (sampled)
        gf_add_figure(out, gf_show_percent(gf_mean_of(row->load.gpu_busy_percent)).text, 4);
    for (int bin = 0; bin < GF_TIMELINE_BINS; bin++) {
        double held_us = row->load.bin_held_us[bin], busy_us = row->load.bin_busy_us[bin];

        gf_buffer_add_text(out, held_us < 1 ? " " : levels[lround(4 * fmin(busy_us / held_us, 1))]);
    }
    gf_buffer_add_char(out, '\n');
}

/* A row that averages several slots would hide one that is mostly idle. */
static void show_least_busy(struct gf_buffer *out, const struct gf_snapshot *run,
                            const struct gf_load *loads)
{
    size_t least = 0;

    for (size_t i = 1; i < run->lanes.count; i++)
        if (gf_load_busy_fraction(&loads[i]) < gf_load_busy_fraction(&loads[least]))
            least = i;

    const struct gf_slot_record *slot = &run->lanes.items[least].slot->record;

    gf_buffer_printf(out, "least busy: %s:%d, %s\n", gf_excerpt(slot->host, 50).text, slot->slot,
                     gf_show_percent(100 * gf_load_busy_fraction(&loads[least])).text);
}

static void show_slots(struct gf_output *out, const struct gf_analysis *analysis, size_t limit)
{
    const struct gf_snapshot *run = analysis->run;
    struct row rows[MAX_ROWS] = {0};
    size_t count = fill_rows(run, analysis->occupancy.lanes, rows, limit), width = 4;
    bool sampled = analysis->occupancy.total.gpu_busy_percent.weight > 0;

    for (size_t i = 0; i < count; i++)
        width = GF_MAX(width, rows[i].label.length);
    width = GF_MIN(width, (size_t)GF_MAX(out->columns - LABEL_NEIGHBOURS_WIDTH, 12));
    gf_buffer_printf(&out->text, "\n%-*s    runs  busy  idle  %s0%*s\n", (int)width,
                     gf_slot_noun(run), sampled ? "util  " : "", GF_TIMELINE_BINS - 1,
                     gf_show_us(run->wall_us).text);
    for (size_t i = 0; i < count; i++) {
        show_row(&out->text, &rows[i], (int)width, sampled);
        gf_buffer_free(&rows[i].label);
    }
    if (count < run->lanes.count)
        show_least_busy(&out->text, run, analysis->occupancy.lanes);
}

static void show_task(struct gf_report *report, const char *label,
                      const struct gf_snapshot_task *task, const char *detail)
{
    gf_buffer_printf(&report->out->text, "%-9stask %u, line %u, %s: ", label,
                     gf_id_of(report->run, task), task->line, detail);
    gf_end_with_task(report->out, task, true);
}

static void show_failures(struct gf_report *report, size_t limit)
{
    const struct gf_snapshot *run = report->run;
    struct gf_buffer *line = &report->out->scratch;
    GF_AUTO_TALLY(causes);
    size_t failed = 0;

    for (size_t i = 0; i < run->order.count; i++) {
        const struct gf_snapshot_attempt *attempt = gf_failure_of(run, run->order.items[i]);

        if (!attempt)
            continue;

        struct gf_cause cause = gf_cause_of(run, attempt);

        gf_tally_add(&causes, cause.text, 1);
        if (failed++ < limit)
            show_task(report, failed == 1 ? "Failed" : "", run->order.items[i], cause.text);
    }
    if (failed > limit) {
        gf_buffer_printf(line, "%zu in all: ", failed);
        gf_tally_print(&causes, 3, line);
        gf_buffer_add_text(line, "; ");
    }
    gf_buffer_add_text(line, "--failed shows the output");
    gf_end_paragraph(report->out, "");
}

static void show_all(struct gf_report *report, struct layout layout)
{
    const struct gf_analysis *analysis = &report->analysis;
    const struct gf_snapshot *run = report->run;
    struct gf_output *out = report->out;

    show_run(report);
    show_times(out, analysis);
    show_versions(out, "Inputs", &analysis->inputs, layout.names, false);
    show_versions(out, "Packages", &analysis->packages, 2 * layout.names, true);
    if (run->lanes.count) {
        show_hardware(out, run, &analysis->occupancy.total);
        if (run->has_cards)
            show_cost(out, analysis);
        show_slots(out, analysis, layout.rows);
    }
    if (analysis->timed_tasks || run->in_state[GF_TASK_FAILED] || analysis->notes.texts.count ||
        analysis->advice.texts.count)
        gf_buffer_add_char(&out->text, '\n');
    for (size_t i = 0; i < layout.tasks && analysis->slowest[i].task; i++)
        show_task(report, i ? "" : "Slowest", analysis->slowest[i].task,
                  gf_show_seconds(analysis->slowest[i].seconds).text);
    if (run->in_state[GF_TASK_FAILED])
        show_failures(report, layout.tasks);
    for (size_t i = 0; i < analysis->notes.texts.count; i++)
        gf_add_paragraph(out, "Note", analysis->notes.texts.items[i]);
    for (size_t i = 0; i < analysis->advice.texts.count; i++)
        gf_add_paragraph(out, "Advice", analysis->advice.texts.items[i]);
}

int gf_view_summary(struct gf_report *report)
{
    struct gf_buffer *text = &report->out->text;

    for (size_t i = 0; i < GF_COUNT(layouts); i++) {
        int lines = 0;

        gf_buffer_clear(text);
        show_all(report, layouts[i]);
        for (size_t at = 0; at < text->length; at++)
            lines += text->data[at] == '\n';
        if (lines < report->out->rows)
            break;
    }
    return 0;
}
