/* What the user sees of a run: an opening line, progress, and a summary. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "notes.h"
#include "state.h"

#define FIRST_LOG_LINE_US (30 * GF_SECOND)
#define MAX_LOG_INTERVAL_US (900 * GF_SECOND)
#define MAX_FAILURES_KEPT 1000
#define MAX_FAILURES_SHOWN 10
#define MAX_SLOTS_SHOWN 16
#define COMMAND_WIDTH 70

static const char *slot_noun(const struct gf_master *master)
{
    return master->config->cpu_slots ? "CPU slot" : "GPU";
}

void gf_console_opening(const struct gf_master *master)
{
    size_t runs = master->plan.runs, hosts = master->hosts.count;

    if (!master->config->quiet && (runs || master->keep_alive))
        gf_say("running %zu task%s on %d %s%s of %zu host%s, recording to %s", runs,
               gf_plural(runs), master->slot_count, slot_noun(master),
               gf_plural(master->slot_count), hosts, gf_plural(hosts), master->config->run_dir);
}

void gf_console_clear(struct gf_master *master)
{
    if (master->progress_shown)
        fputs("\r\033[K", stderr);
    master->progress_shown = false;
}

static void add_counts(struct gf_buffer *line, const size_t *tasks)
{
    size_t total = 0;

    for (int state = 0; state < GF_TASK_STATES; state++)
        total += tasks[state];
    gf_buffer_printf(line, "%zu of %zu done", tasks[GF_TASK_DONE], total);
    for (int state = 0; state < GF_TASK_STATES; state++)
        if (tasks[state] && state != GF_TASK_DONE)
            gf_buffer_printf(line, ", %zu %s", tasks[state], gf_task_state_name(state));
}

void gf_console_progress(struct gf_master *master)
{
    int64_t elapsed_us = master->now_us - master->config->start_us;
    struct winsize window;
    struct gf_buffer line = {0};

    if (master->config->quiet ||
        (!master->on_terminal && elapsed_us < GF_MAX(master->next_log_line_us, FIRST_LOG_LINE_US)))
        return;

    int64_t left_us = gf_scheduler_time_left_us(master->sched, master->now_us);

    add_counts(&line, gf_run_counts(master->plan.run));
    gf_buffer_printf(&line, "; %s so far", gf_show_duration(elapsed_us).text);
    if (master->stop_reason || master->paused)
        gf_buffer_add_text(&line, master->stop_reason ? ", stopping" : ", paused");
    else if (left_us > 0)
        gf_buffer_printf(&line, ", about %s left", gf_show_duration(left_us).text);
    if (master->on_terminal) {
        int width =
            ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;

        fprintf(stderr, "\r%.*s\033[K", width - 1, line.data);
        master->progress_shown = true;
    } else {
        gf_say("%s", line.data);
        master->next_log_line_us = elapsed_us + GF_MIN(elapsed_us, MAX_LOG_INTERVAL_US);
    }
    gf_buffer_free(&line);
}

/* Attempts arrive in order of their ends, so one can only overlap the latest before it. */
static void add_busy_time(struct slot *slot, struct span span, bool shared)
{
    while (slot->shared.count &&
           slot->shared.items[slot->shared.count - 1].end_us > span.start_us) {
        struct span met = slot->shared.items[--slot->shared.count];

        slot->busy_us -= met.end_us - met.start_us;
        span = (struct span){GF_MIN(span.start_us, met.start_us), GF_MAX(span.end_us, met.end_us)};
    }
    slot->busy_us += span.end_us - span.start_us;
    if (shared)
        GF_PUSH(slot->shared, span);
    else
        slot->shared.count = 0;
}

static char *describe_failure(const struct gf_master *master, const struct gf_task *task,
                              const struct gf_attempt *attempt)
{
    struct gf_buffer text = {0};

    gf_buffer_printf(&text, "  %s:%u: %s: ", gf_plan_source(&master->plan, task), task->line,
                     gf_attempt_cause(attempt).text);
    gf_add_excerpt(&text, task->command, COMMAND_WIDTH);
    if (attempt->log && master->config->terms.logs == GF_LOGS_PACKED)
        gf_buffer_printf(&text, "\n    log: gpufarm-report --log %u %s", attempt->task_id,
                         master->config->run_dir);
    else if (attempt->log)
        gf_buffer_printf(&text, "\n    log: %s/%s", master->config->run_dir, attempt->log);
    return text.data;
}

void gf_console_note_attempt(struct gf_master *master, const struct gf_lease *lease,
                             const struct gf_attempt *attempt, const char *leftovers)
{
    const struct gf_task *task = task_at(master, lease->task);
    struct span span = {attempt->start_unix_us,
                        attempt->start_unix_us + GF_MAX(attempt->wall_us, 0)};
    size_t at = 0;

    GF_EACH (slot, &lease->allocation->parts->cards)
        add_busy_time(&master->hosts.items[lease->allocation->parts->node].slots[slot], span,
                      attempt->flags & GF_FLAG_SHARED_CARD);
    gf_notes_add(master->notes, gf_plan_source(&master->plan, task), task, attempt, leftovers);
    if (attempt->outcome == GF_OUTCOME_INTERRUPTED || attempt->outcome == GF_OUTCOME_CANCELLED)
        return;

    /* Only a task's latest failure is kept, and only while it stands. */
    if (attempt->number > 1) {
        for (size_t i = 0; i < master->failures.count; i++) {
            if (master->failures.items[i].task == lease->task)
                free(master->failures.items[i].description);
            else
                master->failures.items[at++] = master->failures.items[i];
        }
        master->failures.count = at;
    }
    if (attempt->outcome != GF_OUTCOME_DONE && master->failures.count < MAX_FAILURES_KEPT)
        GF_PUSH(master->failures,
                (struct failure){lease->task, describe_failure(master, task, attempt)});
}

static int in_file_order(const void *a, const void *b)
{
    return (int)(((const struct failure *)a)->task - ((const struct failure *)b)->task);
}

static void add_failures(struct gf_master *master, struct gf_buffer *out)
{
    size_t failed = gf_run_counts(master->plan.run)[GF_TASK_FAILED], shown = 0;

    if (master->failures.count)
        qsort(master->failures.items, master->failures.count, sizeof(struct failure),
              in_file_order);
    for (size_t i = 0; i < master->failures.count && shown < MAX_FAILURES_SHOWN; i++) {
        const struct failure *failure = &master->failures.items[i];

        if (gf_run_task(master->plan.run, master->plan.ids.items[failure->task])->state ==
            GF_TASK_FAILED)
            gf_buffer_printf(out, "%s\n%s", shown++ ? "" : "\nfailed:", failure->description);
    }
    if (failed > shown)
        gf_buffer_printf(out, "\n  and %zu more", failed - shown);
}

/* A few slots are listed whole; of many, the range and those that went out of use. */
static void add_slots(const struct gf_master *master, int64_t wall_us, struct gf_buffer *out)
{
    double least = 100, most = 0, sum = 0;
    int retired = 0;

    for (size_t i = 0; i < master->hosts.count; i++) {
        const struct host *host = &master->hosts.items[i];

        for (int slot = 0; slot < host->layout->card_count; slot++) {
            const char *retirement = host->slots[slot].retirement;
            double percent = 100.0 * (double)host->slots[slot].busy_us / (double)wall_us;

            least = GF_MIN(least, percent);
            most = GF_MAX(most, percent);
            sum += percent;
            if (retirement && ++retired <= MAX_SLOTS_SHOWN) {
                char *name = gf_slot_name(master, (int)i, slot);

                gf_buffer_printf(out, "\n  %s: %s", name, retirement);
                free(name);
            } else if (master->slot_count <= MAX_SLOTS_SHOWN) {
                gf_buffer_printf(out, "\n  %s slot %d: %.0f%% busy", host->layout->host, slot,
                                 percent);
            }
        }
    }
    if (master->slot_count > MAX_SLOTS_SHOWN)
        gf_buffer_printf(out, "\n  %d %ss: %.0f%% busy on average, from %.0f%% to %.0f%%",
                         master->slot_count, slot_noun(master), sum / master->slot_count, least,
                         most);
}

static void add_summary(struct gf_master *master, struct gf_buffer *out)
{
    const struct gf_config *config = master->config;
    const size_t *tasks = gf_run_counts(master->plan.run);
    int64_t wall_us = master->now_us - config->start_us;

    add_counts(out, tasks);
    gf_buffer_printf(out, ", in %s", gf_show_duration(wall_us).text);
    if (master->plan.runs || master->plan.sources.count > 1)
        add_slots(master, wall_us, out);
    gf_notes_print(master->notes, config->quiet, out);
    add_failures(master, out);
    gf_buffer_printf(out, "\n%s: gpufarm-report %s", tasks[GF_TASK_FAILED] ? "details" : "timings",
                     tasks[GF_TASK_FAILED] ? "--failed " : "");
    gf_add_quoted(out, config->run_dir);
    if (master->exit_status >= GF_EXIT_UNFINISHED)
        gf_buffer_printf(out, "\nunfinished (%s); to continue: %s", master->stop_reason,
                         config->resume_command);
}

void gf_console_summary(struct gf_master *master)
{
    struct gf_buffer out = {0};

    gf_console_clear(master);
    if (master->config->self_test)
        return;
    if (master->config->quiet && master->exit_status == GF_EXIT_DONE)
        gf_notes_print(master->notes, true, &out);
    else
        add_summary(master, &out);
    if (out.length)
        gf_say("%s", out.data + (*out.data == '\n'));
    gf_buffer_free(&out);
}
