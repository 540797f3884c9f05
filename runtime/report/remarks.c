/* remarks.c - the notes and the advice. Each appears only when the measurements call for it. */
#include <stdlib.h>

#include "analysis.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"

#define NAMES_SHOWN 3

/* Advice on speed is not worth a line for less than this. */
#define WORTH_SAVING_US (1 * GF_SECOND)
#define LOW_GPU_PERCENT 50
#define LARGE_IDLE_SHARE 0.2
#define SHORT_PYTHON_SECONDS 15

static void remark(struct gf_strings *remarks, char *sentence)
{
    gf_strings_add(remarks, sentence);
    free(sentence);
}

static void remark_tally(struct gf_strings *remarks, const char *opening,
                         const struct gf_tally *tally, size_t limit)
{
    struct gf_buffer line = {0};

    if (tally->counts.count) {
        gf_buffer_add_text(&line, opening);
        gf_tally_print(tally, limit, &line);
        remark(remarks, line.data);
    }
}

static void note_retirements(struct gf_analysis *analysis)
{
    const struct gf_occupancy *occupancy = &analysis->occupancy;
    struct gf_buffer line = {0};
    size_t count = 0;

    for (size_t i = 0; i < occupancy->lanes.count; i++) {
        const struct gf_lane *lane = &occupancy->lanes.items[i];

        if (!lane->retired_reason || count++ >= NAMES_SHOWN)
            continue;
        gf_buffer_add_text(&line, count == 1 ? "taken out of use: " : ", ");
        gf_add_excerpt(&line, lane->slot->record.host, 64);
        gf_buffer_printf(&line, ":%d (", lane->slot->record.slot);
        gf_add_excerpt(&line, lane->retired_reason, 80);
        gf_buffer_add_char(&line, ')');
    }
    if (count > NAMES_SHOWN)
        gf_buffer_printf(&line, " and %zu more", count - NAMES_SHOWN);
    if (count)
        remark(&analysis->notes, line.data);
}

static void add_notes(struct gf_analysis *analysis)
{
    struct gf_strings *notes = &analysis->notes;
    struct gf_buffer damage = {0};
    struct gf_tally flags = {0};
    size_t mixed = analysis->tasks_on_mixed_models, retried = analysis->retried_failures;

    if (analysis->run->damage) {
        gf_add_excerpt(&damage, analysis->run->damage, 300);
        remark(notes, damage.data);
    }
    note_retirements(analysis);
    for (int bit = 0; gf_flag_name(bit); bit++)
        if (analysis->flagged[bit])
            gf_tally_add(&flags, gf_flag_name(bit), analysis->flagged[bit]);
    remark_tally(notes, "flagged attempts: ", &flags, GF_FLAG_BITS);
    gf_tally_free(&flags);
    remark_tally(notes, "started cold: ", &analysis->cold_reasons, NAMES_SHOWN);
    remark_tally(notes, "timings belong to different versions of ", &analysis->mixed_scripts,
                 NAMES_SHOWN);
    if (mixed)
        remark(notes, gf_format("%zu task%s repeated on several GPU models, which are kept apart",
                                mixed, gf_plural(mixed)));
    if (retried)
        remark(notes, gf_format("%zu failed attempt%s of tasks that later succeeded", retried,
                                gf_plural(retried)));
}

static void advise_on_states(struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = analysis->run;
    size_t pending = run->in_state[GF_TASK_PENDING], stale = run->in_state[GF_TASK_STALE];

    if (pending && !run->is_live)
        remark(&analysis->advice, gf_format("%zu task%s left: run the same command to continue",
                                            pending, gf_plural(pending)));
    if (stale)
        remark(&analysis->advice,
               gf_format("%zu task%s ran a script that has changed since: run gpufarm with "
                         "--stale redo or --stale keep",
                         stale, gf_plural(stale)));
}

static bool two_tasks_fit_each_card(const struct gf_analysis *analysis)
{
    for (size_t i = 0; i < analysis->occupancy.lanes.count; i++) {
        int64_t memory_bytes = analysis->occupancy.lanes.items[i].slot->record.memory_bytes;

        if (memory_bytes > 0 && analysis->gpu_memory_bytes > memory_bytes / 2)
            return false;
    }
    return true;
}

static bool has_tried_sharing(const struct gf_analysis *analysis)
{
    return analysis->flagged[__builtin_ctz(GF_FLAG_SHARED_CARD)] ||
           gf_same_text(gf_latest_session(analysis->run)->record.per_gpu, "auto");
}

static void advise_on_cards(struct gf_analysis *analysis)
{
    const struct gf_occupancy *occupancy = &analysis->occupancy;
    size_t unused = analysis->flagged[__builtin_ctz(GF_FLAG_GPU_UNUSED)];
    size_t strays = analysis->flagged[__builtin_ctz(GF_FLAG_WRONG_CARD)];
    double percent = gf_mean_of(analysis->gpu_busy_percent);

    if (strays)
        remark(
            &analysis->advice,
            gf_format("%zu attempt%s used another task's card: take CUDA_VISIBLE_DEVICES and its "
                      "like out of the script, and use device 0",
                      strays, gf_plural(strays)));
    if (unused)
        remark(&analysis->advice,
               gf_format("%zu attempt%s never used the GPU: check that the program finds it, or "
                         "give such tasks gpus=0",
                         unused, gf_plural(unused)));
    if (percent < LOW_GPU_PERCENT && unused < analysis->attempts / 2 &&
        analysis->gpu_busy_percent.weight > occupancy->cards.busy_us / 2 &&
        analysis->run->order.count > occupancy->lanes.count && two_tasks_fit_each_card(analysis) &&
        !has_tried_sharing(analysis))
        remark(
            &analysis->advice,
            gf_format("cards averaged %.0f%% busy while tasks ran: try --per-gpu auto", percent));
}

static void advise_on_idle_time(struct gf_analysis *analysis)
{
    const struct gf_occupancy *occupancy = &analysis->occupancy;
    const struct gf_load *total = &occupancy->total;
    const char *noun = gf_slot_noun(occupancy);
    double tail = total->idle_us[GF_IDLE_TAIL] / total->held_us;
    double waiting = total->idle_us[GF_IDLE_DEPENDENCIES] / total->held_us;
    int64_t enough = (int64_t)ceil(total->busy_us / (double)GF_MAX(occupancy->longest_task_us, 1));
    int64_t avoidable_us = occupancy->wall_us - occupancy->lower_bound_us -
                           (int64_t)(total->idle_us[GF_IDLE_STARTUP] / occupancy->lanes.count);

    if (waiting > LARGE_IDLE_SHARE)
        remark(&analysis->advice,
               gf_format("%ss waited for dependencies %.0f%% of the time: name only what a task "
                         "needs in after=, or ask for fewer %ss",
                         noun, 100 * waiting, noun));
    else if (tail > LARGE_IDLE_SHARE && avoidable_us > occupancy->wall_us * LARGE_IDLE_SHARE &&
             avoidable_us > WORTH_SAVING_US && analysis->run->order.count > occupancy->lanes.count)
        remark(&analysis->advice,
               gf_format("long tasks started late, which cost up to %s: give them estimate= so "
                         "that they start first",
                         gf_show_duration(avoidable_us).text));
    else if (tail > LARGE_IDLE_SHARE && avoidable_us < occupancy->wall_us * LARGE_IDLE_SHARE &&
             enough > 0 && enough < (int64_t)occupancy->lanes.count)
        remark(&analysis->advice,
               gf_format("the longest task sets the wall time: about %lld %s%s would be as quick",
                         (long long)enough, noun, gf_plural(enough)));
}

static void advise_on_python(struct gf_analysis *analysis)
{
    if (!gf_latest_session(analysis->run)->record.preload &&
        analysis->python_tasks > analysis->timed_tasks * 0.9 &&
        analysis->python_tasks >= 4 * analysis->occupancy.lanes.count &&
        analysis->median_seconds > 1 && analysis->median_seconds < SHORT_PYTHON_SECONDS)
        remark(&analysis->advice,
               gf_format("the Python tasks are short (median %s): if imports take much of that, "
                         "try --preload",
                         gf_show_duration(llround(analysis->median_seconds * GF_SECOND)).text));
}

void gf_add_remarks(struct gf_analysis *analysis)
{
    const struct gf_occupancy *occupancy = &analysis->occupancy;

    add_notes(analysis);
    advise_on_states(analysis);
    if (!occupancy->lanes.count || occupancy->wall_us < WORTH_SAVING_US)
        return;
    advise_on_cards(analysis);
    advise_on_python(analysis);
    /* The shape of a schedule means little until all of it has run, in one go. */
    if (occupancy->sessions == 1 && !analysis->run->is_live &&
        !analysis->run->in_state[GF_TASK_PENDING])
        advise_on_idle_time(analysis);
}
