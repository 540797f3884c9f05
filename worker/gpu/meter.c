#include "meter.h"

#include <assert.h>

#include "gpufarm/base/clock.h"

/* Counters move in steps of about 0.1 s, so they say little about a shorter attempt. */
#define MIN_METERED_US (500 * GF_MILLISECOND)

/* A reading this shortly before an attempt counts as one at its start. */
#define SLACK_US (20 * GF_MILLISECOND)

/* However slow the regular pace, a young attempt is read at this share of its age. */
#define READINGS_PER_AGE 3
#define MIN_READING_GAP_US (250 * GF_MILLISECOND)

/* A last reading older than this means that the driver hangs. */
#define STALE_US (30 * GF_SECOND)

/* A shorter task may still have been starting up. */
#define UNUSED_AFTER_US (10 * GF_SECOND)

/* Points are this share of the run's age apart, within limits. */
#define POINTS_PER_AGE 120
#define MIN_POINT_GAP_US GF_SECOND
#define MAX_POINT_GAP_US (60 * GF_SECOND)

/* Values are weighted by the microseconds for which they held. */
static void integrate(struct gf_mean *mean, int64_t value, int64_t span_us)
{
    gf_mean_add_known(mean, (double)value, (double)GF_MAX(span_us, 0));
}

static int64_t mean(const struct gf_mean *of)
{
    return of->weight ? (int64_t)(gf_mean_of(*of) + 0.5) : GF_UNKNOWN;
}

/* The mean since the last reading. Unlike a reading of power, the counter misses no burst. */
static int64_t counted_power_mw(const struct gf_meter *meter, const struct gf_reading *reading)
{
    int64_t span_us = reading->time_us - meter->last.time_us;

    if (!meter->last.valid || meter->last.energy_mj < 0 ||
        reading->energy_mj < meter->last.energy_mj || span_us <= 0)
        return GF_UNKNOWN;
    return (int64_t)((double)(reading->energy_mj - meter->last.energy_mj) * GF_SECOND /
                     (double)span_us);
}

static void tally_processes(struct gf_tally *tally, const struct gf_reading *reading,
                            const struct gf_lineage *lineages)
{
    int64_t own_bytes = 0;

    tally->computing = reading->busy_percent > 0 && reading->process_count != 0;
    tally->maybe_seen |= reading->process_count < 0;
    for (int i = 0; i < reading->process_count; i++) {
        enum gf_origin origin = lineages[i].origin;

        if (gf_lineage_includes(&lineages[i], tally->worker)) {
            tally->seen = true;
            own_bytes += GF_MAX(reading->processes[i].bytes, 0);
        } else if (origin == GF_ORIGIN_FARM || origin == GF_ORIGIN_FOREIGN) {
            tally->shared = true;
            tally->computing = false;
            tally->flags |=
                origin == GF_ORIGIN_FARM ? GF_FLAG_SHARED_CARD : GF_FLAG_FOREIGN_PROCESS;
        } else {
            tally->maybe_seen = true;
        }
    }
    tally->own_peak_bytes = GF_MAX(tally->own_peak_bytes, own_bytes);
}

/* A reading stands for all of the attempt that earlier ones have not covered. It is left out if
 * the driver's mean may reach back into the attempt before. */
static void tally_means(struct gf_tally *tally, const struct gf_reading *reading)
{
    int64_t age_us = reading->time_us - tally->start_us;

    if (reading->time_us - reading->window_us < tally->free_since_us)
        return;
    integrate(&tally->busy_percent, reading->busy_percent,
              age_us - (int64_t)tally->busy_percent.weight);
    tally->last_busy_percent = reading->busy_percent;
    if (reading->energy_mj < 0)
        integrate(&tally->power_mw, reading->power_mw, age_us - (int64_t)tally->power_mw.weight);
}

static void tally_reading(const struct gf_meter *meter, struct gf_tally *tally,
                          const struct gf_reading *reading, const struct gf_lineage *lineages)
{
    if (meter->last.time_us >= tally->start_us - SLACK_US)
        integrate(&tally->power_mw, counted_power_mw(meter, reading),
                  reading->time_us - meter->last.time_us);
    tally_processes(tally, reading, lineages);
    tally->flags |= reading->failing ? GF_FLAG_DRIVER_ERROR : 0;
    if (tally->end_us == GF_NEVER || reading->time_us >= tally->end_us)
        tally->wants_reading = false;
    if (reading->time_us >= tally->end_us)
        return;
    tally_means(tally, reading);
    tally->readings++;
    tally->capped_readings += reading->power_capped;
    tally->card_peak_bytes =
        GF_MAX(tally->card_peak_bytes, reading->memory_bytes - meter->idle_bytes);
    tally->flags |= reading->slowed ? GF_FLAG_THROTTLED : 0;
}

static void extend_curve(struct gf_meter *meter, const struct gf_reading *reading)
{
    int64_t span_us = reading->time_us - meter->last.time_us;
    int64_t power_mw = counted_power_mw(meter, reading);

    if (!meter->last.valid) {
        meter->curve.origin_us = meter->curve.start_us = reading->time_us;
        meter->curve.peak_bytes = GF_UNKNOWN;
        return;
    }
    integrate(&meter->curve.power_mw, power_mw < 0 ? reading->power_mw : power_mw, span_us);
    integrate(&meter->curve.busy_percent, reading->busy_percent, span_us);
    meter->curve.peak_bytes = GF_MAX(meter->curve.peak_bytes, reading->memory_bytes);
}

void gf_meter_add(struct gf_meter *meter, const struct gf_reading *reading,
                  const struct gf_lineage *lineages)
{
    struct gf_tally *tally;

    if (reading->memory_bytes >= 0 && (reading->process_count == 0 || LIST_EMPTY(&meter->tallies)))
        meter->idle_bytes = reading->memory_bytes;
    LIST_FOREACH (tally, &meter->tallies, link)
        if (reading->time_us > tally->start_us)
            tally_reading(meter, tally, reading, lineages);
    extend_curve(meter, reading);
    meter->occupied = false;
    for (int i = 0; i < reading->process_count; i++)
        meter->occupied |= lineages[i].origin == GF_ORIGIN_FOREIGN;
    meter->last.valid = true;
    meter->last.time_us = reading->time_us;
    meter->last.energy_mj = reading->energy_mj;
}

int64_t gf_meter_due_us(const struct gf_meter *meter)
{
    const struct gf_tally *tally;
    int64_t due_us = GF_NEVER;

    LIST_FOREACH (tally, &meter->tallies, link) {
        int64_t age_us = GF_MAX(meter->last.time_us - tally->start_us, 0);
        int64_t gap_us = GF_MAX(age_us / READINGS_PER_AGE, MIN_READING_GAP_US);

        due_us = GF_MIN(due_us, tally->wants_reading ? 0 : tally->start_us + age_us + gap_us);
    }
    return due_us;
}

void gf_meter_pause(struct gf_meter *meter)
{
    meter->last.valid = false;
}

void gf_meter_flag(struct gf_meter *meter, unsigned flags)
{
    struct gf_tally *tally;

    LIST_FOREACH (tally, &meter->tallies, link)
        tally->flags |= flags;
}

bool gf_meter_take_point(struct gf_meter *meter, struct gf_sample *sample)
{
    int64_t now_us = meter->last.time_us;
    int64_t gap_us = (now_us - meter->curve.origin_us) / POINTS_PER_AGE;

    if (now_us - meter->curve.start_us < GF_MIN(GF_MAX(gap_us, MIN_POINT_GAP_US), MAX_POINT_GAP_US))
        return false;
    sample->time_us = now_us;
    sample->occupied = meter->occupied;
    sample->busy_percent = mean(&meter->curve.busy_percent);
    sample->power_mw = mean(&meter->curve.power_mw);
    sample->memory_bytes = meter->curve.peak_bytes;
    meter->curve.start_us = now_us;
    meter->curve.peak_bytes = GF_UNKNOWN;
    meter->curve.busy_percent = meter->curve.power_mw = (struct gf_mean){0};
    return sample->busy_percent >= 0 || sample->power_mw >= 0 || sample->memory_bytes >= 0;
}

/* If several tallies are open, they are marked as shared already. So only the first is marked. */
void gf_meter_open(struct gf_meter *meter, struct gf_tally *tally, pid_t worker, int64_t now_us)
{
    struct gf_tally *other = LIST_FIRST(&meter->tallies);

    /* In a stream of short attempts, a reading for each would cost much and tell nothing. */
    bool in_stream = meter->opened_us && now_us - meter->opened_us < MIN_METERED_US;
    bool just_read = now_us - meter->last.time_us <= SLACK_US;
    bool occupied = just_read && meter->occupied;

    *tally = (struct gf_tally){.meter = meter,
                               .worker = worker,
                               .start_us = now_us,
                               .end_us = GF_NEVER,
                               .free_since_us = meter->closed_us,
                               .wants_reading = !in_stream && !just_read,
                               .last_busy_percent = GF_UNKNOWN,
                               .shared = other || occupied,
                               .flags = occupied ? GF_FLAG_FOREIGN_PROCESS : 0};
    meter->opened_us = now_us;
    if (other)
        other->shared = true;
    LIST_INSERT_HEAD(&meter->tallies, tally, link);
}

static int64_t duration_us(const struct gf_tally *tally)
{
    return tally->end_us - tally->start_us;
}

static bool is_metered(const struct gf_tally *tally)
{
    return !tally->shared && duration_us(tally) >= MIN_METERED_US;
}

void gf_tally_end(struct gf_tally *tally, int64_t now_us, bool failed)
{
    tally->end_us = now_us;
    tally->wants_reading = failed || is_metered(tally);
}

static int64_t peak_bytes(const struct gf_tally *tally)
{
    if (tally->own_peak_bytes)
        return tally->own_peak_bytes;
    if ((tally->seen || tally->maybe_seen) && !tally->shared && tally->card_peak_bytes)
        return tally->card_peak_bytes;
    return GF_UNKNOWN;
}

/* The card's own counter would show processes that came and went between readings. */
static bool left_unused(const struct gf_tally *tally)
{
    return duration_us(tally) >= UNUSED_AFTER_US && !tally->seen && !tally->maybe_seen &&
           (tally->shared || mean(&tally->busy_percent) <= 0);
}

static unsigned close_tally(struct gf_tally *tally, struct gf_usage *usage)
{
    struct gf_meter *meter = tally->meter;
    unsigned flags = tally->flags;

    assert(tally->end_us != GF_NEVER);
    LIST_REMOVE(tally, link);
    meter->closed_us = GF_MAX(meter->closed_us, tally->end_us);
    usage->gpu_memory_bytes = peak_bytes(tally);
    usage->gpu_energy_mj = usage->gpu_busy_percent = GF_UNKNOWN;
    if (!tally->readings || tally->end_us - meter->last.time_us > STALE_US)
        return flags;
    if (is_metered(tally)) {
        integrate(&tally->busy_percent, tally->last_busy_percent,
                  duration_us(tally) - (int64_t)tally->busy_percent.weight);
        usage->gpu_busy_percent = mean(&tally->busy_percent);

        /* Where a reading at either end is missing, the mean of the rest stands for the whole. */
        if (!meter->shares_supply && 2 * (int64_t)tally->power_mw.weight >= duration_us(tally))
            usage->gpu_energy_mj = mean(&tally->power_mw) * duration_us(tally) / GF_SECOND;
    }

    /* A busy card touches its power cap now and then without losing much. */
    if (tally->readings > 1 && 2 * tally->capped_readings > tally->readings)
        flags |= GF_FLAG_THROTTLED;
    if (left_unused(tally)) {
        flags |= GF_FLAG_GPU_UNUSED;
        usage->gpu_memory_bytes = 0;
    }
    return flags;
}

static int64_t sum_of_known(int64_t a, int64_t b)
{
    return a < 0 || b < 0 ? GF_UNKNOWN : a + b;
}

unsigned gf_tallies_close(struct gf_tally *tallies, int count, struct gf_usage *usage)
{
    unsigned flags = 0;

    usage->gpu_memory_bytes = GF_UNKNOWN;
    usage->gpu_energy_mj = usage->gpu_busy_percent = count ? 0 : GF_UNKNOWN;
    for (int i = 0; i < count; i++) {
        struct gf_usage card;

        flags |= close_tally(&tallies[i], &card);
        usage->gpu_memory_bytes = GF_MAX(usage->gpu_memory_bytes, card.gpu_memory_bytes);
        usage->gpu_energy_mj = sum_of_known(usage->gpu_energy_mj, card.gpu_energy_mj);
        usage->gpu_busy_percent = sum_of_known(usage->gpu_busy_percent, card.gpu_busy_percent);
    }
    if (usage->gpu_busy_percent > 0)
        usage->gpu_busy_percent /= GF_MAX(count, 1);
    return flags;
}
