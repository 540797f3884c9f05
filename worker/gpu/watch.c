#include "watch.h"

#include <stdlib.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"

/* The cards stand idle until they have been read, and a driver may hang. */
#define END_PATIENCE_US (50 * GF_MILLISECOND)

struct gf_watch {
    LIST_ENTRY(gf_watch) link;
    pid_t worker;
    int64_t start_us;
    int64_t end_us; /* GF_NEVER while it runs */
    bool strayed;
    int count;
    struct {
        struct gf_meter *meter;
        struct gf_tally tally;
    } cards[];
};

struct gf_watch *gf_watch_open(struct gf_watches *watches, struct gf_meter *const *meters,
                               int count, pid_t worker, int64_t now_us)
{
    struct gf_watch *watch = gf_alloc(1, sizeof *watch + count * sizeof *watch->cards);

    *watch =
        (struct gf_watch){.worker = worker, .start_us = now_us, .end_us = GF_NEVER, .count = count};
    for (int i = 0; i < count; i++) {
        watch->cards[i].meter = meters[i];
        gf_meter_open(meters[i], &watch->cards[i].tally, worker, now_us);
    }
    LIST_INSERT_HEAD(watches, watch, link);
    return watch;
}

void gf_watch_end(struct gf_watch *watch, int64_t now_us, bool failed)
{
    if (watch->end_us != GF_NEVER)
        return;
    watch->end_us = now_us;
    for (int i = 0; i < watch->count; i++)
        gf_tally_end(&watch->cards[i].tally, now_us, failed);
}

bool gf_watch_wants_reading(const struct gf_watch *watch, int64_t now_us)
{
    for (int i = 0; i < watch->count; i++)
        if (gf_tally_wants_reading(&watch->cards[i].tally))
            return now_us - END_PATIENCE_US < watch->end_us;
    return false;
}

bool gf_watch_is_computing(const struct gf_watch *watch)
{
    for (int i = 0; i < watch->count; i++)
        if (gf_tally_is_computing(&watch->cards[i].tally))
            return true;
    return false;
}

static int64_t sum_of_known(int64_t a, int64_t b)
{
    return a < 0 || b < 0 ? GF_UNKNOWN : a + b;
}

unsigned gf_watch_close(struct gf_watch *watch, struct gf_usage *usage)
{
    unsigned flags = 0;

    usage->gpu_memory_bytes = GF_UNKNOWN;
    usage->gpu_energy_mj = usage->gpu_busy_percent = watch->count ? 0 : GF_UNKNOWN;
    for (int i = 0; i < watch->count; i++) {
        struct gf_usage card;

        flags |= gf_meter_close(watch->cards[i].meter, &watch->cards[i].tally, &card);
        usage->gpu_memory_bytes = GF_MAX(usage->gpu_memory_bytes, card.gpu_memory_bytes);
        usage->gpu_energy_mj = sum_of_known(usage->gpu_energy_mj, card.gpu_energy_mj);
        usage->gpu_busy_percent = sum_of_known(usage->gpu_busy_percent, card.gpu_busy_percent);
    }
    if (usage->gpu_busy_percent > 0)
        usage->gpu_busy_percent /= GF_MAX(watch->count, 1);

    /* Its own cards' readings say nothing of the work that it did elsewhere. */
    if (watch->strayed) {
        usage->gpu_memory_bytes = usage->gpu_energy_mj = usage->gpu_busy_percent = GF_UNKNOWN;
        flags = (flags & ~GF_FLAG_GPU_UNUSED) | GF_FLAG_WRONG_CARD;
    }
    LIST_REMOVE(watch, link);
    free(watch);
    return flags;
}

bool gf_watches_miss_any(const struct gf_watches *watches)
{
    const struct gf_watch *watch;

    LIST_FOREACH(watch, watches, link)
    {
        bool missing = !watch->count;

        for (int i = 0; i < watch->count; i++)
            missing |= !gf_tally_was_seen(&watch->cards[i].tally);
        if (missing && !watch->strayed)
            return true;
    }
    return false;
}

static bool holds(const struct gf_watch *watch, const struct gf_meter *meter)
{
    for (int i = 0; i < watch->count; i++)
        if (watch->cards[i].meter == meter)
            return true;
    return false;
}

void gf_watches_find_strays(struct gf_watches *watches, const struct gf_meter *meter,
                            const struct gf_reading *reading, const struct gf_lineage *lineages)
{
    struct gf_watch *watch;

    LIST_FOREACH(watch, watches, link)
    {
        if (reading->time_us > watch->start_us && !holds(watch, meter))
            for (int i = 0; i < reading->process_count; i++)
                watch->strayed |= gf_lineage_includes(&lineages[i], watch->worker);
    }
}
