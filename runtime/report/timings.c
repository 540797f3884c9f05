#include "timings.h"

#include <math.h>
#include <stdlib.h>

#include "gpufarm/base/clock.h"

static int by_group(const struct gf_snapshot *run, const struct gf_snapshot_attempt *a,
                    const struct gf_snapshot_attempt *b)
{
    if (a->texts[GF_TEXT_SCRIPTS] != b->texts[GF_TEXT_SCRIPTS])
        return a->texts[GF_TEXT_SCRIPTS] < b->texts[GF_TEXT_SCRIPTS] ? -1 : 1;
    return gf_order_texts(gf_model_of(run, a), gf_model_of(run, b));
}

static int by_group_and_time(const void *left, const void *right, void *run)
{
    const struct gf_snapshot_attempt *a = *(const struct gf_snapshot_attempt *const *)left;
    const struct gf_snapshot_attempt *b = *(const struct gf_snapshot_attempt *const *)right;
    int order = by_group(run, a, b);

    return order ? order : (a->wall_us > b->wall_us) - (a->wall_us < b->wall_us);
}

/* Adds the group that starts at 'first', and returns where the next one does. */
static size_t add_group(struct gf_timings *timings, const struct gf_snapshot *run, size_t first)
{
    const struct gf_snapshot_attempt **attempts = timings->attempts.items;
    struct gf_timing_group group = {.model = gf_model_of(run, attempts[first]),
                                    .scripts = attempts[first]->texts[GF_TEXT_SCRIPTS],
                                    .latest = attempts[first],
                                    .attempts = attempts + first,
                                    .seconds = timings->seconds.items + first};
    size_t end = first;

    do {
        timings->seconds.items[end] = (double)attempts[end]->wall_us / GF_SECOND;
        group.flags |= attempts[end]->flags;
        group.latest = GF_MAX(group.latest, attempts[end]);
    } while (++end < timings->attempts.count && by_group(run, attempts[first], attempts[end]) == 0);
    group.statistics = gf_describe(group.seconds, end - first);
    GF_PUSH(timings->groups, group);
    return end;
}

static void promote_main_group(struct gf_timings *timings, uint32_t latest_scripts)
{
    struct gf_timing_group *groups = timings->groups.items;

    for (size_t i = 1; i < timings->groups.count; i++) {
        struct gf_timing_group rival = groups[i];

        if (rival.scripts == latest_scripts &&
            (groups[0].scripts != latest_scripts ||
             rival.statistics.count > groups[0].statistics.count)) {
            groups[i] = groups[0];
            groups[0] = rival;
        }
    }
}

const struct gf_timing_group *gf_timings_gather(struct gf_timings *timings,
                                                const struct gf_snapshot *run,
                                                const struct gf_snapshot_task *task)
{
    timings->groups.count = timings->attempts.count = 0;
    GF_EACH_ATTEMPT (attempt, run, task)
        if (gf_is_timing(run, attempt))
            GF_PUSH(timings->attempts, attempt);

    size_t count = timings->attempts.count;

    if (!count)
        return NULL;

    uint32_t latest_scripts = timings->attempts.items[count - 1]->texts[GF_TEXT_SCRIPTS];

    if (count > 1)
        qsort_r(timings->attempts.items, count, sizeof *timings->attempts.items, by_group_and_time,
                (void *)run);
    GF_RESERVE(timings->seconds, count);
    for (size_t first = 0; first < count;)
        first = add_group(timings, run, first);
    promote_main_group(timings, latest_scripts);
    return timings->groups.items;
}

bool gf_timings_is_outlier(const struct gf_timings *timings, const struct gf_snapshot *run,
                           const struct gf_snapshot_attempt *attempt)
{
    for (size_t i = 0; i < timings->groups.count; i++) {
        const struct gf_timing_group *group = &timings->groups.items[i];

        if (group->statistics.outliers && by_group(run, group->latest, attempt) == 0)
            return gf_is_timing(run, attempt) &&
                   gf_is_outlier(&group->statistics, (double)attempt->wall_us / GF_SECOND);
    }
    return false;
}

int64_t gf_median_us(const struct gf_timing_group *group)
{
    return group ? llround(group->statistics.median * GF_SECOND) : GF_UNKNOWN;
}

void gf_timings_free(struct gf_timings *timings)
{
    free(timings->groups.items);
    free(timings->attempts.items);
    free(timings->seconds.items);
}
