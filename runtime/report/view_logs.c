/* view_logs.c - the views that show tasks' output: --failed and --log. */
#include <limits.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/run/logs.h"
#include "gpufarm/run/rundir.h"
#include "views.h"

#define TAIL_BYTES 16384
#define TAIL_LINES 10
#define TAIL_WIDTH 400
#define POLL_US (100 * GF_MILLISECOND)
#define START_PATIENCE_US (5 * GF_SECOND)

static int read_log(struct gf_report *report, const struct gf_snapshot_attempt *attempt,
                    size_t limit, void (*take)(void *, const char *, size_t), void *context)
{
    struct gf_log_name name = {attempt->log, attempt->task_id, attempt->number};

    return attempt->log ? gf_log_read(report->logs, &name, limit, take, context, report->err) : 0;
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

const char *gf_log_tail(struct gf_report *report, const struct gf_snapshot_attempt *attempt)
{
    struct gf_buffer *out = &report->out->scratch;
    GF_AUTO_BUFFER(raw);

    if (read_log(report, attempt, TAIL_BYTES, collect, &raw) < 0)
        gf_buffer_printf(&raw, "(%s)", report->err->text);
    while (raw.length && (raw.data[raw.length - 1] == '\n' || raw.data[raw.length - 1] == '\r'))
        raw.length--;

    const char *text = gf_buffer_text(&raw), *end = text + raw.length, *line = end;

    for (int lines = 0; line > text; line--)
        if (line[-1] == '\n' && ++lines == TAIL_LINES)
            break;
    gf_buffer_clear(out);
    while (line < end) {
        const char *newline = memchr(line, '\n', end - line);
        size_t length = (newline ? newline : end) - line;

        add_final_form(out, line, length);
        line += length + 1;
    }
    return gf_buffer_text(out);
}

static void show_failure(struct gf_report *report, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = report->run;
    struct gf_output *out = report->out;
    const struct gf_snapshot_task *task = &run->tasks.items[attempt->task_id];
    struct gf_buffer *text = &out->text;

    gf_buffer_printf(text, "task %u", attempt->task_id);
    if (task->name)
        gf_buffer_printf(text, " (%s)", gf_excerpt(task->name, 200).text);
    gf_buffer_printf(text, ", line %u", task->line);
    if (task->source)
        gf_buffer_printf(text, " of addition %u", task->source);
    gf_buffer_printf(text, ": %s\n  command  ",
                     gf_excerpt(gf_cause_of(run, attempt).text, sizeof(struct gf_cause)).text);
    gf_end_line(out, task->command, false);
    gf_buffer_printf(text, "  attempt  %u, %s on ", attempt->number,
                     gf_show_us(attempt->wall_us).text);
    gf_end_line(out, gf_show_place(&out->scratch, gf_place_of(run, attempt)), false);
    if (attempt->flags)
        gf_buffer_printf(text, "  flags    %s\n", gf_show_flags(attempt->flags).text);

    const char *log = gf_log_of(run, attempt, &out->scratch);

    gf_buffer_add_text(text, "  log      ");
    gf_end_line(out, log ? log : "none", false);
    for (const char *line = gf_log_tail(report, attempt); *line; line = strchr(line, '\n') + 1)
        gf_buffer_printf(text, "  | %.*s\n", (int)strcspn(line, "\n"), line);
    gf_buffer_add_char(text, '\n');
}

int gf_view_failed(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    struct gf_output *out = report->out;

    for (size_t i = 0; i < run->order.count && gf_output_drain(out); i++)
        if (gf_failure_of(run, run->order.items[i]))
            show_failure(report, gf_failure_of(run, run->order.items[i]));
    if (!run->in_state[GF_TASK_FAILED])
        gf_buffer_add_text(&out->text, "No task has failed. ");
    gf_add_states(&out->text, run);
    gf_buffer_add_char(&out->text, '\n');
    return 0;
}

const struct gf_snapshot_task *gf_find_task(const struct gf_snapshot *run, const char *wanted,
                                            struct gf_error *err)
{
    int id;

    if (gf_parse_int(wanted, 1, INT_MAX, &id, err) == 0 && (size_t)id < run->tasks.count)
        return &run->tasks.items[id];
    for (size_t i = 0; i < run->order.count; i++)
        if (gf_same_text(run->order.items[i]->name, wanted))
            return run->order.items[i];
    gf_fail(err, "%s has no task with the id or name '%s'; --tasks lists them", run->name, wanted);
    return NULL;
}

/* Shows the first bytes of 'scratch', where those wait whose meaning depends on what follows. A
 * carriage return becomes a new line, so that nothing can overwrite what was shown. */
static void show_held(struct gf_output *out, size_t size)
{
    const char *bytes = gf_buffer_text(&out->scratch), *end = bytes + size, *redraw;

    for (; (redraw = memchr(bytes, '\r', end - bytes)); bytes = redraw + 1) {
        gf_add_printable(&out->text, bytes, redraw - bytes);
        gf_buffer_add_text(&out->text, redraw[1] == '\n' ? "" : "\n");
    }
    gf_add_printable(&out->text, bytes, end - bytes);
    gf_buffer_drop(&out->scratch, size);
}

static void relay_output(void *context, const char *bytes, size_t size)
{
    struct gf_output *out = context;
    struct gf_buffer *held = &out->scratch;

    if (out->is_terminal) {
        gf_buffer_add(held, bytes, size);

        size_t whole = held->length - (size > 0);

        while (whole && held->length - whole < 4 && (held->data[whole] & 0xc0) == 0x80)
            whole--;
        show_held(out, whole);
    } else {
        gf_buffer_add(&out->text, bytes, size);
    }
    gf_output_drain(out);
}

/* How far a log has been followed. */
struct cursor {
    uint32_t attempt; /* the number of the latest that was shown, or 0 */
    uint64_t position;
};

void gf_await_run(const char *name)
{
    int64_t until_us = gf_monotonic_us() + START_PATIENCE_US;

    for (;; gf_sleep_us(POLL_US)) {
        GF_AUTO_FREE char *found = gf_run_dir_find(name, &(struct gf_error){0});

        if (found || gf_monotonic_us() >= until_us)
            return;
    }
}

/* A large run is read less often. */
static int wait_and_load(struct gf_report *report)
{
    gf_sleep_us(POLL_US + (int64_t)report->run->tasks.count);
    return gf_snapshot_load(report->run, report->err);
}

static bool is_unfinished(const struct gf_snapshot *run, const struct gf_snapshot_task *task)
{
    return gf_state_of(run, task) == GF_TASK_PENDING || gf_state_of(run, task) == GF_TASK_RUNNING;
}

/* The farm may be about to list it. Returns its id, or 0 with the report's error filled. */
static uint32_t await_task(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    int64_t until_us = gf_monotonic_us() + START_PATIENCE_US;

    do {
        const struct gf_snapshot_task *task = gf_find_task(run, report->argument, report->err);

        if (gf_monotonic_us() >= until_us ||
            (task && (run->is_live || task->first_attempt || !is_unfinished(run, task))))
            return task ? gf_id_of(run, task) : 0;
    } while (wait_and_load(report) == 0);
    return 0;
}

/* An attempt of an earlier session is not worth showing if another is to come. */
static uint32_t first_to_follow(const struct gf_snapshot *run, const struct gf_snapshot_task *task)
{
    const struct gf_snapshot_attempt *last = gf_snapshot_attempt(run, task->last_attempt);

    if (!last)
        return 1;
    return last->number + (run->is_live && is_unfinished(run, task) &&
                           gf_session_of(run, last) != gf_latest_session(run));
}

static const struct gf_snapshot_attempt *
attempt_from(const struct gf_snapshot *run, const struct gf_snapshot_task *task, uint32_t number)
{
    GF_EACH_ATTEMPT (attempt, run, task)
        if (attempt->number >= number)
            return attempt;
    return NULL;
}

/* Shows what the attempt has printed since. Returns 1 once that is all, 0 until then, or -1.
 * Only a success is sure to have its whole log by its end, so any other is given a moment. */
static int show_more(struct gf_report *report, const struct gf_snapshot_attempt *attempt,
                     struct cursor *cursor)
{
    struct gf_log_name name = {attempt->log, attempt->task_id, attempt->number};
    bool is_live = gf_session_of(report->run, attempt)->is_live;
    uint64_t before = cursor->position;

    if (is_live && attempt->ended && attempt->outcome != GF_OUTCOME_DONE)
        gf_sleep_us(POLL_US);
    if (cursor->attempt && cursor->attempt != attempt->number)
        gf_say("attempt %u", attempt->number);
    cursor->attempt = attempt->number;
    if (gf_log_read_on(report->logs, &name, &cursor->position, relay_output, report->out,
                       report->err) < 0)
        return -1;
    if (cursor->position == before)
        show_held(report->out, report->out->scratch.length);
    gf_output_flush(report->out);
    return cursor->position == before && (attempt->ended || !is_live);
}

static int follow(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    uint32_t id = await_task(report), next = report->attempt;
    struct cursor cursor = {0};

    if (!id)
        return -1;
    next = next ? next : first_to_follow(run, &run->tasks.items[id]);
    while (!report->out->error && !(report->attempt && next > (uint32_t)report->attempt)) {
        const struct gf_snapshot_task *task = &run->tasks.items[id];
        const struct gf_snapshot_attempt *attempt = attempt_from(run, task, next);
        bool goes_on =
            run->is_live && is_unfinished(run, task) && gf_run_task(run->state, id)->listing;
        int is_over = attempt ? show_more(report, attempt, &cursor) : 0;

        if (!attempt && !goes_on)
            break;
        if (is_over > 0) {
            next = attempt->number + 1;
            cursor.position = 0;
        } else if (is_over < 0 || wait_and_load(report) < 0) {
            return -1;
        }
    }
    if (cursor.attempt)
        return 0;
    return gf_fail(report->err, "task %s is %s, and no farm is about to start %s", report->argument,
                   gf_task_state_name(gf_state_of(run, &run->tasks.items[id])),
                   report->attempt ? "that attempt" : "it");
}

static int show_log(struct gf_report *report)
{
    const struct gf_snapshot *run = report->run;
    const char *task = report->argument;
    uint32_t number = report->attempt;
    struct gf_error *err = report->err;
    const struct gf_snapshot_task *found = gf_find_task(run, task, err);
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

    int result = read_log(report, chosen, SIZE_MAX, relay_output, report->out);

    show_held(report->out, report->out->scratch.length);
    return result;
}

int gf_view_log(struct gf_report *report)
{
    return report->follows ? follow(report) : show_log(report);
}
