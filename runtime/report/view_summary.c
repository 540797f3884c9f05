/* view_summary.c - the default view, which fits a screen however large the run. */
#include <langinfo.h>
#include <string.h>
#include <time.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/text.h"
#include "views.h"

#define MAX_ROWS 16
#define LABEL_NEIGHBOURS_WIDTH (28 + GF_TIMELINE_BINS)

struct layout {
    size_t rows;  /* of slots */
    size_t tasks; /* among the slowest, and among the failed */
};

/* The first that fits the screen is used. */
static const struct layout layouts[] = {
    {MAX_ROWS, GF_SLOWEST_KEPT}, {8, GF_SLOWEST_KEPT}, {8, 1}, {4, 1}, {2, 1},
};

/* A slot, a host or a range of either. */
struct row {
    struct gf_buffer label;
    struct gf_load load;
};

static void show_run(struct gf_report *report)
{
    const struct gf_snapshot_session *session = gf_latest_session(report->run);
    size_t sessions = report->analysis.occupancy.sessions;
    struct gf_buffer *line = &report->out->scratch;
    time_t end = session->end_unix_us / GF_SECOND;
    struct tm local;
    char when[64];

    gf_add_excerpt(line, report->run->name, 200);
    gf_buffer_printf(line, ", %s", gf_session_status(session));
    if (!session->is_live && end && localtime_r(&end, &local) &&
        strftime(when, sizeof when, "%F %R", &local))
        gf_buffer_printf(line, " %s%s", session->finished ? "" : "after ", when);
    if (session->finish.reason) {
        gf_buffer_add_text(line, " (");
        gf_add_excerpt(line, session->finish.reason, 120);
        gf_buffer_add_char(line, ')');
    }
    if (report->run->pass > 1)
        gf_buffer_printf(line, ", pass %u", report->run->pass);
    if (sessions > 1)
        gf_buffer_printf(line, ", %zu sessions", sessions);
    gf_end_paragraph(report->out, "Run");
    gf_add_states(line, report->run);
    gf_end_paragraph(report->out, "Outcome");
}

static void show_times(struct gf_report *report)
{
    const struct gf_analysis *analysis = &report->analysis;
    const struct gf_occupancy *occupancy = &analysis->occupancy;
    struct gf_buffer *line = &report->out->scratch;

    gf_buffer_printf(line, "%s wall", gf_show_us(occupancy->wall_us).text);
    if (occupancy->lower_bound_us)
        gf_buffer_printf(line, ", %.2fx the lower bound of %s",
                         (double)occupancy->wall_us / (double)occupancy->lower_bound_us,
                         gf_show_us(occupancy->lower_bound_us).text);
    if (analysis->timed_tasks)
        gf_buffer_printf(line, "; median task %s", gf_show_seconds(analysis->median_seconds).text);
    gf_end_paragraph(report->out, "Time");
    if (analysis->repeat_spread >= 0)
        gf_buffer_printf(line, "typical spread %.1f%%, %zu outlier%s; --tasks has each task's",
                         100 * analysis->repeat_spread, analysis->outliers,
                         gf_plural(analysis->outliers));
    gf_end_paragraph(report->out, "Repeats");
}

static void show_hardware(struct gf_report *report)
{
    const struct gf_occupancy *occupancy = &report->analysis.occupancy;
    struct gf_buffer *line = &report->out->scratch;
    struct gf_tally models = {0};

    for (size_t i = 0; i < occupancy->lanes.count; i++)
        gf_tally_add(&models, occupancy->lanes.items[i].slot->record.model, 1);
    gf_buffer_printf(line, "%zu on %zu host%s, %s busy", occupancy->lanes.count, occupancy->hosts,
                     gf_plural(occupancy->hosts),
                     gf_show_percent(100 * gf_load_busy_fraction(&occupancy->total)).text);
    gf_buffer_add_text(line, models.counts.count ? ": " : "");
    gf_tally_print(&models, 2, line);
    gf_end_paragraph(report->out, occupancy->has_cards ? "Cards" : "Slots");
    gf_tally_free(&models);
}

static void show_idle_time(struct gf_report *report)
{
    static const char *const causes[] = {"start-up", "gaps", "dependencies", "tail", "out of use"};
    const struct gf_load *total = &report->analysis.occupancy.total;

    for (int cause = 0; cause < GF_IDLE_CAUSES && total->held_us > 0; cause++)
        if (cause != GF_IDLE_RETIRED || total->idle_us[cause] > 0)
            gf_buffer_printf(&report->out->scratch, "%s%s %.1f%%", cause ? ", " : "", causes[cause],
                             100 * total->idle_us[cause] / total->held_us);
    gf_end_paragraph(report->out, "Idle");
}

static void show_cost(struct gf_report *report)
{
    const struct gf_analysis *analysis = &report->analysis;
    const struct gf_load *cards = &analysis->occupancy.cards;
    double hours = gf_gpu_hours(analysis, cards->held_us);
    double card_joules = gf_load_joules(cards), sampled = cards->power_mw.weight / cards->held_us;
    struct gf_buffer *line = &report->out->scratch;

    if (!analysis->occupancy.has_cards)
        return;
    gf_buffer_printf(line, "%.*f GPU-hours", hours < 0.1 ? 4 : hours < 100 ? 2 : 0, hours);
    if (card_joules >= 0 && sampled < 0.9)
        gf_buffer_printf(line, "; energy %s in the %.0f%% of the time that was sampled",
                         gf_show_energy(card_joules).text, 100 * sampled);
    else if (card_joules >= 0)
        gf_buffer_printf(line, "; energy %s", gf_show_energy(card_joules).text);
    else if (analysis->energy_mj.weight > 0)
        gf_buffer_printf(line, "; energy %s, measured for %.0f of %zu attempts",
                         gf_show_energy(gf_task_joules(analysis)).text, analysis->energy_mj.weight,
                         analysis->attempts);
    else
        gf_buffer_add_text(line, "; energy not measured");
    gf_end_paragraph(report->out, "Cost");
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
static size_t fill_rows(const struct gf_occupancy *occupancy, struct row *rows, size_t limit)
{
    const struct gf_lane *lanes = occupancy->lanes.items;
    size_t count = occupancy->lanes.count, used = 0;
    bool by_host = count > limit && occupancy->hosts > 1;
    size_t per_row = ((by_host ? occupancy->hosts : count) + limit - 1) / GF_MAX(limit, 1);

    for (size_t i = 0; i < count; used++) {
        const struct gf_slot_record *first = &lanes[i].slot->record;

        for (size_t taken = 0; taken < per_row && i < count;) {
            gf_load_add(&rows[used].load, &lanes[i++].load);
            taken += !by_host ||
                     (i < count && lanes[i].slot->record.host != lanes[i - 1].slot->record.host);
        }
        label_row(&rows[used], first, &lanes[i - 1].slot->record, by_host);
    }
    return used;
}

static void add_timeline(struct gf_buffer *out, const struct gf_load *load)
{
    static const char *const blocks[] = {"·", "▂", "▄", "▆", "█"};
    static const char *const letters[] = {".", ":", "-", "=", "#"};
    const char *const *levels = strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? blocks : letters;

    for (int bin = 0; bin < GF_TIMELINE_BINS; bin++) {
        double held_us = load->bin_held_us[bin];

        gf_buffer_add_text(
            out, held_us < 1 ? " " : levels[lround(4 * fmin(load->bin_busy_us[bin] / held_us, 1))]);
    }
    gf_buffer_add_char(out, '\n');
}

static void show_row(struct gf_buffer *out, const struct row *row, int label_width, bool sampled)
{
    double busy = round(100 * gf_load_busy_fraction(&row->load));

    gf_add_cell(out, row->label.data, label_width);
    gf_add_figure(out, gf_show_count(row->load.attempts).text, 6);
    gf_add_figure(out, gf_show_percent(busy).text, 4);
    gf_add_figure(out, gf_show_percent(100 - busy).text, 4);
    if (sampled)
        gf_add_figure(out, gf_show_percent(gf_mean_of(row->load.gpu_busy_percent)).text, 4);
    add_timeline(out, &row->load);
}

/* A row that averages several slots would hide one that is mostly idle. */
static void show_least_busy(struct gf_report *report)
{
    const struct gf_occupancy *occupancy = &report->analysis.occupancy;
    const struct gf_lane *least = occupancy->lanes.items;

    for (size_t i = 1; i < occupancy->lanes.count; i++)
        if (gf_load_busy_fraction(&occupancy->lanes.items[i].load) <
            gf_load_busy_fraction(&least->load))
            least = &occupancy->lanes.items[i];
    gf_buffer_add_text(&report->out->text, "least busy: ");
    gf_add_excerpt(&report->out->text, least->slot->record.host, 50);
    gf_buffer_printf(&report->out->text, ":%d, %s\n", least->slot->record.slot,
                     gf_show_percent(100 * gf_load_busy_fraction(&least->load)).text);
}

static void show_slots(struct gf_report *report, struct layout layout)
{
    const struct gf_occupancy *occupancy = &report->analysis.occupancy;
    struct gf_buffer *out = &report->out->text;
    struct row rows[MAX_ROWS] = {0};
    size_t count = fill_rows(occupancy, rows, layout.rows), width = 4;
    bool sampled = occupancy->total.gpu_busy_percent.weight > 0;

    for (size_t i = 0; i < count; i++)
        width = GF_MAX(width, rows[i].label.length);
    width = GF_MIN(width, (size_t)GF_MAX(report->out->columns - LABEL_NEIGHBOURS_WIDTH, 12));
    gf_buffer_printf(out, "\n%-*s    runs  busy  idle  %s0%*s\n", (int)width,
                     gf_slot_noun(occupancy), sampled ? "util  " : "", GF_TIMELINE_BINS - 1,
                     gf_show_us(occupancy->wall_us).text);
    for (size_t i = 0; i < count; i++) {
        show_row(out, &rows[i], (int)width, sampled);
        gf_buffer_free(&rows[i].label);
    }
    if (count < occupancy->lanes.count)
        show_least_busy(report);
}

static void show_task(struct gf_report *report, const char *label, uint32_t id, const char *detail)
{
    const struct gf_snapshot_task *task = &report->run->tasks.items[id];

    gf_buffer_printf(&report->out->text, "%-9stask %u, line %u, %s: ", label, id, task->line,
                     detail);
    gf_end_line(report->out, gf_show_task(&report->out->scratch, task), true);
    gf_buffer_clear(&report->out->scratch);
}

static void show_failures(struct gf_report *report, struct layout layout)
{
    const struct gf_snapshot *run = report->run;
    size_t failed = run->in_state[GF_TASK_FAILED], shown = 0;
    struct gf_tally causes = {0};

    if (!failed)
        return;
    for (size_t i = 0; i < run->order.count; i++) {
        const struct gf_snapshot_task *task = &run->tasks.items[run->order.items[i]];
        const struct gf_snapshot_attempt *attempt = gf_failure_of(run, task);

        if (!attempt)
            continue;

        struct gf_cause cause = gf_cause_of(run, attempt);

        gf_tally_add(&causes, cause.text, 1);
        if (shown++ < layout.tasks)
            show_task(report, shown == 1 ? "Failed" : "", run->order.items[i], cause.text);
    }
    if (failed > layout.tasks) {
        gf_buffer_printf(&report->out->scratch, "%zu in all: ", failed);
        gf_tally_print(&causes, 3, &report->out->scratch);
        gf_buffer_add_text(&report->out->scratch, "; ");
    }
    gf_buffer_add_text(&report->out->scratch, "--failed shows the output");
    gf_end_paragraph(report->out, "");
    gf_tally_free(&causes);
}

static void show_remarks(struct gf_report *report, const char *label,
                         const struct gf_strings *remarks)
{
    for (size_t i = 0; i < remarks->texts.count; i++)
        gf_add_paragraph(report->out, label, remarks->texts.items[i]);
}

static void show_all(struct gf_report *report, struct layout layout)
{
    const struct gf_analysis *analysis = &report->analysis;

    show_run(report);
    show_times(report);
    if (analysis->occupancy.lanes.count) {
        show_hardware(report);
        show_idle_time(report);
        show_cost(report);
        show_slots(report, layout);
    }
    if (analysis->timed_tasks || report->run->in_state[GF_TASK_FAILED] ||
        analysis->notes.texts.count || analysis->advice.texts.count)
        gf_buffer_add_char(&report->out->text, '\n');
    for (size_t i = 0; i < layout.tasks && analysis->slowest[i].id; i++)
        show_task(report, i ? "" : "Slowest", analysis->slowest[i].id,
                  gf_show_seconds(analysis->slowest[i].seconds).text);
    show_failures(report, layout);
    show_remarks(report, "Note", &analysis->notes);
    show_remarks(report, "Advice", &analysis->advice);
}

static int count_lines(const struct gf_buffer *text)
{
    int count = 0;

    for (size_t i = 0; i < text->length; i++)
        count += text->data[i] == '\n';
    return count;
}

int gf_view_summary(struct gf_report *report)
{
    gf_buffer_clear(&report->out->scratch);
    for (size_t i = 0; i < GF_COUNT(layouts); i++) {
        gf_buffer_clear(&report->out->text);
        show_all(report, layouts[i]);
        if (count_lines(&report->out->text) < report->out->rows)
            break;
    }
    return 0;
}
