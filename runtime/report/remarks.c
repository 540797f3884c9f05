/* remarks.c - the notes and the advice. Each appears only when the measurements call for it. */
#include <stdarg.h>
#include <stdio.h>

#include "analysis.h"
#include "output.h"

#define NAMES_SHOWN 3

/* Advice on speed is not worth a line for less than this. */
#define WORTH_SAVING_US (1 * GF_SECOND)
#define LOW_GPU_PERCENT 50
#define LARGE_IDLE_SHARE 0.2
#define SHORT_PYTHON_SECONDS 15

__attribute__((format(printf, 2, 3))) static void remark(struct gf_strings *remarks,
                                                         const char *format, ...)
{
    char sentence[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    gf_strings_add(remarks, sentence);
}

static void remark_tally(struct gf_strings *remarks, const char *opening,
                         const struct gf_tally *tally, size_t limit)
{
    GF_AUTO_BUFFER(list);

    gf_tally_print(tally, limit, &list);
    if (list.length)
        remark(remarks, "%s %s", opening, list.data);
}

static void note_retirements(struct gf_strings *notes, const struct gf_snapshot *run)
{
    GF_AUTO_BUFFER(list);
    size_t count = 0;

    for (size_t i = 0; i < run->lanes.count; i++) {
        const struct gf_lane *lane = &run->lanes.items[i];

        if (lane->retired_reason && count++ < NAMES_SHOWN)
            gf_buffer_printf(&list, "%s%s:%d (%s)", count > 1 ? ", " : "",
                             gf_excerpt(lane->slot->record.host, 64).text, lane->slot->record.slot,
                             gf_excerpt(lane->retired_reason, 80).text);
    }
    if (count > NAMES_SHOWN)
        gf_buffer_printf(&list, " and %zu more", count - NAMES_SHOWN);
    if (count)
        remark(notes, "taken out of use: %s", list.data);
}

static void add_notes(struct gf_strings *notes, const struct gf_analysis *analysis)
{
    GF_AUTO_TALLY(flags);

    if (analysis->run->damage)
        remark(notes, "%s", gf_excerpt(analysis->run->damage, 300).text);
    note_retirements(notes, analysis->run);
    for (int bit = 0; gf_flag_name(bit); bit++)
        if (analysis->flagged[bit])
            gf_tally_add(&flags, gf_flag_name(bit), analysis->flagged[bit]);
    remark_tally(notes, "flagged attempts:", &flags, GF_FLAG_BITS);
    remark_tally(notes, "started cold:", &analysis->cold_reasons, NAMES_SHOWN);
    remark_tally(notes, "timings belong to different versions of", &analysis->mixed_versions,
                 NAMES_SHOWN);
    if (analysis->tasks_on_mixed_models)
        remark(notes, "%s repeated on several GPU models, which are kept apart",
               gf_show_counted(analysis->tasks_on_mixed_models, "task").text);
    if (analysis->retried_failures)
        remark(notes, "%s of tasks that later succeeded",
               gf_show_counted(analysis->retried_failures, "failed attempt").text);
}

static void advise_on_stale(struct gf_strings *advice, const struct gf_snapshot *run)
{
    GF_AUTO_TALLY(reasons);
    GF_AUTO_BUFFER(text);

    for (size_t i = 0; i < run->order.count; i++)
        gf_tally_add(&reasons, gf_stale_reason(run, run->order.items[i]), 1);
    gf_tally_print(&reasons, NAMES_SHOWN, &text);
    remark(advice, "%s stale, since %s: run gpufarm with --stale redo or --stale keep",
           gf_show_counted(run->in_state[GF_TASK_STALE], "task").text,
           text.length ? text.data : "a script changed");
}

static void advise_on_states(struct gf_strings *advice, const struct gf_snapshot *run)
{
    const struct gf_session_record *latest = &gf_latest_session(run)->record;

    if (run->in_state[GF_TASK_PENDING] && !run->is_live)
        remark(advice, "%s left: run the same command%s to continue",
               gf_show_counted(run->in_state[GF_TASK_PENDING], "task").text,
               latest->only || latest->redo ? ", without --only or --redo," : "");
    if (run->in_state[GF_TASK_STALE])
        advise_on_stale(advice, run);
}

static bool two_tasks_fit_each_card(const struct gf_analysis *analysis)
{
    for (size_t i = 0; i < analysis->run->lanes.count; i++) {
        int64_t memory_bytes = analysis->run->lanes.items[i].slot->record.memory_bytes;

        if (memory_bytes > 0 && analysis->gpu_memory_bytes > memory_bytes / 2)
            return false;
    }
    return true;
}

static void advise_on_cards(struct gf_strings *advice, const struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = analysis->run;
    size_t unused = analysis->flagged[__builtin_ctz(GF_FLAG_GPU_UNUSED)];
    size_t strays = analysis->flagged[__builtin_ctz(GF_FLAG_WRONG_CARD)];
    double percent = gf_mean_of(analysis->gpu_busy_percent);
    bool has_tried_sharing = analysis->flagged[__builtin_ctz(GF_FLAG_SHARED_CARD)] ||
                             gf_same_text(gf_latest_session(run)->record.per_gpu, "auto");

    if (strays)
        remark(advice,
               "%s used another task's card: take CUDA_VISIBLE_DEVICES and its like out of the "
               "script, and use device 0",
               gf_show_counted(strays, "attempt").text);
    if (unused)
        remark(advice,
               "%s never used the GPU: check that the program finds it, or give such tasks gpus=0",
               gf_show_counted(unused, "attempt").text);
    if (percent < LOW_GPU_PERCENT && unused < analysis->attempts / 2 &&
        analysis->gpu_busy_percent.weight > analysis->occupancy.cards.busy_us / 2 &&
        run->order.count > run->lanes.count && two_tasks_fit_each_card(analysis) &&
        !has_tried_sharing)
        remark(advice, "cards averaged %.0f%% busy while tasks ran: try --per-gpu auto", percent);
}

static void advise_on_idle_time(struct gf_strings *advice, const struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = analysis->run;
    const struct gf_occupancy *occupancy = &analysis->occupancy;
    const struct gf_load *total = &occupancy->total;
    double tail = total->idle_us[GF_IDLE_TAIL] / total->held_us;
    double waiting = total->idle_us[GF_IDLE_DEPENDENCIES] / total->held_us;
    double enough = ceil(total->busy_us / (double)GF_MAX(occupancy->longest_task_us, 1));
    int64_t avoidable_us = run->wall_us - occupancy->lower_bound_us -
                           (int64_t)(total->idle_us[GF_IDLE_STARTUP] / run->lanes.count);

    if (waiting > LARGE_IDLE_SHARE)
        remark(advice,
               "%ss waited for dependencies %.0f%% of the time: name only what a task needs in "
               "after=, or ask for fewer %ss",
               gf_slot_noun(run), 100 * waiting, gf_slot_noun(run));
    else if (tail > LARGE_IDLE_SHARE && avoidable_us > run->wall_us * LARGE_IDLE_SHARE &&
             avoidable_us > WORTH_SAVING_US && run->order.count > run->lanes.count)
        remark(advice,
               "long tasks started late, which cost up to %s: give them estimate= so that they "
               "start first",
               gf_show_duration(avoidable_us).text);
    else if (tail > LARGE_IDLE_SHARE && avoidable_us < run->wall_us * LARGE_IDLE_SHARE &&
             enough > 0 && enough < run->lanes.count)
        remark(advice, "the longest task sets the wall time: about %s would be as quick",
               gf_show_counted((size_t)enough, gf_slot_noun(run)).text);
}

static void advise_on_python(struct gf_strings *advice, const struct gf_analysis *analysis)
{
    if (!gf_latest_session(analysis->run)->record.preload &&
        analysis->python_tasks > analysis->timed_tasks * 0.9 &&
        analysis->python_tasks >= 4 * analysis->run->lanes.count && analysis->median_seconds > 1 &&
        analysis->median_seconds < SHORT_PYTHON_SECONDS)
        remark(
            advice,
            "the Python tasks are short (median %s): if imports take much of that, try --preload",
            gf_show_seconds(analysis->median_seconds).text);
}

void gf_add_remarks(struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = analysis->run;

    add_notes(&analysis->notes, analysis);
    advise_on_states(&analysis->advice, run);
    if (!run->lanes.count || run->wall_us < WORTH_SAVING_US)
        return;
    advise_on_cards(&analysis->advice, analysis);
    advise_on_python(&analysis->advice, analysis);
    /* The shape of a schedule means little until all of it has run, in one go. */
    if (run->sessions_in_pass == 1 && !run->is_live && !run->in_state[GF_TASK_PENDING])
        advise_on_idle_time(&analysis->advice, analysis);
}
