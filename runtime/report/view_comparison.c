/* view_comparison.c - a comparison as a table or as JSON. */
#include "comparison.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/json.h"
#include "views.h"

#define DIFFERENCES_SHOWN 20

struct writer {
    struct gf_output *out;
    struct gf_comparison comparison;
};

static const char *const verdict_names[GF_VERDICTS] = {"faster", "slower", "within_noise",
                                                       "unknown"};

static bool show_match(void *context, const struct gf_match *match)
{
    static const char *const verdicts[GF_VERDICTS] = {"faster", "slower", "noise", "?"};
    struct writer *writer = context;
    struct gf_buffer *out = &writer->out->text;

    gf_add_figure(out, gf_show_count(match->id[0]).text, 7);
    gf_add_figure(out, gf_show_seconds(match->seconds[1]).text, 7);
    gf_add_figure(out, gf_show_seconds(match->seconds[0]).text, 7);
    gf_buffer_printf(out, "%6.2fx  %3u/%-3u  %-7s  ", gf_ratio(match), match->count[1],
                     match->count[0], verdicts[gf_verdict(&writer->comparison, match)]);
    if (writer->comparison.has_several_models) {
        bool same = gf_order_texts(match->model[0], match->model[1]) == 0;

        gf_buffer_add_char(out, '[');
        for (int side = same ? 0 : 1; side >= 0; side--) {
            gf_add_excerpt(out, match->model[side] ? match->model[side] : "no GPU", 32);
            gf_buffer_add_text(out, side ? " -> " : "] ");
        }
    }
    if (match->flags) {
        gf_buffer_add_char(out, '[');
        gf_add_flags(out, match->flags);
        gf_buffer_add_text(out, "] ");
    }
    gf_end_line(
        writer->out,
        gf_show_task(&writer->out->scratch, &writer->comparison.runs[0]->tasks.items[match->id[0]]),
        false);
    return gf_output_drain(writer->out);
}

static void show_sides(struct writer *writer)
{
    const struct gf_comparison *comparison = &writer->comparison;
    struct gf_buffer *line = &writer->out->scratch;

    gf_buffer_clear(line);
    for (int side = 1; side >= 0; side--) {
        gf_add_excerpt(line, comparison->runs[side]->name, 200);
        gf_buffer_printf(line, ", %s wall, ", gf_show_us(comparison->wall_us[side]).text);
        gf_add_states(line, comparison->runs[side]);
        if (comparison->only_in[side])
            gf_buffer_printf(line, "; %zu only there", comparison->only_in[side]);
        gf_end_paragraph(writer->out, side ? "Other" : "Run");
    }
}

static void show_verdicts(struct writer *writer)
{
    const struct gf_comparison *comparison = &writer->comparison;
    const size_t *verdicts = comparison->verdicts;
    struct gf_buffer *line = &writer->out->scratch;

    if (comparison->timed)
        gf_buffer_printf(line,
                         "the run's tasks took %.2fx the other's time (geometric mean of %zu)",
                         comparison->mean_ratio, comparison->timed);
    else
        gf_buffer_add_text(line, "none: no task with the same name or command succeeded in both");
    if (comparison->untimed)
        gf_buffer_printf(line, "; %zu more did not succeed in both", comparison->untimed);
    gf_end_paragraph(writer->out, "Ratio");
    if (comparison->p_threshold >= 0 || verdicts[GF_VERDICT_WITHIN_NOISE])
        gf_buffer_printf(line, "%zu faster, %zu slower, %zu within the noise",
                         verdicts[GF_VERDICT_FASTER], verdicts[GF_VERDICT_SLOWER],
                         verdicts[GF_VERDICT_WITHIN_NOISE]);
    gf_end_paragraph(writer->out, "Verdict");
    if (verdicts[GF_VERDICT_UNKNOWN])
        gf_buffer_printf(line,
                         "unknown for %zu task%s timed only once on a side: run both with "
                         "--repeat 5 to tell differences from noise",
                         verdicts[GF_VERDICT_UNKNOWN], gf_plural(verdicts[GF_VERDICT_UNKNOWN]));
    gf_end_paragraph(writer->out, "Noise");
}

static void show_differences(struct writer *writer)
{
    size_t count = writer->comparison.differences.count;
    struct gf_buffer *line = &writer->out->scratch;

    for (size_t i = 0; i < GF_MIN(count, DIFFERENCES_SHOWN); i++) {
        const struct gf_difference *difference = &writer->comparison.differences.items[i];

        gf_add_excerpt(line, difference->subject, 200);
        gf_buffer_printf(line, ": %s -> %s", difference->text[1], difference->text[0]);
        gf_end_paragraph(writer->out, i ? "" : "Changed");
    }
    if (count > DIFFERENCES_SHOWN)
        gf_buffer_printf(line, "and %zu more, which --json lists", count - DIFFERENCES_SHOWN);
    else if (!count)
        gf_buffer_add_text(line, "nothing recorded of hardware, drivers or code");
    gf_end_paragraph(writer->out, count ? "" : "Changed");
}

int gf_view_comparison(struct gf_report *report)
{
    struct writer writer = {.out = report->out};

    gf_compare(&writer.comparison, report->run, report->other);
    if (writer.comparison.timed) {
        gf_buffer_add_text(&writer.out->text,
                           "     id    other      run    ratio     n     verdict  command\n");
        gf_each_match(&writer.comparison, show_match, &writer);
        gf_buffer_add_char(&writer.out->text, '\n');
    }
    show_sides(&writer);
    show_verdicts(&writer);
    show_differences(&writer);
    gf_comparison_free(&writer.comparison);
    return 0;
}

static const char *const side_names[] = {"run", "other"};

static bool add_match(void *context, const struct gf_match *match)
{
    struct writer *writer = context;
    const struct gf_snapshot_task *task = &writer->comparison.runs[0]->tasks.items[match->id[0]];
    struct gf_buffer *out = &writer->out->text;

    gf_json_open_object(out, NULL);
    gf_json_text(out, "name", task->name);
    gf_json_text(out, "command", task->command);
    for (int side = 0; side < 2; side++) {
        gf_json_open_object(out, side_names[side]);
        gf_json_int(out, "id", match->id[side]);
        gf_json_text(out, "gpu_model", match->model[side]);
        gf_json_int(out, "count", match->count[side]);
        gf_json_seconds(out, "seconds", llround(match->seconds[side] * GF_SECOND));
        gf_json_close_object(out);
    }
    gf_json_real(out, "ratio", gf_ratio(match));
    gf_json_real(out, "p_value", match->p_value);
    gf_json_text(out, "verdict", verdict_names[gf_verdict(&writer->comparison, match)]);
    gf_json_flags(out, match->flags);
    gf_json_close_object(out);
    return gf_output_drain(writer->out);
}

static void add_totals(struct gf_buffer *out, const struct gf_comparison *comparison)
{
    for (int side = 0; side < 2; side++) {
        gf_json_open_object(out, side_names[side]);
        gf_json_text(out, "run_dir", comparison->runs[side]->dir);
        gf_json_seconds(out, "wall_seconds", comparison->wall_us[side]);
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
    struct writer writer = {.out = report->out};
    struct gf_comparison *comparison = &writer.comparison;
    struct gf_buffer *out = &report->out->text;

    gf_compare(comparison, report->run, report->other);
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
    gf_each_match(comparison, add_match, &writer);
    gf_buffer_add_text(out, "]}\n");
    gf_comparison_free(comparison);
    return 0;
}
