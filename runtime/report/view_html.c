/* view_html.c - fills the page with data. Records are arrays, whose order page/data.js knows. */
#include <string.h>

#include "gpufarm/run/json.h"
#include "gpufarm/run/logs.h"
#include "views.h"

#define DATA_MARKER "@DATA@"
#define TAILS_KEPT 500

/* Made from page/ by embed-page.sh. */
extern const char gf_page[];

/* Null for a moment of an earlier pass. */
static void add_moment(struct gf_report *report, uint32_t session, int64_t unix_us)
{
    const struct gf_snapshot *run = report->run;

    gf_json_seconds(&report->out->text, NULL,
                    gf_in_pass(run, &run->sessions.items[session])
                        ? gf_pass_time_us(&report->analysis.occupancy, run, session, unix_us)
                        : GF_UNKNOWN);
}

static void add_names(struct gf_buffer *out)
{
    gf_json_open_array(out, "state_names");
    for (int state = 0; state < GF_TASK_STATES; state++)
        gf_json_text(out, NULL, gf_task_state_name(state));
    gf_json_close_array(out);
    gf_json_open_array(out, "outcome_names");
    for (int outcome = 0; outcome < GF_OUTCOMES; outcome++)
        gf_json_text(out, NULL, gf_outcome_name(outcome));
    gf_json_close_array(out);
    gf_json_open_array(out, "flag_names");
    for (int bit = 0; gf_flag_name(bit); bit++)
        gf_json_text(out, NULL, gf_flag_name(bit));
    gf_json_close_array(out);
}

static void add_strings(struct gf_report *report)
{
    const struct gf_strings *strings = &report->run->strings;

    gf_json_open_array(&report->out->text, "strings");
    for (uint32_t i = 0; i <= strings->texts.count && gf_output_drain(report->out); i++)
        gf_json_text(&report->out->text, NULL, gf_strings_get(strings, i));
    gf_json_close_array(&report->out->text);
}

static void add_places(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct gf_buffer *out = &report->out->text;

    gf_json_open_array(out, "places");
    for (size_t i = 0; i < run->places.count && gf_output_drain(report->out); i++) {
        const struct gf_snapshot_place *place = &run->places.items[i];
        const struct gf_snapshot_session *session = &run->sessions.items[place->session];

        gf_json_open_array(out, NULL);
        gf_json_text(out, NULL, gf_show_place(&report->out->scratch, place));
        gf_json_text(out, NULL, place->cpus);
        gf_json_int(out, NULL, session->record.pass);
        gf_json_open_array(out, NULL);
        for (size_t held = 0; held < place->held_count && gf_in_pass(run, session); held++)
            gf_json_int(out, NULL, report->analysis.occupancy.lane_of_slot[place->held[held]]);
        gf_json_close_array(out);
        gf_json_close_array(out);
    }
    gf_json_close_array(out);
}

static void add_curve(struct gf_report *report, size_t index)
{
    const struct gf_snapshot_slot *slot = &report->run->slots.items[index];
    struct gf_buffer *out = &report->out->text;

    gf_json_open_array(out, NULL);
    gf_json_int(out, NULL, report->analysis.occupancy.lane_of_slot[index]);
    gf_json_seconds(out, NULL, report->analysis.occupancy.session_offset_us[slot->session]);
    gf_json_open_array(out, NULL);
    for (size_t i = 0; i < slot->samples.count; i++) {
        gf_json_open_array(out, NULL);
        add_moment(report, slot->session, slot->samples.items[i].unix_us);
        gf_json_int(out, NULL, slot->samples.items[i].busy_percent);
        gf_json_int(out, NULL, slot->samples.items[i].memory_bytes);
        gf_json_close_array(out);
    }
    gf_json_close_array(out);
    gf_json_close_array(out);
}

static void add_curves(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;

    gf_json_open_array(&report->out->text, "curves");
    for (size_t i = 0; i < run->slots.count && gf_output_drain(report->out); i++)
        if (gf_in_pass(run, &run->sessions.items[run->slots.items[i].session]))
            add_curve(report, i);
    gf_json_close_array(&report->out->text);
}

/* Most of the later members are null in most runs, and a missing one reads the same. */
static void close_record(struct gf_buffer *out)
{
    static const char unknown[] = ",null";

    while (out->length > strlen(unknown) &&
           memcmp(out->data + out->length - strlen(unknown), unknown, strlen(unknown)) == 0)
        out->length -= strlen(unknown);
    gf_json_close_array(out);
}

static void add_attempt(struct gf_report *report, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = report->run;
    struct gf_buffer *out = &report->out->text;

    gf_json_open_array(out, NULL);
    gf_json_int(out, NULL, attempt->number);
    gf_json_int(out, NULL, attempt->outcome);
    gf_json_int(out, NULL, attempt->place);
    add_moment(report, gf_place_of(run, attempt)->session, attempt->start_unix_us);
    gf_json_seconds(out, NULL, gf_held_until_us(run, attempt) - attempt->start_unix_us);
    gf_json_int(out, NULL, attempt->wall_us >= 0);
    gf_json_int(out, NULL, attempt->flags);
    gf_json_int(out, NULL, attempt->texts[GF_TEXT_SCRIPTS]);
    gf_json_int(out, NULL, attempt->texts[GF_TEXT_COLD_REASON]);
    gf_json_seconds(out, NULL, attempt->usage.cpu_us);
    gf_json_int(out, NULL, attempt->usage.max_rss_bytes);
    gf_json_text(out, NULL, attempt->log);
    gf_json_int(out, NULL, attempt->usage.gpu_busy_percent);
    gf_json_int(out, NULL, attempt->usage.gpu_memory_bytes);
    gf_json_int(out, NULL, attempt->usage.gpu_energy_mj);
    gf_json_text(out, NULL, gf_has_cause(attempt) ? gf_cause_of(run, attempt).text : NULL);
    close_record(out);
}

/* Returns whether it added the end of a failure's output, which it does not without 'logs'. */
static bool add_task(struct gf_report *report, uint32_t id, struct gf_log_reader *logs)
{
    const struct gf_snapshot *run = report->run;
    const struct gf_snapshot_task *task = &run->tasks.items[id];
    const struct gf_timing_group *group = gf_timings_gather(&report->timings, run, task);
    bool has_tail = logs && gf_failure_of(run, task);
    struct gf_buffer *out = &report->out->text;

    gf_json_open_array(out, NULL);
    gf_json_int(out, NULL, id);
    gf_json_int(out, NULL, task->line);
    gf_json_int(out, NULL, task->state);
    gf_json_text(out, NULL, task->command);
    gf_json_open_array(out, NULL);
    GF_EACH_ATTEMPT (attempt, run, task)
        add_attempt(report, attempt);
    gf_json_close_array(out);
    gf_json_seconds(out, NULL, gf_median_us(group));
    gf_json_text(out, NULL, task->name);
    gf_json_text(out, NULL, task->tags);
    gf_json_real(out, NULL, group ? group->statistics.spread : NAN);
    if (has_tail) {
        gf_log_tail(logs, gf_failure_of(run, task), &report->out->scratch);
        gf_json_text(out, NULL, report->out->scratch.data);
    }
    close_record(out);
    return has_tail;
}

int gf_view_html(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct gf_output *out = report->out;
    struct gf_log_reader *logs = gf_log_reader_create(run->dir);
    const char *marker = strstr(gf_page, DATA_MARKER);
    size_t tails = 0;

    gf_buffer_add(&out->text, gf_page, marker - gf_page);
    gf_output_flush(out);
    out->in_script = true;
    gf_json_open_object(&out->text, NULL);
    gf_json_overview(out, &report->analysis);
    add_names(&out->text);
    add_strings(report);
    add_places(report);
    add_curves(report);
    gf_json_open_array(&out->text, "tasks");
    for (size_t i = 0; i < run->order.count && gf_output_drain(out); i++)
        tails += add_task(report, run->order.items[i], tails < TAILS_KEPT ? logs : NULL);
    gf_buffer_add_text(&out->text, "]}");
    gf_output_flush(out);
    out->in_script = false;
    gf_buffer_add_text(&out->text, marker + strlen(DATA_MARKER));
    gf_log_reader_destroy(logs);
    return 0;
}
