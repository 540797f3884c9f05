/* view_watch.c - follows a live run. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "views.h"

/* The alternate screen, without cursor or wrapping. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define HOME_AND_CLEAR "\033[H\033[J"

#define PLAIN_FRAME_SECONDS 10
#define HEADING_ROWS 5
#define QUEUE_SHOWN 3

/* Brief attempts are journalled only when they end, so a slot full of them would seem idle. */
#define BRIEF_US (500 * GF_MILLISECOND)

/* What a slot is doing now. */
struct activity {
    /* the oldest that runs, or a brief one that just ended */
    const struct gf_snapshot_attempt *shown;
    size_t running;
};

struct frame {
    struct gf_output *out;
    const struct gf_snapshot *run;
    struct activity *activities; /* for each of the run's slots */
    struct gf_mean typical_us;
    int place_width;
    int rows_left;
};

static void survey(struct frame *frame)
{
    const struct gf_snapshot *run = frame->run;

    for (size_t i = 0; i < run->attempts.count; i++) {
        const struct gf_snapshot_attempt *attempt = &run->attempts.items[i];
        const struct gf_snapshot_place *place = gf_place_of(run, attempt);
        bool running = attempt->outcome == GF_OUTCOME_RUNNING;

        if (gf_is_timing(run, attempt))
            gf_mean_add_known(&frame->typical_us, (double)attempt->wall_us, 1);
        if (!running && attempt->start_unix_us <= gf_latest_session(run)->end_unix_us - BRIEF_US)
            continue;
        for (size_t held = 0; held < place->held_count; held++) {
            struct activity *activity = &frame->activities[place->held[held]];

            if (!activity->running)
                activity->shown = attempt;
            activity->running += running;
        }
    }
    for (size_t i = 0; i < run->slots.count; i++)
        frame->place_width =
            GF_MAX(frame->place_width, (int)strnlen(run->slots.items[i].record.host, 28) + 4);
}

/* From the task's own earlier time, or else the mean so far. NAN when neither is known. */
static double remaining_us(const struct frame *frame, const struct gf_snapshot_task *task)
{
    const struct gf_snapshot *run = frame->run;
    const struct gf_run_task *known = gf_run_task(run->state, gf_id_of(run, task));
    int repeats = GF_MAX((int)gf_latest_session(run)->record.repeats - known->repeats_done, 1);
    double each_us =
        known->seconds >= 0 ? (double)known->seconds * GF_SECOND : gf_mean_of(frame->typical_us);
    const struct gf_snapshot_attempt *last = gf_snapshot_attempt(run, task->last_attempt);

    if (known->state == GF_TASK_RUNNING)
        return each_us * repeats - fmin((double)gf_elapsed_us(run, last), each_us);
    return known->state == GF_TASK_PENDING ? each_us * repeats : 0;
}

static double time_left_us(const struct frame *frame)
{
    const struct gf_snapshot *run = frame->run;
    double work_us = 0, longest_us = 0;
    size_t usable = 0;

    for (size_t i = 0; i < run->slots.count; i++)
        usable += run->sessions.items[run->slots.items[i].session].is_live &&
                  !run->slots.items[i].retired_reason;
    for (size_t i = 0; i < run->order.count; i++) {
        double left_us = remaining_us(frame, run->order.items[i]);

        if (isnan(left_us))
            return NAN;
        work_us += left_us;
        longest_us = fmax(longest_us, left_us);
    }
    return fmax(longest_us,
                work_us / (double)GF_MAX(GF_MAX(usable, run->in_state[GF_TASK_RUNNING]), 1));
}

static void show_progress(struct frame *frame)
{
    const struct gf_snapshot *run = frame->run;
    struct gf_buffer *out = &frame->out->text;
    size_t open = run->in_state[GF_TASK_PENDING] + run->in_state[GF_TASK_RUNNING];
    double share = (double)(run->order.count - open) / (double)GF_MAX(run->order.count, 1);
    double left_us = time_left_us(frame);

    gf_buffer_printf(out, "Running for %s: ", gf_show_us(run->wall_us).text);
    gf_end_line(frame->out, run->name, true);
    gf_add_states(out, run);
    gf_buffer_add_text(out, "\n[");
    for (int i = 0, width = frame->out->columns / 3; i < width; i++)
        gf_buffer_add_char(out, i < (int)(share * width) ? '#' : '.');
    gf_buffer_printf(out, "] %.0f%%, ", floor(100 * share));
    if (!open)
        gf_buffer_add_text(out, "the queue is empty\n\n");
    else if (left_us > 0)
        gf_buffer_printf(out, "about %s left\n\n", gf_show_seconds(left_us / GF_SECOND).text);
    else
        gf_buffer_add_text(out, "time left unknown\n\n");
}

/* 'slot' is NULL for an attempt that holds none. */
static void show_row(struct frame *frame, const char *place, const struct gf_snapshot_slot *slot,
                     struct activity activity)
{
    const struct gf_snapshot_attempt *attempt = activity.shown;
    struct gf_buffer *out = &frame->out->text;
    const char *retired = slot ? slot->retired_reason : NULL;
    GF_AUTO_FREE char *idle = retired ? gf_format("out of use: %s", retired) : gf_strdup("idle");
    struct gf_sample_record sample = {.busy_percent = GF_UNKNOWN, .memory_bytes = GF_UNKNOWN};

    if (slot && slot->samples.count && !retired)
        sample = slot->samples.items[slot->samples.count - 1];
    gf_add_cell(out, place, frame->place_width);
    if (frame->run->has_cards) {
        gf_add_figure(out, gf_show_percent((double)sample.busy_percent).text, 4);
        gf_add_figure(out, gf_show_bytes(sample.memory_bytes).text, 8);
    }
    gf_add_figure(out, attempt ? gf_show_us(gf_elapsed_us(frame->run, attempt)).text : "-", 7);
    gf_add_figure(out, attempt ? gf_show_count(attempt->task_id).text : "-", 7);
    if (activity.running > 1)
        gf_buffer_printf(out, "[+%zu more] ", activity.running - 1);
    else if (attempt && !activity.running)
        gf_buffer_add_text(out, "[just ended] ");
    if (attempt)
        gf_end_with_task(frame->out, &frame->run->tasks.items[attempt->task_id], true);
    else
        gf_end_line(frame->out, idle, true);
}

static void show_slots(struct frame *frame)
{
    const struct gf_snapshot *run = frame->run;
    struct gf_buffer *out = &frame->out->text;
    size_t hidden = 0, hidden_busy = 0;

    gf_add_cell(out, gf_slot_noun(run), frame->place_width);
    gf_buffer_printf(out, "%s   time     task  command\n",
                     frame->run->has_cards ? "util    memory  " : "");
    for (size_t i = 0; i < run->lanes.count; i++) {
        const struct gf_snapshot_slot *slot = run->lanes.items[i].slot;
        struct activity activity = frame->activities[slot - run->slots.items];
        GF_AUTO_FREE char *place = gf_format("%s:%d", slot->record.host, slot->record.slot);

        if (!run->sessions.items[slot->session].is_live)
            continue;
        if (frame->rows_left-- > 0) {
            show_row(frame, place, slot, activity);
        } else {
            hidden++;
            hidden_busy += activity.shown != NULL;
        }
    }
    for (size_t i = 0; i < run->attempts.count; i++) {
        const struct gf_snapshot_attempt *attempt = &run->attempts.items[i];
        const struct gf_snapshot_place *place = gf_place_of(run, attempt);

        if (attempt->outcome == GF_OUTCOME_RUNNING && !place->held_count && frame->rows_left-- > 0)
            show_row(frame, place->host, NULL, (struct activity){attempt, 1});
    }
    if (hidden)
        gf_buffer_printf(out, "and %zu more, %zu of them busy\n", hidden, hidden_busy);
}

static void show_queue(struct frame *frame)
{
    const struct gf_snapshot *run = frame->run;
    int room = GF_MIN(frame->rows_left - 1, QUEUE_SHOWN);

    if (room <= 0 || !run->in_state[GF_TASK_PENDING])
        return;
    gf_buffer_printf(&frame->out->text, "\n%zu queued, in file order:\n",
                     run->in_state[GF_TASK_PENDING]);
    for (size_t i = 0; i < run->order.count && room; i++) {
        const struct gf_snapshot_task *task = run->order.items[i];

        if (gf_state_of(run, task) == GF_TASK_PENDING) {
            gf_add_figure(&frame->out->text, gf_show_count(gf_id_of(run, task)).text, 7);
            gf_end_with_task(frame->out, task, true);
            room--;
        }
    }
}

static void draw(struct gf_output *out, const struct gf_snapshot *run, bool on_screen)
{
    GF_AUTO_FREE struct activity *activities = gf_alloc(run->slots.count, sizeof *activities);
    struct frame frame = {out, run, activities, .place_width = 12};

    gf_output_measure(out);
    frame.rows_left = out->rows - HEADING_ROWS - 2;
    survey(&frame);
    gf_buffer_add_text(&out->text, on_screen ? HOME_AND_CLEAR : "");
    show_progress(&frame);
    show_slots(&frame);
    show_queue(&frame);
    gf_buffer_add_text(&out->text, on_screen ? "" : "\n");
    gf_output_flush(out);
}

static void switch_screen(struct gf_output *out, bool on_screen, const char *sequence)
{
    gf_buffer_add_text(&out->text, on_screen ? sequence : "");
    gf_output_flush(out);
}

static int follow(struct gf_output *out, struct gf_snapshot *run, struct gf_error *err)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    const char *terminal = getenv("TERM");
    bool on_screen = out->is_terminal && terminal && strcmp(terminal, "dumb") != 0;
    sigset_t caught;
    int result = 0;

    sigemptyset(&caught);
    for (size_t i = 0; on_screen && i < GF_COUNT(signals); i++)
        sigaddset(&caught, signals[i]);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    switch_screen(out, on_screen, ENTER_SCREEN);
    for (unsigned tick = 0; result == 0 && run->is_live && !out->error; tick++) {
        if (on_screen || tick % PLAIN_FRAME_SECONDS == 0)
            draw(out, run, on_screen);

        int signal = sigtimedwait(&caught, NULL, &(struct timespec){.tv_sec = 1});

        if (signal > 0 && signal != SIGWINCH) { /* it takes its default action, off the screen */
            switch_screen(out, on_screen, LEAVE_SCREEN);
            raise(signal);
            sigprocmask(SIG_UNBLOCK, &caught, NULL);
            sigprocmask(SIG_BLOCK, &caught, NULL);
            switch_screen(out, on_screen, ENTER_SCREEN);
        }
        result = gf_snapshot_load(run, err);
    }
    switch_screen(out, on_screen, LEAVE_SCREEN);
    sigprocmask(SIG_UNBLOCK, &caught, NULL);
    return result;
}

int gf_view_watch(struct gf_report *report)
{
    if (report->run->is_live && follow(report->out, report->run, report->err) < 0)
        return -1;
    gf_analyse(&report->analysis, report->run, &report->timings);
    return gf_view_summary(report);
}
