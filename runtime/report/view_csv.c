/* view_csv.c - a row for each attempt, and one for each task that has none. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "views.h"

/* Every row has a cell for every key, so unbounded keys would make the file quadratic. */
#define MAX_TAG_KEYS 1000

static const char task_columns[] = "id,line,name,command,dir,state,";
static const char attempt_columns[] =
    "attempt,pass,repeat,outcome,cause,counted,outlier,host,slot,gpus,gpu_model,cpus,";

struct sheet {
    const struct gf_snapshot *run;
    struct gf_buffer *out;
    struct gf_buffer *scratch;
    struct gf_timings *timings;
    struct gf_buffer no_attempt; /* the empty cells of a task that has none */
    struct gf_strings tag_keys;
    const char *tag_values[MAX_TAG_KEYS]; /* of the current task */
    struct gf_arena tag_arena;
};

static bool looks_like_formula(const char *text)
{
    char first = text[strspn(text, " \t\n")], *end;

    if (!first || !strchr("=+-@", first))
        return text[0] == '\t';
    strtod(text, &end);
    return *end || text[strspn(text, "+-.0123456789eE")]; /* unless it is a plain number */
}

static bool is_plain(const char *text)
{
    while (*text >= ' ' && *text <= '~' && *text != '"')
        text++;
    return !*text;
}

/* Each cell ends in a comma, and the row's last one is then replaced. */
static void add_text(struct sheet *sheet, const char *text)
{
    if (!text || !*text) {
        gf_buffer_add_char(sheet->out, ',');
        return;
    }
    gf_buffer_add_text(sheet->out, looks_like_formula(text) ? "\"'" : "\"");
    if (is_plain(text)) {
        gf_buffer_add_text(sheet->out, text);
    } else {
        for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
            gf_add_printable(sheet->out, text, quote + 1 - text);
            gf_buffer_add_char(sheet->out, '"');
        }
        gf_add_printable(sheet->out, text, strlen(text));
    }
    gf_buffer_add_text(sheet->out, "\",");
}

static void add_word(struct sheet *sheet, const char *word)
{
    gf_buffer_add_text(sheet->out, word);
    gf_buffer_add_char(sheet->out, ',');
}

/* 'value' over 'unit', which is a power of ten, exactly; or whole, for a unit of 0. */
static void add_decimal(struct sheet *sheet, int64_t value, int64_t unit)
{
    if (value >= 0)
        gf_buffer_add_int(sheet->out, unit ? value / unit : value);
    if (value >= 0 && unit) {
        size_t point = sheet->out->length;

        gf_buffer_add_int(sheet->out, unit + value % unit); /* its leading 1 becomes the point */
        sheet->out->data[point] = '.';
    }
    gf_buffer_add_char(sheet->out, ',');
}

static void add_int(struct sheet *sheet, int64_t value)
{
    add_decimal(sheet, value, 0);
}

static void add_place(struct sheet *sheet, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot_place *place = gf_place_of(sheet->run, attempt);

    add_text(sheet, place->host);
    add_int(sheet, place->slot);
    gf_buffer_clear(sheet->scratch);
    for (size_t i = 0; i < place->held_count; i++) {
        const char *uuid = sheet->run->slots.items[place->held[i]].record.uuid;

        gf_buffer_add_text(sheet->scratch, uuid && sheet->scratch->length ? " " : "");
        gf_buffer_add_text(sheet->scratch, uuid ? uuid : "");
    }
    add_text(sheet, sheet->scratch->data);
    add_text(sheet, gf_model_of(sheet->run, attempt));
    add_text(sheet, place->cpus);
}

static void add_scripts(struct sheet *sheet, const char *scripts)
{
    gf_buffer_clear(sheet->scratch);
    gf_buffer_add_text(sheet->scratch, scripts ? scripts : "");
    for (size_t i = 0; i < sheet->scratch->length; i++)
        if (sheet->scratch->data[i] == '\n')
            sheet->scratch->data[i] = i + 1 < sheet->scratch->length ? ' ' : '\0';
    add_text(sheet, sheet->scratch->data);
}

static void add_column(struct sheet *sheet, const struct gf_field *field,
                       const struct gf_record *record)
{
    const void *value = (const char *)record + field->offset;

    if (field->kind == GF_FIELD_FLAGS)
        add_word(sheet, gf_show_flags(record->attempt.flags).text);
    else if (value == &record->attempt.texts[GF_TEXT_SCRIPTS])
        add_scripts(sheet, *(const char *const *)value);
    else if (field->kind == GF_FIELD_TEXT)
        add_text(sheet, *(const char *const *)value);
    else
        add_decimal(sheet, gf_field_number(field, value), field->column.unit);
}

static void add_attempt(struct sheet *sheet, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = sheet->run;
    struct gf_record record = gf_record_of(run, attempt);

    add_int(sheet, attempt->number);
    add_int(sheet, gf_session_of(run, attempt)->record.pass);
    add_int(sheet, attempt->repeat);
    add_word(sheet, gf_outcome_name(attempt->outcome));
    add_text(sheet, gf_has_cause(attempt) ? gf_cause_of(run, attempt).text : NULL);
    add_int(sheet, gf_is_timing(run, attempt));
    add_int(sheet, gf_timings_is_outlier(sheet->timings, run, attempt));
    add_place(sheet, attempt);
    for (size_t i = 0; run->columns[i]; i++)
        add_column(sheet, run->columns[i], &record);
    add_text(sheet, gf_log_of(run, attempt, sheet->scratch));
}

static void add_row(struct sheet *sheet, const struct gf_snapshot_task *task,
                    const struct gf_snapshot_attempt *attempt)
{
    add_int(sheet, gf_id_of(sheet->run, task));
    add_int(sheet, task->line);
    add_text(sheet, task->name);
    add_text(sheet, task->command);
    add_text(sheet, gf_strings_get(&sheet->run->strings, task->dir));
    add_word(sheet, gf_task_state_name(gf_state_of(sheet->run, task)));
    if (attempt)
        add_attempt(sheet, attempt);
    else
        gf_buffer_add_text(sheet->out, sheet->no_attempt.data);
    for (size_t i = 0; i < sheet->tag_keys.texts.count; i++)
        add_text(sheet, sheet->tag_values[i]);
    sheet->out->data[sheet->out->length - 1] = '\n';
}

static void add_task(struct sheet *sheet, const struct gf_snapshot_task *task)
{
    struct gf_pair tag;

    gf_arena_reset(&sheet->tag_arena);
    memset(sheet->tag_values, 0, sheet->tag_keys.texts.count * sizeof *sheet->tag_values);
    for (const char *tags = task->tags; gf_next_pair(&tags, '=', sheet->scratch, &tag);)
        sheet->tag_values[gf_strings_add(&sheet->tag_keys, tag.key) - 1] =
            gf_arena_copy(&sheet->tag_arena, tag.value, strlen(tag.value));
    gf_timings_gather(sheet->timings, sheet->run, task);
    GF_EACH_ATTEMPT (attempt, sheet->run, task)
        add_row(sheet, task, attempt);
    if (!task->first_attempt)
        add_row(sheet, task, NULL);
}

static int add_heading(struct sheet *sheet, struct gf_error *err)
{
    const struct gf_snapshot *run = sheet->run;
    struct gf_pair tag;

    for (size_t i = 0; i < run->order.count && sheet->tag_keys.texts.count <= MAX_TAG_KEYS; i++)
        for (const char *tags = run->order.items[i]->tags;
             gf_next_pair(&tags, '=', sheet->scratch, &tag);)
            gf_strings_add(&sheet->tag_keys, tag.key);
    if (sheet->tag_keys.texts.count > MAX_TAG_KEYS)
        return gf_fail(
            err, "%s has over %d different tag keys, too many for columns; --json has them all",
            run->name, MAX_TAG_KEYS);
    gf_buffer_printf(sheet->out, "%s%s", task_columns, attempt_columns);
    for (size_t i = 0; run->columns[i]; i++)
        add_word(sheet, run->columns[i]->column.name);
    add_word(sheet, "log");
    for (const char *at = sheet->out->data + strlen(task_columns); (at = strchr(at, ',')); at++)
        gf_buffer_add_char(&sheet->no_attempt, ',');
    for (size_t i = 0; i < sheet->tag_keys.texts.count; i++) {
        gf_buffer_clear(sheet->scratch);
        gf_buffer_printf(sheet->scratch, "tag.%s", sheet->tag_keys.texts.items[i]);
        add_text(sheet, sheet->scratch->data);
    }
    sheet->out->data[sheet->out->length - 1] = '\n';
    return 0;
}

int gf_view_csv(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct sheet sheet = {run, &report->out->text, &report->out->scratch,
                          .timings = &report->timings};
    int result = add_heading(&sheet, report->err);

    for (size_t i = 0; result == 0 && i < run->order.count && gf_output_drain(report->out); i++)
        add_task(&sheet, run->order.items[i]);
    gf_strings_free(&sheet.tag_keys);
    gf_arena_free(&sheet.tag_arena);
    gf_buffer_free(&sheet.no_attempt);
    return result;
}
