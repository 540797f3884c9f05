#include "summary.h"

#include <stdlib.h>
#include <unistd.h>

#include "gpufarm/base/units.h"
#include "hosts.h"
#include "stopping.h"

#define FIRST_LOG_LINE_US (30 * GF_SECOND)
#define MAX_LOG_INTERVAL_US (900 * GF_SECOND)
#define MAX_FAILURES_KEPT 1000
#define MAX_FAILURES_SHOWN 10
#define MAX_NOTED_SHOWN 5
#define MAX_SLOTS_SHOWN 16
#define COMMAND_WIDTH 70

/* Findings that are no failures. Only the first puts results in doubt, and is shown with --quiet.
 */
static const struct {
    unsigned flag; /* 0 for leftovers */
    const char *finding;
    const char *remedy;
} notes[] = {
    {GF_FLAG_WRONG_CARD, "used a card that was not theirs",
     "do not set CUDA_VISIBLE_DEVICES or the like in a task: its own cards are devices 0, 1 and so "
     "on"},
    {GF_FLAG_WRONG_CORES, "ran on cores that were not theirs",
     "remove the pinning (--bind-to, taskset, numactl, -pin on): a task is already bound"},
    {0, "left processes behind, which were ended",
     "if their work is needed, run them in the foreground"},
};

struct span {
    int64_t start_us;
    int64_t end_us;
};

struct slot {
    int host, index;
    int64_t busy_us;
    GF_ARRAY(struct span) shared; /* recent spans, which a later report may overlap */
    char *fault;
    char *retirement;
};

struct failure {
    uint32_t id;
    uint32_t task;
    char *description;
};

struct gf_summary {
    const struct gf_farm *farm;
    bool on_terminal;
    int64_t next_log_line_us; /* since the start */
    GF_ARRAY(struct slot) slots;
    GF_ARRAY(size_t) first_slots;      /* of each host */
    GF_ARRAY(struct failure) failures; /* each task's latest, while it stands */
    size_t noted[GF_COUNT(notes)];
    struct gf_buffer noted_lines[GF_COUNT(notes)];
};

static const char *slot_noun(const struct gf_summary *summary)
{
    return summary->farm->config->cpu_slots ? "CPU slot" : "GPU";
}

struct gf_summary *gf_summary_create(const struct gf_farm *farm)
{
    struct gf_summary *summary = gf_alloc(1, sizeof *summary);
    int hosts = farm->hosts->count, slots = farm->hosts->slot_count;
    size_t runs = farm->work->runs;

    summary->farm = farm;
    summary->on_terminal = isatty(STDERR_FILENO);
    summary->next_log_line_us = FIRST_LOG_LINE_US;
    for (int host = 0; host < hosts; host++) {
        GF_PUSH(summary->first_slots, summary->slots.count);
        for (int index = 0; index < farm->hosts->layouts[host]->card_count; index++)
            GF_PUSH(summary->slots, (struct slot){.host = host, .index = index});
    }
    if (!farm->config->quiet && (runs || farm->config->keep_alive))
        gf_say("running %zu task%s on %d %s%s of %d host%s, recording to %s", runs, gf_plural(runs),
               slots, slot_noun(summary), gf_plural(slots), hosts, gf_plural(hosts),
               farm->config->run_dir);
    return summary;
}

void gf_summary_destroy(struct gf_summary *summary)
{
    if (!summary)
        return;
    for (size_t i = 0; i < summary->slots.count; i++) {
        free(summary->slots.items[i].shared.items);
        free(summary->slots.items[i].fault);
        free(summary->slots.items[i].retirement);
    }
    for (size_t i = 0; i < summary->failures.count; i++)
        free(summary->failures.items[i].description);
    for (size_t i = 0; i < GF_COUNT(notes); i++)
        gf_buffer_free(&summary->noted_lines[i]);
    free(summary->slots.items);
    free(summary->first_slots.items);
    free(summary->failures.items);
    free(summary);
}

static struct slot *slot_at(const struct gf_summary *summary, int host, int index)
{
    return &summary->slots.items[summary->first_slots.items[host] + index];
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

/* "file:line: ", any 'detail' and its 'link', and the command. */
static void add_task(const struct gf_farm *farm, uint32_t index, const char *detail,
                     const char *link, struct gf_buffer *out)
{
    const struct gf_task *task = gf_task_at(farm, index);

    gf_buffer_printf(out, "\n  %s:%u: ", gf_plan_source(farm->plan, task->source), task->line);
    if (detail) {
        gf_add_excerpt(out, detail, sizeof(struct gf_cause));
        gf_buffer_add_text(out, link);
    }
    gf_add_excerpt(out, task->command, COMMAND_WIDTH);
}

static void note_result(struct gf_summary *summary, uint32_t task, const struct gf_attempt *attempt)
{
    const struct gf_config *config = summary->farm->config;
    struct gf_buffer text = {0};

    for (size_t i = 0; attempt->number > 1 && i < summary->failures.count; i++) {
        if (summary->failures.items[i].id == attempt->task_id) {
            free(summary->failures.items[i].description);
            summary->failures.items[i] = summary->failures.items[--summary->failures.count];
        }
    }
    if (attempt->outcome == GF_OUTCOME_DONE || summary->failures.count >= MAX_FAILURES_KEPT)
        return;
    add_task(summary->farm, task, gf_attempt_cause(attempt).text, ": ", &text);
    if (attempt->log && config->terms.logs == GF_LOGS_PACKED)
        gf_buffer_printf(&text, "\n    log: gpufarm-report --log %u %s", attempt->task_id,
                         config->run_dir);
    else if (attempt->log)
        gf_buffer_printf(&text, "\n    log: %s/%s", config->run_dir, attempt->log);
    GF_PUSH(summary->failures, (struct failure){attempt->task_id, task, text.data});
}

void gf_summary_add_attempt(struct gf_summary *summary, const struct gf_lease *lease,
                            const struct gf_attempt *attempt, const char *leftovers)
{
    struct span span = {attempt->start_unix_us,
                        attempt->start_unix_us + GF_MAX(attempt->wall_us, 0)};

    for (int i = 0; i < lease->allocation->count; i++)
        GF_EACH (card, &lease->allocation->parts[i].cards)
            add_busy_time(slot_at(summary, lease->allocation->parts[i].node, card), span,
                          attempt->flags & GF_FLAG_SHARED_CARD);
    for (size_t i = 0; i < GF_COUNT(notes); i++)
        if ((notes[i].flag ? attempt->flags & notes[i].flag : leftovers != NULL) &&
            ++summary->noted[i] <= MAX_NOTED_SHOWN)
            add_task(summary->farm, lease->task, notes[i].flag ? NULL : leftovers,
                     ", left by: ", &summary->noted_lines[i]);
    if (attempt->outcome != GF_OUTCOME_INTERRUPTED && attempt->outcome != GF_OUTCOME_CANCELLED)
        note_result(summary, lease->task, attempt);
}

void gf_summary_add_fault(struct gf_summary *summary, int host, int slot, const char *fault)
{
    if (!slot_at(summary, host, slot)->fault)
        slot_at(summary, host, slot)->fault = gf_strdup_or_null(fault);
}

const char *gf_summary_retire(struct gf_summary *summary, int host, int index,
                              enum gf_retirement why)
{
    static const char *const reasons[] = {
        [GF_RETIRED_FAILED_CHECK] = "quarantined: it failed the health check",
        [GF_RETIRED_FAILS_TASKS] = "quarantined: tasks that fail on it succeed on other cards",
        [GF_RETIRED_UNKILLABLE] = "out of use: a process on it cannot be killed",
        [GF_RETIRED_RANK_LOST] = "lost with its rank"};
    struct slot *slot = slot_at(summary, host, index);
    GF_AUTO_FREE char *name = gf_slot_name(summary->farm->hosts, host, index);

    slot->retirement =
        gf_format("%s%s%s", reasons[why], slot->fault ? ": " : "", slot->fault ? slot->fault : "");
    if (why != GF_RETIRED_RANK_LOST)
        gf_say("%s is %s", name, slot->retirement);
    return slot->retirement;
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

void gf_summary_show_progress(struct gf_summary *summary, int64_t now_us)
{
    const struct gf_farm *farm = summary->farm;
    int64_t elapsed_us = now_us - farm->config->start_us;
    GF_AUTO_BUFFER(line);

    if (farm->config->quiet || (!summary->on_terminal && elapsed_us < summary->next_log_line_us))
        return;

    int64_t left_us = gf_scheduler_time_left_us(farm->sched, now_us);

    add_counts(&line, gf_run_chosen_counts(farm->work->run));
    gf_buffer_printf(&line, "; %s so far", gf_show_duration(elapsed_us).text);
    if (farm->course->reason || farm->course->paused)
        gf_buffer_add_text(&line, farm->course->reason ? ", stopping" : ", paused");
    else if (left_us > 0)
        gf_buffer_printf(&line, ", about %s left", gf_show_duration(left_us).text);
    if (summary->on_terminal)
        gf_show_status_line(line.data);
    else
        gf_say("%s", line.data);
    summary->next_log_line_us = elapsed_us + GF_MIN(elapsed_us, MAX_LOG_INTERVAL_US);
}

static int in_file_order(const void *a, const void *b)
{
    return (int)(((const struct failure *)a)->task - ((const struct failure *)b)->task);
}

static void add_failures(struct gf_summary *summary, struct gf_buffer *out)
{
    const struct gf_run *run = summary->farm->work->run;
    size_t failed = gf_run_chosen_counts(run)[GF_TASK_FAILED], shown = 0;

    if (summary->failures.count)
        qsort(summary->failures.items, summary->failures.count, sizeof(struct failure),
              in_file_order);
    for (size_t i = 0; i < summary->failures.count && shown < MAX_FAILURES_SHOWN; i++) {
        const struct gf_run_task *status = gf_run_task(run, summary->failures.items[i].id);

        if (status->listing && status->state == GF_TASK_FAILED)
            gf_buffer_printf(out, "%s%s",
                             shown++ ? "" : "\nfailed:", summary->failures.items[i].description);
    }
    if (failed > shown)
        gf_buffer_printf(out, "\n  and %zu more", failed - shown);
}

static void add_notes(const struct gf_summary *summary, struct gf_buffer *out)
{
    for (size_t i = 0; i < (summary->farm->config->quiet ? 1 : GF_COUNT(notes)); i++) {
        if (!summary->noted[i])
            continue;
        gf_buffer_printf(out, "\ntasks that %s:%s", notes[i].finding, summary->noted_lines[i].data);
        if (summary->noted[i] > MAX_NOTED_SHOWN)
            gf_buffer_printf(out, "\n  and %zu more", summary->noted[i] - MAX_NOTED_SHOWN);
        gf_buffer_printf(out, "\n  remedy: %s", notes[i].remedy);
    }
}

/* A few slots are listed whole; of many, the range and those that went out of use. */
static void add_slots(const struct gf_summary *summary, int64_t wall_us, struct gf_buffer *out)
{
    const struct gf_hosts *hosts = summary->farm->hosts;
    size_t count = summary->slots.count, retired = 0;
    double least = 100, most = 0, sum = 0;

    for (size_t i = 0; i < count; i++) {
        const struct slot *slot = &summary->slots.items[i];
        double percent = 100.0 * (double)slot->busy_us / (double)wall_us;

        least = GF_MIN(least, percent);
        most = GF_MAX(most, percent);
        sum += percent;
        if (slot->retirement && ++retired <= MAX_SLOTS_SHOWN) {
            GF_AUTO_FREE char *name = gf_slot_name(hosts, slot->host, slot->index);

            gf_buffer_printf(out, "\n  %s: %s", name, slot->retirement);
        } else if (count <= MAX_SLOTS_SHOWN) {
            gf_buffer_printf(out, "\n  %s slot %d: %.0f%% busy", hosts->layouts[slot->host]->host,
                             slot->index, percent);
        }
    }
    if (count > MAX_SLOTS_SHOWN)
        gf_buffer_printf(out, "\n  %zu %ss: %.0f%% busy on average, from %.0f%% to %.0f%%", count,
                         slot_noun(summary), sum / (double)count, least, most);
}

void gf_summary_close(struct gf_summary *summary, int64_t now_us, int exit_status)
{
    const struct gf_farm *farm = summary->farm;
    const size_t *tasks = gf_run_chosen_counts(farm->work->run);
    int64_t wall_us = now_us - farm->config->start_us;
    GF_AUTO_BUFFER(out);

    if (farm->config->quiet && exit_status == GF_EXIT_DONE) {
        add_notes(summary, &out);
    } else {
        add_counts(&out, tasks);
        gf_buffer_printf(&out, ", in %s", gf_show_duration(wall_us).text);
        if (farm->work->runs)
            add_slots(summary, wall_us, &out);
        add_notes(summary, &out);
        add_failures(summary, &out);
        if (gf_plan_findings(farm->plan))
            gf_buffer_printf(&out, "\n%s", gf_plan_findings(farm->plan));
        gf_buffer_add_text(&out, tasks[GF_TASK_FAILED] ? "\ndetails: gpufarm-report --failed "
                                                       : "\ntimings: gpufarm-report ");
        gf_add_quoted(&out, farm->config->run_dir);
    }
    if (exit_status >= GF_EXIT_UNFINISHED)
        gf_buffer_printf(&out, "\nunfinished (%s); to continue: %s", farm->course->reason,
                         farm->config->resume_command);
    gf_show_status_line(NULL);
    if (out.length)
        gf_say("%s", out.data + (*out.data == '\n'));
}
