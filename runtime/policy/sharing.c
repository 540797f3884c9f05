#include "gpufarm/schedule/sharing.h"

#include <math.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/mean.h"

#define MEMORY_MARGIN 1.2F
#define FULL_CARD_PERCENT 90
#define TARGET_LOAD_PERCENT 150 /* past 100, because sharing tasks do not take perfect turns */
#define USEFUL_GAIN 0.05

struct gf_sharing {
    struct gf_profile peak;
    struct gf_mean busy_percent;
    struct gf_mean pace[GF_MAX_WAYS + 1]; /* a card's throughput with that many tasks on it */
    double pace_squares[GF_MAX_WAYS + 1];
    int max_ways;
};

struct gf_sharing *gf_sharing_create(void)
{
    struct gf_sharing *sharing = gf_alloc(1, sizeof *sharing);

    sharing->max_ways = GF_MAX_WAYS;
    return sharing;
}

/* Backs off once 'ways' tasks are measurably no quicker than fewer were. Uneven tasks widen the
 * error, so that one short run alone on a card is not mistaken for proof. */
static void judge(struct gf_sharing *sharing, int ways)
{
    struct gf_mean more = sharing->pace[ways];

    if (more.weight < GF_MAX(ways, 3))
        return;

    double variance =
        fmax(sharing->pace_squares[ways] - more.sum * gf_mean_of(more), 0) / (more.weight - 1);

    for (int fewer_ways = ways - 1; fewer_ways >= 1; fewer_ways--) {
        struct gf_mean fewer = sharing->pace[fewer_ways];

        if (fewer.weight == 0)
            continue;

        double error = 2 * sqrt(variance * (1 / more.weight + 1 / fewer.weight));

        if (gf_mean_of(more) - gf_mean_of(fewer) + error < USEFUL_GAIN)
            sharing->max_ways = GF_MIN(sharing->max_ways, (ways + fewer_ways) / 2);
    }
}

void gf_sharing_learn(struct gf_sharing *sharing, const struct gf_profile *profile, float crowding,
                      double log_time)
{
    sharing->peak.gpu_memory_bytes =
        fmaxf(sharing->peak.gpu_memory_bytes, profile->gpu_memory_bytes);
    sharing->peak.rss_bytes = fmaxf(sharing->peak.rss_bytes, profile->rss_bytes);
    sharing->peak.cpu_cores = fmaxf(sharing->peak.cpu_cores, profile->cpu_cores);
    gf_mean_add_known(&sharing->busy_percent, profile->gpu_busy_percent, 1);
    if (crowding > 0) {
        int ways = GF_MIN(GF_MAX((int)lroundf(crowding), 1), GF_MAX_WAYS);
        double pace = logf(crowding) - log_time;

        gf_mean_add(&sharing->pace[ways], pace, 1);
        sharing->pace_squares[ways] += pace * pace;
        judge(sharing, ways);
    }
}

void gf_sharing_ran_out(struct gf_sharing *sharing)
{
    if (sharing)
        sharing->peak.gpu_memory_bytes *= MEMORY_MARGIN;
}

struct gf_expected_usage gf_sharing_expected_usage(const struct gf_sharing *sharing,
                                                   const struct gf_profile *past)
{
    if (!sharing || sharing->peak.gpu_memory_bytes <= 0)
        return (struct gf_expected_usage){.ways = 1};

    const struct gf_profile *peak = past->gpu_memory_bytes > 0 ? past : &sharing->peak;
    double busy_percent = past->gpu_busy_percent;

    if (busy_percent < 0 && sharing->busy_percent.weight > 0)
        busy_percent = gf_mean_of(sharing->busy_percent);

    int ways = busy_percent < FULL_CARD_PERCENT
                   ? (int)ceil(TARGET_LOAD_PERCENT / fmax(busy_percent, 1))
                   : 1;

    return (struct gf_expected_usage){.ways = GF_MIN(ways, sharing->max_ways),
                                      .gpu_memory_bytes = peak->gpu_memory_bytes * MEMORY_MARGIN,
                                      .rss_bytes = fmaxf(peak->rss_bytes, 0) * MEMORY_MARGIN,
                                      .cpu_cores = fmaxf(peak->cpu_cores, 0)};
}
