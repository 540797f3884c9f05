/* view_watch.c - follows a live run. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/history.h"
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
    struct gf_occupancy occupancy;
    struct activity *activities; /* for each of the run's slots */
    GF_ARRAY(const struct gf_snapshot_attempt *) cardless;
    struct gf_mean typical_us;
    int place_width;
    int rows_left;
};

static bool is_brief_and_recent(const struct gf_snapshot *run,
                                const struct gf_snapshot_attempt *attempt)
{
    return attempt->start_unix_us > gf_latest_session(run)->end_unix_us - BRIEF_US;
}

static void survey(struct frame *frame)
{
    const struct gf_snapshot *run = frame->run;

    for (size_t i = 0; i < run->attempts.count; i++) {
        const struct gf_snapshot_attempt *attempt = &run->attempts.items[i];
        const struct gf_snapshot_place *place = gf_place_of(run, attempt);
        bool running = attempt->outcome == GF_OUTCOME_RUNNING;

        if (gf_is_timing(run, attempt))
            gf_mean_add_known(&frame->typical_us, (double)attempt->wall_us, 1);
        if (running && !place->held_count)
            GF_PUSH(frame->cardless, attempt);
        if (!running && !is_brief_and_recent(run, attempt))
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
static double remaining_us(const struct frame *frame, uint32_t id)
{
    const struct gf_snapshot *run = frame->run;
    const struct gf_snapshot_task *task = &run->tasks.items[id];
    const struct gf_run_task *known = gf_run_task(run->state, id);
    int repeats = GF_MAX((int)gf_latest_session(run)->record.repeats - known->repeats_done, 1);
    double each_us =
        known->seconds >= 0 ? (double)known->seconds * GF_SECOND : gf_mean_of(frame->typical_us);
    double spent_us = task->state == GF_TASK_RUNNING
                          ? (double)gf_elapsed_us(run, gf_snapshot_attempt(run, task->last_attempt))
                          : 0;

    return each_us * repeats - fmin(spent_us, each_us);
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
        uint8_t state = run->tasks.items[run->order.items[i]].state;
        double left_us = state == GF_TASK_PENDING || state == GF_TASK_RUNNING
                             ? remaining_us(frame, run->order.items[i])
                             : 0;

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

    gf_buffer_printf(out, "Running for %s: ", gf_show_us(frame->occupancy.wall_us).text);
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

static void show_readings(struct frame *frame, const struct gf_snapshot_slot *slot)
{
    struct gf_buffer *out = &frame->out->text;
    struct gf_sample_record sample = {.busy_percent = GF_UNKNOWN, .memory_bytes = GF_UNKNOWN};

    if (!frame->occupancy.has_cards)
        return;
    if (slot && slot->samples.count && !slot->retired_reason)
        sample = slot->samples.items[slot->samples.count - 1];
    gf_add_figure(out, gf_show_percent((double)sample.busy_percent).text, 4);
    gf_add_figure(out, gf_show_bytes(sample.memory_bytes).text, 8);
}

static void show_activity(struct frame *frame, struct activity activity, const char *otherwise)
{
    const struct gf_snapshot_attempt *attempt = activity.shown;
    struct gf_buffer *out = &frame->out->text;

    gf_add_figure(out, attempt ? gf_show_us(gf_elapsed_us(frame->run, attempt)).text : "-", 7);
    gf_add_figure(out, attempt ? gf_show_count(attempt->task_id).text : "-", 7);
    if (activity.running > 1)
        gf_buffer_printf(out, "[+%zu more] ", activity.running - 1);
    else if (attempt && !activity.running)
        gf_buffer_add_text(out, "[just ended] ");
    gf_end_line(frame->out,
                attempt
                    ? gf_show_task(&frame->out->scratch, &frame->run->tasks.items[attempt->task_id])
                    : otherwise,
                true);
}

static void show_slot(struct frame *frame, const struct gf_snapshot_slot *slot)
{
    gf_buffer_clear(&frame->out->scratch);
    gf_buffer_printf(&frame->out->scratch, "%s:%d", slot->record.host, slot->record.slot);
    gf_add_cell(&frame->out->text, frame->out->scratch.data, frame->place_width);
    show_readings(frame, slot);
    gf_buffer_clear(&frame->out->scratch);
    if (slot->retired_reason)
        gf_buffer_printf(&frame->out->scratch, "out of use: %s", slot->retired_reason);
    else
        gf_buffer_add_text(&frame->out->scratch, "idle");
    show_activity(frame, frame->activities[slot - frame->run->slots.items],
                  frame->out->scratch.data);
}

static void show_slots(struct frame *frame)
{
    const struct gf_snapshot *run = frame->run;
    struct gf_buffer *out = &frame->out->text;
    size_t hidden = 0, hidden_busy = 0;

    gf_add_cell(out, gf_slot_noun(&frame->occupancy), frame->place_width);
    gf_buffer_printf(out, "%s   time     task  command\n",
                     frame->occupancy.has_cards ? "util    memory  " : "");
    for (size_t i = 0; i < frame->occupancy.lanes.count; i++) {
        const struct gf_snapshot_slot *slot = frame->occupancy.lanes.items[i].slot;

        if (!run->sessions.items[slot->session].is_live)
            continue;
        if (frame->rows_left-- > 0) {
            show_slot(frame, slot);
        } else {
            hidden++;
            hidden_busy += frame->activities[slot - run->slots.items].shown != NULL;
        }
    }
    for (size_t i = 0; i < frame->cardless.count && frame->rows_left-- > 0; i++) {
        gf_add_cell(out, gf_place_of(run, frame->cardless.items[i])->host, frame->place_width);
        show_readings(frame, NULL);
        show_activity(frame, (struct activity){frame->cardless.items[i], 1}, NULL);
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
        const struct gf_snapshot_task *task = &run->tasks.items[run->order.items[i]];

        if (task->state == GF_TASK_PENDING) {
            gf_add_figure(&frame->out->text, gf_show_count(run->order.items[i]).text, 7);
            gf_end_line(frame->out, gf_show_task(&frame->out->scratch, task), true);
            room--;
        }
    }
}

static void draw(struct gf_output *out, const struct gf_snapshot *run, bool on_screen)
{
    gf_output_measure(out);

    struct frame frame = {.out = out,
                          .run = run,
                          .activities = gf_alloc(run->slots.count, sizeof(struct activity)),
                          .place_width = 12,
                          .rows_left = out->rows - HEADING_ROWS - 2};

    gf_occupancy_measure(&frame.occupancy, run);
    survey(&frame);
    gf_buffer_add_text(&out->text, on_screen ? HOME_AND_CLEAR : "");
    show_progress(&frame);
    show_slots(&frame);
    show_queue(&frame);
    gf_buffer_add_text(&out->text, on_screen ? "" : "\n");
    gf_output_flush(out);
    gf_occupancy_free(&frame.occupancy);
    free(frame.activities);
    free(frame.cardless.items);
}

static void switch_screen(struct gf_output *out, bool on_screen, const char *sequence)
{
    gf_buffer_add_text(&out->text, on_screen ? sequence : "");
    gf_output_flush(out);
}

/* Restores the terminal, and lets a blocked signal take its default action. */
static void raise_again(struct gf_output *out, bool on_screen, int signal, const sigset_t *caught)
{
    switch_screen(out, on_screen, LEAVE_SCREEN);
    raise(signal);
    sigprocmask(SIG_UNBLOCK, caught, NULL);
    sigprocmask(SIG_BLOCK, caught, NULL);
    switch_screen(out, on_screen, ENTER_SCREEN);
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

        if (signal > 0 && signal != SIGWINCH)
            raise_again(out, on_screen, signal, &caught);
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
    gf_analyse(&report->analysis, report->run);
    return gf_view_summary(report);
}
