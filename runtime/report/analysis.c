#include "analysis.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"

void gf_tally_add(struct gf_tally *tally, const char *text, size_t count)
{
    uint32_t number = gf_strings_add(&tally->texts, text);

    if (number > tally->counts.count)
        GF_PUSH(tally->counts, 0);
    if (number)
        tally->counts.items[number - 1] += count;
}

static int commonest_first(const void *left, const void *right, void *counts)
{
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    const size_t *count = counts;

    return count[a] != count[b] ? GF_ORDER(count[b], count[a]) : GF_ORDER(a, b);
}

void gf_tally_print(const struct gf_tally *tally, size_t limit, struct gf_buffer *out)
{
    size_t count = tally->counts.count;
    GF_AUTO_FREE size_t *order = gf_alloc(count, sizeof *order);

    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, commonest_first, tally->counts.items);
    for (size_t i = 0; i < GF_MIN(count, limit); i++) {
        gf_buffer_add_text(out, i ? ", " : "");
        gf_add_excerpt(out, tally->texts.texts.items[order[i]], 80);
        gf_buffer_printf(out, " (%zu)", tally->counts.items[order[i]]);
    }
    if (count > limit)
        gf_buffer_printf(out, " and %zu more", count - limit);
}

void gf_tally_free(struct gf_tally *tally)
{
    gf_strings_free(&tally->texts);
    free(tally->counts.items);
}

static void count_attempt(struct gf_analysis *analysis, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = analysis->run;
    double card_us = (double)GF_MAX(attempt->wall_us, 0) * gf_place_of(run, attempt)->held_count;
    bool failed = attempt->outcome == GF_OUTCOME_FAILED || attempt->outcome == GF_OUTCOME_TIMEOUT;

    analysis->attempts++;
    analysis->retried_failures +=
        failed && gf_state_of(run, &run->tasks.items[attempt->task_id]) == GF_TASK_DONE;
    for (int bit = 0; attempt->flags >> bit; bit++)
        analysis->flagged[bit] += attempt->flags >> bit & 1;
    gf_mean_add_known(&analysis->energy_mj, (double)attempt->usage.gpu_energy_mj, 1);
    gf_mean_add_known(&analysis->gpu_busy_percent, (double)attempt->usage.gpu_busy_percent,
                      card_us);
    analysis->gpu_memory_bytes =
        GF_MAX(analysis->gpu_memory_bytes, attempt->usage.gpu_memory_bytes);
    gf_tally_add(&analysis->cold_reasons,
                 gf_strings_get(&run->strings, attempt->texts[GF_TEXT_COLD_REASON]), 1);
}

static void rank_by_time(struct gf_slow_task *slowest, struct gf_slow_task slow)
{
    for (int i = GF_SLOWEST_KEPT;
         i-- > 0 && (!slowest[i].task || slow.seconds > slowest[i].seconds);) {
        if (i + 1 < GF_SLOWEST_KEPT)
            slowest[i + 1] = slowest[i];
        slowest[i] = slow;
    }
}

static void list_versions(struct gf_analysis *analysis, struct gf_versions *versions,
                          enum gf_attempt_text text)
{
    gf_list_versions(versions, analysis->run, text);

    const struct gf_version *list = versions->list.items;

    for (size_t i = 1; i < versions->list.count; i++) /* the second version also counts the first */
        if (list[i].path == list[i - 1].path)
            gf_tally_add(&analysis->mixed_versions, list[i].path,
                         i > 1 && list[i].path == list[i - 2].path ? 1 : 2);
}

static double median_of(double *values, size_t count)
{
    gf_sort_reals(values, count);
    return count ? gf_median(values, count) : NAN;
}

static void count_timings(struct gf_analysis *analysis, struct gf_timings *timings)
{
    const struct gf_snapshot *run = analysis->run;
    GF_AUTO_FREE double *medians = gf_alloc(run->order.count, sizeof *medians);
    GF_AUTO_FREE double *spreads = gf_alloc(run->order.count, sizeof *spreads);
    size_t repeated = 0;

    for (size_t i = 0; i < run->order.count; i++) {
        const struct gf_snapshot_task *task = run->order.items[i];
        const struct gf_timing_group *groups = gf_timings_gather(timings, run, task);
        bool has_several_models = false;

        if (!groups)
            continue;
        medians[analysis->timed_tasks++] = groups->statistics.median;
        if (groups->statistics.count > 1 && groups->statistics.median > 0)
            spreads[repeated++] = groups->statistics.spread / groups->statistics.median;
        rank_by_time(analysis->slowest, (struct gf_slow_task){task, groups->statistics.median});
        analysis->python_tasks += gf_starts_with(task->command, "python");
        for (size_t group = 0; group < timings->groups.count; group++) {
            analysis->outliers += groups[group].statistics.outliers;
            has_several_models |= groups[group].model != groups->model;
        }
        analysis->tasks_on_mixed_models += has_several_models;
    }
    analysis->median_seconds = median_of(medians, analysis->timed_tasks);
    analysis->repeat_spread = median_of(spreads, repeated);
}

void gf_analyse(struct gf_analysis *analysis, const struct gf_snapshot *run,
                struct gf_timings *timings)
{
    const struct gf_load *cards = &analysis->occupancy.cards;

    *analysis = (struct gf_analysis){.run = run, .gpu_memory_bytes = GF_UNKNOWN};
    gf_occupancy_measure(&analysis->occupancy, run);
    for (size_t i = 0; i < run->attempts.count; i++)
        if (gf_session_of(run, &run->attempts.items[i])->in_pass)
            count_attempt(analysis, &run->attempts.items[i]);
    count_timings(analysis, timings);
    list_versions(analysis, &analysis->scripts, GF_TEXT_SCRIPTS);
    list_versions(analysis, &analysis->inputs, GF_TEXT_INPUTS);
    list_versions(analysis, &analysis->packages, GF_TEXT_PACKAGES);
    analysis->gpu_hours = run->has_cards ? cards->held_us / GF_SECOND / 3600 : NAN;
    analysis->busy_gpu_hours = run->has_cards ? cards->busy_us / GF_SECOND / 3600 : NAN;
    analysis->energy_joules = analysis->energy_mj.weight > 0 ? analysis->energy_mj.sum / 1000 : NAN;
    gf_add_remarks(analysis);
}

const char *gf_session_status(const struct gf_snapshot_session *session)
{
    if (!session->finished)
        return session->is_live ? "running" : "killed";
    return session->finish.exit_status < GF_EXIT_UNFINISHED ? "finished" : "stopped";
}
