#include "timings.h"

#include <math.h>
#include <stdlib.h>

static int by_group(const struct gf_snapshot *run, const struct gf_snapshot_attempt *a,
                    const struct gf_snapshot_attempt *b)
{
    if (a->texts[GF_TEXT_SCRIPTS] != b->texts[GF_TEXT_SCRIPTS])
        return a->texts[GF_TEXT_SCRIPTS] < b->texts[GF_TEXT_SCRIPTS] ? -1 : 1;
    if (a->edition != b->edition)
        return GF_ORDER(a->edition, b->edition);
    return gf_order_texts(gf_model_of(run, a), gf_model_of(run, b));
}

static int by_group_and_time(const void *left, const void *right, void *run)
{
    const struct gf_snapshot_attempt *a = *(const struct gf_snapshot_attempt *const *)left;
    const struct gf_snapshot_attempt *b = *(const struct gf_snapshot_attempt *const *)right;
    int order = by_group(run, a, b);

    return order ? order : GF_ORDER(a->wall_us, b->wall_us);
}

static bool is_of_version(const struct gf_timing_group *group,
                          const struct gf_snapshot_attempt *attempt)
{
    return group->scripts == attempt->texts[GF_TEXT_SCRIPTS] &&
           group->latest->edition == attempt->edition;
}

/* Adds the group that starts at 'first', in front if it is the latest version's largest so far.
 * Returns where the next one starts. */
static size_t add_group(struct gf_timings *timings, const struct gf_snapshot *run, size_t first,
                        const struct gf_snapshot_attempt *latest)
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

    struct gf_timing_group *lead = timings->groups.items;

    if (is_of_version(&group, latest) &&
        (!is_of_version(lead, latest) || group.statistics.count > lead->statistics.count)) {
        timings->groups.items[timings->groups.count - 1] = *lead;
        *lead = group;
    }
    return end;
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

    const struct gf_snapshot_attempt *latest = timings->attempts.items[count - 1];

    if (count > 1)
        qsort_r(timings->attempts.items, count, sizeof *timings->attempts.items, by_group_and_time,
                (void *)run);
    GF_RESERVE(timings->seconds, count);
    for (size_t first = 0; first < count;)
        first = add_group(timings, run, first, latest);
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
