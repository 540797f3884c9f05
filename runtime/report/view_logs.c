/* view_logs.c - the views that show tasks' output: --failed and --log. */
#include <limits.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/logs.h"
#include "views.h"

#define TAIL_BYTES 16384
#define TAIL_LINES 10
#define TAIL_WIDTH 400

static int read_log(struct gf_log_reader *reader, const struct gf_snapshot_attempt *attempt,
                    size_t limit, void (*take)(void *, const char *, size_t), void *context,
                    struct gf_error *err)
{
    struct gf_log_name name = {attempt->log, attempt->task_id, attempt->number};

    return attempt->log ? gf_log_read(reader, &name, limit, take, context, err) : 0;
}

static void collect(void *buffer, const char *bytes, size_t size)
{
    gf_buffer_add(buffer, bytes, size);
}

/* Keeps what a terminal would have left of a line that a progress bar redrew. */
static void add_final_form(struct gf_buffer *out, const char *line, size_t length)
{
    while (length && line[length - 1] == '\r')
        length--;

    const char *redraw = memrchr(line, '\r', length);
    const char *start = redraw ? redraw + 1 : line;
    size_t size = line + length - start;

    gf_add_printable(out, start, GF_MIN(size, TAIL_WIDTH));
    gf_buffer_add_text(out, size > TAIL_WIDTH ? "...\n" : "\n");
}

void gf_log_tail(struct gf_log_reader *reader, const struct gf_snapshot_attempt *attempt,
                 struct gf_buffer *out)
{
    struct gf_buffer raw = {0};
    struct gf_error err;

    gf_buffer_clear(out);
    if (read_log(reader, attempt, TAIL_BYTES, collect, &raw, &err) < 0)
        gf_buffer_printf(&raw, "(%s)", err.text);

    const char *text = gf_buffer_text(&raw), *end = text + raw.length;

    while (end > text && (end[-1] == '\n' || end[-1] == '\r'))
        end--;

    const char *line = end;

    for (int lines = 0; line > text; line--)
        if (line[-1] == '\n' && ++lines == TAIL_LINES)
            break;
    while (line < end) {
        const char *newline = memchr(line, '\n', end - line);
        size_t length = (newline ? newline : end) - line;

        add_final_form(out, line, length);
        line += length + 1;
    }
    gf_buffer_free(&raw);
}

static void show_failure(struct gf_output *out, const struct gf_snapshot *run,
                         const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot_task *task = &run->tasks.items[attempt->task_id];
    struct gf_buffer *text = &out->text;

    gf_buffer_printf(text, "task %u", attempt->task_id);
    if (task->name) {
        gf_buffer_add_text(text, " (");
        gf_add_excerpt(text, task->name, 200);
        gf_buffer_add_char(text, ')');
    }
    gf_buffer_printf(text, ", line %u", task->line);
    if (task->source)
        gf_buffer_printf(text, " of addition %u", task->source);
    gf_buffer_add_text(text, ": ");
    gf_add_excerpt(text, gf_cause_of(run, attempt).text, sizeof(struct gf_cause));
    gf_buffer_add_text(text, "\n  command  ");
    gf_end_line(out, task->command, false);
    gf_buffer_printf(text, "  attempt  %u, %s on ", attempt->number,
                     gf_show_us(attempt->wall_us).text);
    gf_end_line(out, gf_show_place(&out->scratch, gf_place_of(run, attempt)), false);
    if (attempt->flags) {
        gf_buffer_add_text(text, "  flags    ");
        gf_add_flags(text, attempt->flags);
        gf_buffer_add_char(text, '\n');
    }

    const char *log = gf_log_of(run, attempt, &out->scratch);

    gf_buffer_add_text(text, "  log      ");
    gf_end_line(out, log ? log : "none", false);
}

static void show_indented(struct gf_buffer *out, const char *lines)
{
    for (const char *newline; (newline = strchr(lines, '\n')); lines = newline + 1) {
        gf_buffer_add_text(out, "  | ");
        gf_buffer_add(out, lines, newline + 1 - lines);
    }
}

int gf_view_failed(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct gf_output *out = report->out;
    struct gf_log_reader *reader = gf_log_reader_create(run->dir);

    for (size_t i = 0; i < run->order.count && gf_output_drain(out); i++) {
        const struct gf_snapshot_task *task = &run->tasks.items[run->order.items[i]];
        const struct gf_snapshot_attempt *attempt = gf_failure_of(run, task);

        if (!attempt)
            continue;
        show_failure(out, run, attempt);
        gf_log_tail(reader, attempt, &out->scratch);
        show_indented(&out->text, gf_buffer_text(&out->scratch));
        gf_buffer_add_char(&out->text, '\n');
    }
    if (!run->in_state[GF_TASK_FAILED])
        gf_buffer_add_text(&out->text, "No task has failed. ");
    gf_add_states(&out->text, run);
    gf_buffer_add_char(&out->text, '\n');
    gf_log_reader_destroy(reader);
    return 0;
}

static const struct gf_snapshot_task *find_task(const struct gf_snapshot *run, const char *wanted,
                                                struct gf_error *err)
{
    int id;

    if (gf_parse_int(wanted, 1, INT_MAX, &id, err) == 0 && (size_t)id < run->tasks.count)
        return &run->tasks.items[id];
    for (size_t i = 0; i < run->order.count; i++) {
        const struct gf_snapshot_task *task = &run->tasks.items[run->order.items[i]];

        if (task->name && strcmp(task->name, wanted) == 0)
            return task;
    }
    gf_fail(err, "%s has no task with the id or name '%s'; --tasks lists them", run->name, wanted);
    return NULL;
}

struct relay {
    struct gf_output *out;
    struct gf_buffer held; /* bytes whose meaning depends on those that follow */
};

/* A carriage return becomes a new line, so that nothing can overwrite what was shown. */
static void show_held(struct relay *relay, size_t size)
{
    const char *bytes = gf_buffer_text(&relay->held), *end = bytes + size, *redraw;

    for (; (redraw = memchr(bytes, '\r', end - bytes)); bytes = redraw + 1) {
        gf_add_printable(&relay->out->text, bytes, redraw - bytes);
        gf_buffer_add_text(&relay->out->text, redraw[1] == '\n' ? "" : "\n");
    }
    gf_add_printable(&relay->out->text, bytes, end - bytes);
    gf_buffer_drop(&relay->held, size);
}

static void relay_output(void *context, const char *bytes, size_t size)
{
    struct relay *relay = context;

    if (relay->out->is_terminal) {
        gf_buffer_add(&relay->held, bytes, size);

        size_t whole = relay->held.length - (size > 0);

        while (whole && relay->held.length - whole < 4 && (relay->held.data[whole] & 0xc0) == 0x80)
            whole--;
        show_held(relay, whole);
    } else {
        gf_buffer_add(&relay->out->text, bytes, size);
    }
    gf_output_drain(relay->out);
}

int gf_view_log(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    const char *task = report->argument;
    uint32_t number = report->attempt;
    struct gf_error *err = report->err;
    const struct gf_snapshot_task *found = find_task(run, task, err);
    const struct gf_snapshot_attempt *chosen = NULL;

    if (!found)
        return -1;
    if (!found->first_attempt)
        return gf_fail(err, "task %s has not started, so it has no log", task);
    GF_EACH_ATTEMPT (attempt, run, found)
        if (!number || attempt->number == number)
            chosen = attempt;
    if (!chosen)
        return gf_fail(err, "task %s has no attempt %u; its latest is %u", task, number,
                       gf_snapshot_attempt(run, found->last_attempt)->number);
    if (!chosen->log)
        gf_say("task %s has no log: it printed nothing, or ran with --logs none", task);

    struct gf_log_reader *reader = gf_log_reader_create(run->dir);
    struct relay relay = {.out = report->out};
    int result = read_log(reader, chosen, SIZE_MAX, relay_output, &relay, err);

    show_held(&relay, relay.held.length);
    gf_buffer_free(&relay.held);
    gf_log_reader_destroy(reader);
    return result;
}
