/* view_json.c - the whole run as one object, or as lines, streamed task by task. */
#include "gpufarm/run/json.h"
#include "views.h"

static void add_time(struct gf_buffer *out, const char *key, double duration_us)
{
    gf_json_seconds(out, key, llround(fmin(duration_us, 9e18)));
}

/* Lines of "key=value"; or, with a blank as 'separator', of "hash path" for an object by path. */
static void add_pairs(struct gf_output *out, const char *name, const char *lines, char separator)
{
    bool swaps = separator == ' ';

    gf_json_open_object(&out->text, name);
    for (struct gf_pair pair; gf_next_pair(&lines, separator, &out->scratch, &pair);) {
        gf_json_text(&out->text, NULL, swaps ? pair.value : pair.key); /* escaped as a value is */
        gf_buffer_add_char(&out->text, ':');
        gf_json_text(&out->text, NULL, swaps ? pair.key : pair.value);
    }
    gf_json_close_object(&out->text);
}

static void add_load(struct gf_buffer *out, const struct gf_load *load)
{
    static const char *const causes[] = {"startup", "gaps", "dependencies", "tail", "retired"};

    gf_json_real(out, "busy_fraction", gf_load_busy_fraction(load));
    add_time(out, "busy_seconds", load->busy_us);
    add_time(out, "idle_seconds", fmax(load->held_us - load->busy_us, 0));
    gf_json_open_object(out, "idle_seconds_by_cause");
    for (int cause = 0; cause < GF_IDLE_CAUSES; cause++)
        add_time(out, causes[cause], load->idle_us[cause]);
    gf_json_close_object(out);
    gf_json_real(out, "gpu_busy_percent", gf_mean_of(load->gpu_busy_percent));
    gf_json_real(out, "card_energy_joules", gf_load_joules(load));
}

static void add_summary(struct gf_buffer *out, const struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = analysis->run;

    gf_json_open_object(out, "summary");
    gf_json_text(out, "status", gf_session_status(gf_latest_session(run)));
    gf_json_int(out, "pass", gf_run_pass(run->state));
    gf_json_int(out, "tasks", (int64_t)run->order.count);
    for (int state = 0; state < GF_TASK_STATES; state++)
        gf_json_int(out, gf_task_state_name(state), (int64_t)run->in_state[state]);
    gf_json_int(out, "attempts", (int64_t)analysis->attempts);
    gf_json_seconds(out, "wall_seconds", run->wall_us);
    gf_json_seconds(out, "lower_bound_seconds", analysis->occupancy.lower_bound_us);
    gf_json_real(out, "median_seconds", analysis->median_seconds);
    add_load(out, &analysis->occupancy.total);
    gf_json_real(out, "gpu_hours", analysis->gpu_hours);
    gf_json_real(out, "busy_gpu_hours", analysis->busy_gpu_hours);
    gf_json_real(out, "energy_joules", analysis->energy_joules);
    gf_json_close_object(out);
}

static void add_remarks(struct gf_buffer *out, const char *key, const struct gf_strings *remarks)
{
    gf_json_open_array(out, key);
    for (size_t i = 0; i < remarks->texts.count; i++)
        gf_json_text(out, NULL, remarks->texts.items[i]);
    gf_json_close_array(out);
}

static void add_session(struct gf_output *output, const struct gf_snapshot_session *session)
{
    const struct gf_session_record *record = &session->record;
    struct gf_buffer *out = &output->text;

    gf_json_open_object(out, NULL);
    gf_json_int(out, "number", record->number);
    gf_json_int(out, "pass", record->pass);
    gf_json_text(out, "status", gf_session_status(session));
    gf_json_seconds(out, "start", record->start_unix_us ? record->start_unix_us : GF_UNKNOWN);
    gf_json_seconds(out, "seconds", session->end_unix_us - record->start_unix_us);
    gf_json_int(out, "exit_status", session->finished ? session->finish.exit_status : GF_UNKNOWN);
    gf_json_text(out, "stop_reason", session->finish.reason);
    gf_json_text(out, "command_line", record->command_line);
    gf_json_text(out, "task_file", record->task_file);
    gf_json_text(out, "directory", record->directory);
    gf_json_text(out, "job_id", record->job_id);
    gf_json_text(out, "version", record->version);
    gf_json_text(out, "mpi_version", record->mpi_version);
    gf_json_text(out, "git_commit", session->context.git_commit);
    if (session->context.git_dirty < 0)
        gf_json_text(out, "git_dirty", NULL);
    else
        gf_json_bool(out, "git_dirty", session->context.git_dirty);
    gf_json_text(out, "modules", session->context.modules);
    add_pairs(output, "variables", session->context.variables, '=');
    gf_json_close_object(out);
}

static void add_lane(struct gf_buffer *out, const struct gf_lane *lane, const struct gf_load *load)
{
    const struct gf_slot_record *record = &lane->slot->record;

    gf_json_open_object(out, NULL);
    gf_json_text(out, "host", record->host);
    gf_json_int(out, "slot", record->slot);
    gf_json_text(out, "gpu", record->uuid);
    gf_json_text(out, "vendor", record->vendor);
    gf_json_text(out, "model", record->model);
    gf_json_text(out, "pci", record->pci);
    gf_json_int(out, "memory_bytes", record->vendor ? record->memory_bytes : GF_UNKNOWN);
    gf_json_text(out, "driver_version", record->driver_version);
    gf_json_text(out, "runtime_version", record->runtime_version);
    gf_json_text(out, "cpus", record->cpus);
    gf_json_text(out, "numa", record->numa);
    gf_json_text(out, "cpu_model", record->cpu_model);
    gf_json_text(out, "retired", lane->retired_reason);
    gf_json_int(out, "attempts", (int64_t)load->attempts);
    add_load(out, load);
    gf_json_close_object(out);
}

void gf_json_overview(struct gf_output *out, const struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = analysis->run;
    struct gf_buffer *text = &out->text;

    gf_json_int(text, "schema", GF_REPORT_SCHEMA);
    gf_json_text(text, "run_dir", run->dir);
    add_summary(text, analysis);
    gf_json_text(text, "damage", run->damage);
    add_remarks(text, "notes", &analysis->notes);
    add_remarks(text, "advice", &analysis->advice);
    gf_json_packages(text, &analysis->packages);
    gf_json_open_array(text, "sessions");
    for (size_t i = 0; i < run->sessions.count; i++)
        add_session(out, &run->sessions.items[i]);
    gf_json_close_array(text);
    gf_json_open_array(text, "slots");
    for (size_t i = 0; i < run->lanes.count && gf_output_drain(out); i++)
        add_lane(text, &run->lanes.items[i], &analysis->occupancy.lanes[i]);
    gf_json_close_array(text);
}

static void add_place(struct gf_buffer *out, const struct gf_snapshot_place *place,
                      const struct gf_snapshot_slot *slots)
{
    gf_json_text(out, "host", place->host);
    gf_json_int(out, "slot", place->slot);
    gf_json_open_array(out, "slots");
    for (size_t i = 0; i < place->held_count; i++)
        gf_json_int(out, NULL, slots[place->held[i]].record.slot);
    gf_json_close_array(out);
    gf_json_open_array(out, "gpus");
    for (size_t i = 0; i < place->held_count; i++)
        if (slots[place->held[i]].record.vendor)
            gf_json_text(out, NULL, slots[place->held[i]].record.uuid);
    gf_json_close_array(out);
    gf_json_text(out, "cpus", place->cpus);
}

static void add_column(struct gf_output *output, const struct gf_field *field,
                       const struct gf_record *record)
{
    struct gf_buffer *out = &output->text;
    const struct gf_column *column = &field->column;
    const void *value = (const char *)record + field->offset;

    if (field->kind == GF_FIELD_FLAGS)
        gf_json_flags(out, record->attempt.flags);
    else if (value == &record->attempt.texts[GF_TEXT_SCRIPTS])
        add_pairs(output, column->name, *(const char *const *)value, ' ');
    else if (field->kind == GF_FIELD_TEXT)
        gf_json_text(out, column->name, *(const char *const *)value);
    else if (column->unit == GF_SECOND)
        gf_json_seconds(out, column->name, gf_field_number(field, value));
    else if (column->unit)
        gf_json_real(out, column->name, (double)gf_field_number(field, value) / column->unit);
    else
        gf_json_int(out, column->name, gf_field_number(field, value));
}

static void add_attempt(struct gf_report *report, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = report->run;
    const struct gf_snapshot_session *session = gf_session_of(run, attempt);
    struct gf_record record = gf_record_of(run, attempt);
    struct gf_buffer *out = &report->out->text;

    gf_json_open_object(out, NULL);
    gf_json_int(out, "number", attempt->number);
    gf_json_int(out, "session", session->record.number);
    gf_json_int(out, "pass", session->record.pass);
    gf_json_int(out, "repeat", attempt->repeat);
    gf_json_text(out, "outcome", gf_outcome_name(attempt->outcome));
    gf_json_text(out, "cause", gf_has_cause(attempt) ? gf_cause_of(run, attempt).text : NULL);
    add_place(out, gf_place_of(run, attempt), run->slots.items);
    gf_json_text(out, "gpu_model", gf_model_of(run, attempt));
    for (size_t i = 0; run->columns[i]; i++)
        add_column(report->out, run->columns[i], &record);
    gf_json_lists(report->out, run, attempt);
    gf_json_text(out, "log", gf_log_of(run, attempt, &report->out->scratch));
    gf_json_close_object(out);
}

static void add_group(struct gf_report *report, const struct gf_timing_group *group)
{
    struct gf_buffer *out = &report->out->text;

    gf_json_open_object(out, NULL);
    gf_json_text(out, "gpu_model", group->model);
    add_pairs(report->out, "scripts", gf_strings_get(&report->run->strings, group->scripts), ' ');
    gf_json_int(out, "count", (int64_t)group->statistics.count);
    gf_json_real(out, "median_seconds", group->statistics.median);
    gf_json_real(out, "min_seconds", group->statistics.min);
    gf_json_real(out, "max_seconds", group->statistics.max);
    gf_json_real(out, "spread_seconds", group->statistics.spread);
    gf_json_open_array(out, "outliers");
    for (size_t i = 0; i < group->statistics.count; i++)
        if (gf_is_outlier(&group->statistics, group->seconds[i]))
            gf_json_int(out, NULL, group->attempts[i]->number);
    gf_json_close_array(out);
    gf_json_close_object(out);
}

static void add_task(struct gf_report *report, const struct gf_snapshot_task *task)
{
    const struct gf_snapshot *run = report->run;
    const struct gf_timing_group *group = gf_timings_gather(&report->timings, run, task);
    struct gf_buffer *out = &report->out->text;

    gf_json_open_object(out, NULL);
    gf_json_int(out, "id", gf_id_of(run, task));
    gf_json_int(out, "source", task->source);
    gf_json_int(out, "line", task->line);
    gf_json_text(out, "name", task->name);
    gf_json_text(out, "command", task->command);
    gf_json_text(out, "dir", gf_strings_get(&run->strings, task->dir));
    add_pairs(report->out, "tags", task->tags, '=');
    gf_json_text(out, "state", gf_task_state_name(gf_state_of(run, task)));
    gf_json_text(out, "stale_reason", gf_stale_reason(run, task));
    gf_json_seconds(out, "seconds", gf_median_us(group));
    gf_json_open_array(out, "statistics");
    for (size_t i = 0; report->timings.attempts.count > 1 && i < report->timings.groups.count; i++)
        add_group(report, &report->timings.groups.items[i]);
    gf_json_close_array(out);
    gf_buffer_add_text(out, report->in_lines ? "}\n[" : ",\"attempts\":[");
    GF_EACH_ATTEMPT (attempt, run, task)
        add_attempt(report, attempt);
    gf_buffer_add_text(out, report->in_lines ? "]\n" : "]}");
}

int gf_view_json(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct gf_output *out = report->out;

    gf_json_open_object(&out->text, NULL);
    gf_json_overview(out, &report->analysis);
    gf_json_sets(out, run);
    gf_buffer_add_text(&out->text, report->in_lines ? "}\n" : ",\"tasks\":[");
    for (size_t i = 0; i < run->order.count && gf_output_drain(out); i++)
        add_task(report, run->order.items[i]);
    gf_buffer_add_text(&out->text, report->in_lines ? "" : "]}\n");
    return 0;
}
