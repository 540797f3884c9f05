/* view_comparison.c - a comparison as a table or as JSON. */
#include "gpufarm/run/json.h"
#include "views.h"

#define DIFFERENCES_SHOWN 20

static const char *const side_names[] = {"run", "other"};
static const char *const verdict_names[GF_VERDICTS] = {"faster", "slower", "within_noise",
                                                       "unknown"};

static void show_match(struct gf_output *out, const struct gf_comparison *comparison,
                       const struct gf_match *match)
{
    static const char *const verdicts[GF_VERDICTS] = {"faster", "slower", "noise", "?"};
    uint32_t id = gf_matched(comparison, match, 0)->task_id;
    struct gf_buffer *text = &out->text;

    gf_add_figure(text, gf_show_count(id).text, 7);
    gf_add_figure(text, gf_show_seconds(match->seconds[1]).text, 7);
    gf_add_figure(text, gf_show_seconds(match->seconds[0]).text, 7);
    gf_buffer_printf(text, "%6.2fx  %3u/%-3u  %-7s  ", gf_ratio(match), match->count[1],
                     match->count[0], verdicts[match->verdict]);
    if (comparison->has_several_models) {
        const char *ours = gf_matched_model(comparison, match, 0);
        const char *theirs = gf_matched_model(comparison, match, 1);

        gf_buffer_add_char(text, '[');
        if (gf_order_texts(ours, theirs) != 0)
            gf_buffer_printf(text, "%s -> ", gf_excerpt(theirs ? theirs : "no GPU", 32).text);
        gf_buffer_printf(text, "%s] ", gf_excerpt(ours ? ours : "no GPU", 32).text);
    }
    if (match->flags)
        gf_buffer_printf(text, "[%s] ", gf_show_flags(match->flags).text);
    gf_end_with_task(out, &comparison->runs[0]->tasks.items[id], false);
}

static void show_side(struct gf_output *out, const char *label, const struct gf_snapshot *run,
                      size_t only_there)
{
    gf_buffer_printf(&out->scratch, "%s, %s wall, ", gf_excerpt(run->name, 200).text,
                     gf_show_us(run->wall_us).text);
    gf_add_states(&out->scratch, run);
    if (only_there)
        gf_buffer_printf(&out->scratch, "; %zu only there", only_there);
    gf_end_paragraph(out, label);
}

static void show_verdicts(struct gf_output *out, const struct gf_comparison *comparison)
{
    const size_t *verdicts = comparison->verdicts;
    struct gf_buffer *line = &out->scratch;

    if (comparison->timed)
        gf_buffer_printf(line,
                         "the run's tasks took %.2fx the other's time (geometric mean of %zu)",
                         comparison->mean_ratio, comparison->timed);
    else
        gf_buffer_add_text(line, "none: no task with the same name or command succeeded in both");
    if (comparison->untimed)
        gf_buffer_printf(line, "; %zu more did not succeed in both", comparison->untimed);
    gf_end_paragraph(out, "Ratio");
    if (verdicts[GF_VERDICT_UNKNOWN] < comparison->matches.count)
        gf_buffer_printf(line, "%zu faster, %zu slower, %zu within the noise",
                         verdicts[GF_VERDICT_FASTER], verdicts[GF_VERDICT_SLOWER],
                         verdicts[GF_VERDICT_WITHIN_NOISE]);
    gf_end_paragraph(out, "Verdict");
    if (verdicts[GF_VERDICT_UNKNOWN])
        gf_buffer_printf(line,
                         "unknown for %s timed only once on a side: run both with "
                         "--repeat 5 to tell differences from noise",
                         gf_show_counted(verdicts[GF_VERDICT_UNKNOWN], "task").text);
    gf_end_paragraph(out, "Noise");
}

static void show_differences(struct gf_output *out, const struct gf_difference *list, size_t count)
{
    for (size_t i = 0; i < GF_MIN(count, DIFFERENCES_SHOWN); i++) {
        gf_buffer_printf(&out->scratch, "%s: %s -> %s", gf_excerpt(list[i].subject, 200).text,
                         list[i].text[1], list[i].text[0]);
        gf_end_paragraph(out, i ? "" : "Changed");
    }
    if (count > DIFFERENCES_SHOWN)
        gf_buffer_printf(&out->scratch, "and %zu more, which --json lists",
                         count - DIFFERENCES_SHOWN);
    else if (!count)
        gf_buffer_add_text(&out->scratch, "nothing recorded of hardware, drivers, code or data");
    gf_end_paragraph(out, count ? "" : "Changed");
}

int gf_view_comparison(struct gf_report *report)
{
    const struct gf_comparison *comparison = &report->comparison;
    struct gf_output *out = report->out;

    if (comparison->timed) {
        gf_buffer_add_text(&out->text,
                           "     id    other      run    ratio     n     verdict  command\n");
        for (size_t i = 0; i < comparison->matches.count && gf_output_drain(out); i++)
            show_match(out, comparison, &comparison->matches.items[i]);
        gf_buffer_add_char(&out->text, '\n');
    }
    show_side(out, "Other", report->other, comparison->only_in[1]);
    show_side(out, "Run", report->run, comparison->only_in[0]);
    show_verdicts(out, comparison);
    show_differences(out, comparison->differences.items, comparison->differences.count);
    return 0;
}

static void add_match(struct gf_buffer *out, const struct gf_comparison *comparison,
                      const struct gf_match *match)
{
    uint32_t id = gf_matched(comparison, match, 0)->task_id;
    const struct gf_snapshot_task *task = &comparison->runs[0]->tasks.items[id];

    gf_json_open_object(out, NULL);
    gf_json_text(out, "name", task->name);
    gf_json_text(out, "command", task->command);
    for (int side = 0; side < 2; side++) {
        gf_json_open_object(out, side_names[side]);
        gf_json_int(out, "id", gf_matched(comparison, match, side)->task_id);
        gf_json_text(out, "gpu_model", gf_matched_model(comparison, match, side));
        gf_json_int(out, "count", match->count[side]);
        gf_json_seconds(out, "seconds", llround(match->seconds[side] * GF_SECOND));
        gf_json_close_object(out);
    }
    gf_json_real(out, "ratio", gf_ratio(match));
    gf_json_real(out, "p_value", match->p_value);
    gf_json_text(out, "verdict", verdict_names[match->verdict]);
    gf_json_flags(out, match->flags);
    gf_json_close_object(out);
}

static void add_totals(struct gf_buffer *out, const struct gf_comparison *comparison)
{
    for (int side = 0; side < 2; side++) {
        gf_json_open_object(out, side_names[side]);
        gf_json_text(out, "run_dir", comparison->runs[side]->dir);
        gf_json_seconds(out, "wall_seconds", comparison->runs[side]->wall_us);
        gf_json_int(out, "unmatched", (int64_t)comparison->only_in[side]);
        gf_json_close_object(out);
    }
    gf_json_open_object(out, "summary");
    gf_json_int(out, "compared", (int64_t)comparison->timed);
    gf_json_int(out, "untimed", (int64_t)comparison->untimed);
    gf_json_real(out, "ratio", comparison->mean_ratio);
    for (int verdict = 0; verdict < GF_VERDICTS; verdict++)
        gf_json_int(out, verdict_names[verdict], (int64_t)comparison->verdicts[verdict]);
    gf_json_close_object(out);
}

int gf_view_comparison_json(struct gf_report *report)
{
    const struct gf_comparison *comparison = &report->comparison;
    struct gf_buffer *out = &report->out->text;

    gf_json_open_object(out, NULL);
    gf_json_int(out, "schema", GF_REPORT_SCHEMA);
    add_totals(out, comparison);
    gf_json_open_array(out, "differences");
    for (size_t i = 0; i < comparison->differences.count; i++) {
        gf_json_open_object(out, NULL);
        gf_json_text(out, "subject", comparison->differences.items[i].subject);
        for (int side = 0; side < 2; side++)
            gf_json_text(out, side_names[side], comparison->differences.items[i].text[side]);
        gf_json_close_object(out);
    }
    gf_json_close_array(out);
    gf_json_open_array(out, "tasks");
    for (size_t i = 0; i < comparison->matches.count && gf_output_drain(report->out); i++)
        add_match(out, comparison, &comparison->matches.items[i]);
    gf_buffer_add_text(out, "]}\n");
    return 0;
}
