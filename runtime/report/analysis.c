#include "analysis.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"
#include "timings.h"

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

    if (count[a] != count[b])
        return count[a] > count[b] ? -1 : 1;
    return (a > b) - (a < b);
}

void gf_tally_print(const struct gf_tally *tally, size_t limit, struct gf_buffer *out)
{
    size_t count = tally->counts.count;
    size_t *order = gf_alloc(count, sizeof *order);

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
    free(order);
}

void gf_tally_free(struct gf_tally *tally)
{
    gf_strings_free(&tally->texts);
    free(tally->counts.items);
}

static void count_attempt(struct gf_analysis *analysis, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot *run = analysis->run;
    bool failed = attempt->outcome == GF_OUTCOME_FAILED || attempt->outcome == GF_OUTCOME_TIMEOUT;

    analysis->attempts++;
    analysis->retried_failures +=
        failed && run->tasks.items[attempt->task_id].state == GF_TASK_DONE;
    for (int bit = 0; attempt->flags >> bit; bit++)
        analysis->flagged[bit] += attempt->flags >> bit & 1;
    gf_mean_add_known(&analysis->energy_mj, (double)attempt->usage.gpu_energy_mj, 1);
    gf_mean_add_known(&analysis->gpu_busy_percent, (double)attempt->usage.gpu_busy_percent,
                      (double)GF_MAX(attempt->wall_us, 0) *
                          (double)gf_place_of(run, attempt)->held_count);
    analysis->gpu_memory_bytes =
        GF_MAX(analysis->gpu_memory_bytes, attempt->usage.gpu_memory_bytes);
    gf_tally_add(&analysis->cold_reasons,
                 gf_strings_get(&run->strings, attempt->texts[GF_TEXT_COLD_REASON]), 1);
}

static void rank_by_time(struct gf_slow_task *slowest, struct gf_slow_task task)
{
    for (int i = 0; i < GF_SLOWEST_KEPT && task.id; i++) {
        if (!slowest[i].id || task.seconds > slowest[i].seconds) {
            struct gf_slow_task displaced = slowest[i];

            slowest[i] = task;
            task = displaced;
        }
    }
}

static int by_path(const void *left, const void *right)
{
    const struct gf_version *a = left, *b = right;

    return a->path == b->path ? strcmp(a->hash, b->hash) : strcmp(a->path, b->path);
}

/* 'is_used' marks those of the run's strings that list the scripts of some timing. */
static void list_versions(struct gf_analysis *analysis, const bool *is_used)
{
    struct gf_buffer storage = {0};
    struct gf_pair pair;
    size_t count = 0;

    for (uint32_t number = 1; number <= analysis->run->strings.texts.count; number++) {
        const char *lines =
            is_used[number] ? gf_strings_get(&analysis->run->strings, number) : NULL;

        while (gf_next_pair(&lines, ' ', &storage, &pair))
            GF_PUSH(analysis->versions,
                    (struct gf_version){gf_strings_keep(&analysis->strings, pair.value),
                                        gf_strings_keep(&analysis->strings, pair.key)});
    }
    gf_buffer_free(&storage);

    struct gf_version *versions = analysis->versions.items;

    if (versions)
        qsort(versions, analysis->versions.count, sizeof *versions, by_path);
    for (size_t i = 0; versions && i < analysis->versions.count; i++) {
        if (count && by_path(&versions[count - 1], &versions[i]) == 0)
            continue;
        if (count && versions[count - 1].path == versions[i].path) /* the second counts the first */
            gf_tally_add(&analysis->mixed_scripts, versions[i].path,
                         count < 2 || versions[count - 2].path != versions[i].path ? 2 : 1);
        versions[count++] = versions[i];
    }
    analysis->versions.count = count;
}

static double median_of(double *values, size_t count)
{
    gf_sort_reals(values, count);
    return count ? gf_median(values, count) : NAN;
}

static void count_groups(struct gf_analysis *analysis, const struct gf_timings *timings,
                         bool *is_used)
{
    bool mixed = false;

    for (size_t i = 0; i < timings->groups.count; i++) {
        const struct gf_timing_group *group = &timings->groups.items[i];

        is_used[group->scripts] = true;
        analysis->outliers += group->statistics.outliers;
        mixed |= group->model != timings->groups.items[0].model;
    }
    analysis->tasks_on_mixed_models += mixed;
}

static void count_timings(struct gf_analysis *analysis)
{
    const struct gf_snapshot *run = analysis->run;
    bool *is_used = gf_alloc(run->strings.texts.count + 1, sizeof *is_used);
    struct gf_timings timings = {0};
    GF_ARRAY(double) medians = {0}, spreads = {0};

    for (size_t i = 0; i < run->order.count; i++) {
        uint32_t id = run->order.items[i];
        const struct gf_snapshot_task *task = &run->tasks.items[id];
        const struct gf_timing_group *group = gf_timings_gather(&timings, run, task);

        if (!group)
            continue;
        GF_PUSH(medians, group->statistics.median);
        if (group->statistics.count > 1 && group->statistics.median > 0)
            GF_PUSH(spreads, group->statistics.spread / group->statistics.median);
        rank_by_time(analysis->slowest, (struct gf_slow_task){id, group->statistics.median});
        analysis->python_tasks += gf_starts_with(task->command, "python");
        count_groups(analysis, &timings, is_used);
    }
    analysis->timed_tasks = medians.count;
    analysis->median_seconds = median_of(medians.items, medians.count);
    analysis->repeat_spread = median_of(spreads.items, spreads.count);
    list_versions(analysis, is_used);
    gf_timings_free(&timings);
    free(is_used);
    free(medians.items);
    free(spreads.items);
}

void gf_analyse(struct gf_analysis *analysis, const struct gf_snapshot *run)
{
    *analysis = (struct gf_analysis){.run = run, .gpu_memory_bytes = GF_UNKNOWN};
    gf_occupancy_measure(&analysis->occupancy, run);
    for (size_t i = 0; i < run->attempts.count; i++)
        if (gf_in_pass(run, gf_session_of(run, &run->attempts.items[i])))
            count_attempt(analysis, &run->attempts.items[i]);
    count_timings(analysis);
    gf_add_remarks(analysis);
}

void gf_analysis_free(struct gf_analysis *analysis)
{
    gf_occupancy_free(&analysis->occupancy);
    gf_tally_free(&analysis->cold_reasons);
    gf_tally_free(&analysis->mixed_scripts);
    gf_strings_free(&analysis->strings);
    free(analysis->versions.items);
    gf_strings_free(&analysis->notes);
    gf_strings_free(&analysis->advice);
}

const char *gf_session_status(const struct gf_snapshot_session *session)
{
    if (!session->finished)
        return session->is_live ? "running" : "killed";
    return session->finish.exit_status < GF_EXIT_UNFINISHED ? "finished" : "stopped";
}

double gf_gpu_hours(const struct gf_analysis *analysis, double card_us)
{
    return analysis->occupancy.has_cards ? card_us / GF_SECOND / 3600 : NAN;
}

double gf_task_joules(const struct gf_analysis *analysis)
{
    return analysis->energy_mj.weight > 0 ? analysis->energy_mj.sum / 1000 : NAN;
}
