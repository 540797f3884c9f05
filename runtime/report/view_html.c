/* view_html.c - fills the page with data. Records are arrays, whose order page/data.js knows. */
#include <inttypes.h>
#include <string.h>

#include "gpufarm/run/json.h"
#include "views.h"

#define DATA_MARKER "@DATA@"
#define TAILS_KEPT 500

/* Made from page/ by embed-page.sh. */
extern const char gf_page[];

/* Null for a moment of an earlier pass. */
static void add_moment(struct gf_buffer *out, const struct gf_snapshot_session *session,
                       int64_t unix_us)
{
    gf_json_seconds(out, NULL, session->in_pass ? gf_pass_time_us(session, unix_us) : GF_UNKNOWN);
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

static void add_place(struct gf_output *out, const struct gf_snapshot *run,
                      const struct gf_snapshot_place *place)
{
    const struct gf_snapshot_session *session = &run->sessions.items[place->session];

    gf_json_open_array(&out->text, NULL);
    gf_json_text(&out->text, NULL, gf_show_place(&out->scratch, place));
    gf_json_text(&out->text, NULL, place->cpus);
    gf_json_int(&out->text, NULL, session->record.pass);
    gf_json_open_array(&out->text, NULL);
    for (size_t i = 0; i < place->held_count && session->in_pass; i++)
        gf_json_int(&out->text, NULL, run->slots.items[place->held[i]].lane);
    gf_buffer_add_text(&out->text, "]]");
}

static void add_curve(struct gf_buffer *out, const struct gf_snapshot *run,
                      const struct gf_snapshot_slot *slot)
{
    const struct gf_snapshot_session *session = &run->sessions.items[slot->session];

    gf_json_open_array(out, NULL);
    gf_json_int(out, NULL, slot->lane);
    gf_json_seconds(out, NULL, session->offset_us);
    gf_json_open_array(out, NULL);
    for (size_t i = 0; i < slot->samples.count; i++) {
        gf_json_open_array(out, NULL);
        add_moment(out, session, slot->samples.items[i].unix_us);
        gf_json_int(out, NULL, slot->samples.items[i].busy_percent);
        gf_json_int(out, NULL, slot->samples.items[i].memory_bytes);
        gf_json_close_array(out);
    }
    gf_buffer_add_text(out, "]]");
}

static void add_tables(struct gf_output *out, const struct gf_snapshot *run)
{
    gf_json_open_array(&out->text, "strings");
    for (uint32_t i = 0; i <= run->strings.texts.count && gf_output_drain(out); i++)
        gf_json_text(&out->text, NULL, gf_strings_get(&run->strings, i));
    gf_json_close_array(&out->text);
    gf_json_open_object(&out->text, "sets");
    for (size_t i = 0; i < run->sets.count && gf_output_drain(out); i++)
        gf_json_int(&out->text, gf_label("%016" PRIx64, run->sets.items[i].digest).text,
                    run->sets.items[i].lines);
    gf_json_close_object(&out->text);
    gf_json_open_array(&out->text, "places");
    for (size_t i = 0; i < run->places.count && gf_output_drain(out); i++)
        add_place(out, run, &run->places.items[i]);
    gf_json_close_array(&out->text);
    gf_json_open_array(&out->text, "curves");
    for (size_t i = 0; i < run->slots.count && gf_output_drain(out); i++)
        if (run->slots.items[i].in_pass)
            add_curve(&out->text, run, &run->slots.items[i]);
    gf_json_close_array(&out->text);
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

static void add_attempt(struct gf_buffer *out, const struct gf_snapshot *run,
                        const struct gf_snapshot_attempt *attempt)
{
    gf_json_open_array(out, NULL);
    gf_json_int(out, NULL, attempt->number);
    gf_json_int(out, NULL, attempt->outcome);
    gf_json_int(out, NULL, attempt->place);
    add_moment(out, gf_session_of(run, attempt), attempt->start_unix_us);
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
    for (int list = GF_TEXT_INPUTS; list <= GF_TEXT_OUTPUTS; list++)
        gf_json_int(out, NULL, attempt->texts[list] ? (int64_t)attempt->texts[list] : GF_UNKNOWN);
    close_record(out);
}

/* Returns whether it added the end of a failure's output. */
static bool add_task(struct gf_report *report, const struct gf_snapshot_task *task,
                     bool may_add_tail)
{
    const struct gf_snapshot *run = report->run;
    const struct gf_timing_group *group = gf_timings_gather(&report->timings, run, task);
    bool has_tail = may_add_tail && gf_failure_of(run, task);
    struct gf_buffer *out = &report->out->text;

    gf_json_open_array(out, NULL);
    gf_json_int(out, NULL, gf_id_of(run, task));
    gf_json_int(out, NULL, task->line);
    gf_json_int(out, NULL, gf_state_of(run, task));
    gf_json_text(out, NULL, task->command);
    gf_json_open_array(out, NULL);
    GF_EACH_ATTEMPT (attempt, run, task)
        add_attempt(out, run, attempt);
    gf_json_close_array(out);
    gf_json_seconds(out, NULL, gf_median_us(group));
    gf_json_text(out, NULL, task->name);
    gf_json_text(out, NULL, task->tags);
    gf_json_real(out, NULL, group ? group->statistics.spread : NAN);
    gf_json_text(out, NULL, has_tail ? gf_log_tail(report, gf_failure_of(run, task)) : NULL);
    gf_json_text(out, NULL, gf_stale_reason(run, task));
    close_record(out);
    return has_tail;
}

int gf_view_html(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct gf_output *out = report->out;
    const char *marker = strstr(gf_page, DATA_MARKER);
    size_t tails = 0;

    gf_buffer_add(&out->text, gf_page, marker - gf_page);
    gf_output_flush(out);
    out->in_script = true;
    gf_json_open_object(&out->text, NULL);
    gf_json_overview(out, &report->analysis);
    add_names(&out->text);
    add_tables(out, run);
    gf_json_open_array(&out->text, "tasks");
    for (size_t i = 0; i < run->order.count && gf_output_drain(out); i++)
        tails += add_task(report, run->order.items[i], tails < TAILS_KEPT);
    gf_buffer_add_text(&out->text, "]}");
    gf_output_flush(out);
    out->in_script = false;
    gf_buffer_add_text(&out->text, marker + strlen(DATA_MARKER));
    return 0;
}
