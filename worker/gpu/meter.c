#include "meter.h"

#include "gpufarm/alloc.h"
#include "gpufarm/clock.h"

/* With fewer readings, an attempt's counters would be mostly its neighbours' in time. */
#define MIN_READINGS 2

/* A last reading older than this means that the driver hangs. */
#define STALE_US (30 * GF_SECOND)

/* A shorter task may still have been starting up. */
#define UNUSED_AFTER_US (10 * GF_SECOND)

/* Points are this share of the run's age apart, within limits. */
#define POINTS_PER_AGE 120
#define MIN_POINT_GAP_US GF_SECOND
#define MAX_POINT_GAP_US (60 * GF_SECOND)

static void integrate(struct gf_integral *integral, int64_t value, int64_t span_us)
{
    if (span_us <= 0)
        return;
    if (value < 0) {
        integral->has_gaps = true;
        return;
    }
    integral->sum += (double)value * (double)span_us;
    integral->span_us += span_us;
}

static int64_t mean(const struct gf_integral *integral)
{
    return integral->span_us ? (int64_t)(integral->sum / (double)integral->span_us + 0.5)
                             : GF_UNKNOWN;
}

/* The energy counter misses no burst between two readings, so it is preferred. */
static int64_t mean_power_mw(const struct gf_meter *meter, const struct gf_reading *reading)
{
    int64_t span_us = reading->time_us - meter->last.time_us;

    if (!meter->last.valid || meter->last.energy_mj < 0 ||
        reading->energy_mj < meter->last.energy_mj || span_us <= 0)
        return reading->power_mw;
    return (int64_t)((double)(reading->energy_mj - meter->last.energy_mj) * GF_SECOND /
                     (double)span_us);
}

static void tally_processes(struct gf_tally *tally, const struct gf_reading *reading,
                            const struct gf_lineage *lineages)
{
    int64_t own_bytes = 0;

    tally->maybe_seen |= reading->process_count < 0;
    for (int i = 0; i < reading->process_count; i++) {
        if (gf_lineage_includes(&lineages[i], tally->worker)) {
            tally->seen = true;
            own_bytes += GF_MAX(reading->processes[i].bytes, 0);
        } else if (lineages[i].kinship == GF_KIN_UNKNOWN) {
            tally->maybe_seen = true;
        } else {
            tally->has_company = true;
            tally->flags |= lineages[i].kinship == GF_KIN_FOREIGN ? GF_FLAG_FOREIGN_PROCESS : 0;
        }
    }
    tally->own_peak_bytes = GF_MAX(tally->own_peak_bytes, own_bytes);
}

/* Gives the attempt its part of the time from the last reading up to 'until_us'. */
static void tally_span(const struct gf_meter *meter, struct gf_tally *tally, int64_t power_mw,
                       int64_t busy_percent, int64_t until_us)
{
    int64_t span_us = until_us - (tally->readings ? meter->last.time_us : tally->start_us);

    integrate(&tally->power_mw, meter->shares_supply ? GF_UNKNOWN : power_mw, span_us);
    integrate(&tally->busy_percent, busy_percent, span_us);
}

static void extend_curve(struct gf_meter *meter, const struct gf_reading *reading, int64_t power_mw)
{
    int64_t span_us = reading->time_us - meter->last.time_us;

    if (!meter->last.valid) {
        meter->curve.origin_us = meter->curve.start_us = reading->time_us;
        meter->curve.peak_bytes = GF_UNKNOWN;
        return;
    }
    integrate(&meter->curve.power_mw, power_mw, span_us);
    integrate(&meter->curve.busy_percent, reading->busy_percent, span_us);
    meter->curve.peak_bytes = GF_MAX(meter->curve.peak_bytes, reading->memory_bytes);
}

void gf_meter_add(struct gf_meter *meter, const struct gf_reading *reading,
                  const struct gf_lineage *lineages)
{
    int64_t power_mw = mean_power_mw(meter, reading);
    struct gf_tally *tally;

    if (reading->memory_bytes >= 0 && (reading->process_count == 0 || LIST_EMPTY(&meter->tallies)))
        meter->idle_bytes = reading->memory_bytes;
    LIST_FOREACH(tally, &meter->tallies, link)
    {
        if (reading->time_us <= tally->start_us)
            continue;
        tally_span(meter, tally, power_mw, reading->busy_percent, reading->time_us);
        tally_processes(tally, reading, lineages);
        tally->readings++;
        tally->capped_readings += reading->power_capped;
        tally->card_peak_bytes =
            GF_MAX(tally->card_peak_bytes, reading->memory_bytes - meter->idle_bytes);
        tally->flags |= (reading->slowed ? GF_FLAG_THROTTLED : 0) |
                        (reading->failing ? GF_FLAG_DRIVER_ERROR : 0);
    }
    extend_curve(meter, reading, power_mw);
    meter->last.valid = true;
    meter->last.time_us = reading->time_us;
    meter->last.energy_mj = reading->energy_mj;
    meter->last.power_mw = power_mw;
    meter->last.busy_percent = reading->busy_percent;
}

void gf_meter_pause(struct gf_meter *meter)
{
    meter->last.valid = false;
}

void gf_meter_flag(struct gf_meter *meter, unsigned flags)
{
    struct gf_tally *tally;

    LIST_FOREACH(tally, &meter->tallies, link)
    tally->flags |= flags;
}

bool gf_meter_take_point(struct gf_meter *meter, struct gf_sample *sample)
{
    int64_t now_us = meter->last.time_us;
    int64_t gap_us = (now_us - meter->curve.origin_us) / POINTS_PER_AGE;

    if (now_us - meter->curve.start_us < GF_MIN(GF_MAX(gap_us, MIN_POINT_GAP_US), MAX_POINT_GAP_US))
        return false;
    sample->time_us = now_us;
    sample->busy_percent = mean(&meter->curve.busy_percent);
    sample->power_mw = mean(&meter->curve.power_mw);
    sample->memory_bytes = meter->curve.peak_bytes;
    meter->curve.start_us = now_us;
    meter->curve.peak_bytes = GF_UNKNOWN;
    meter->curve.busy_percent = meter->curve.power_mw = (struct gf_integral){0};
    return sample->busy_percent >= 0 || sample->power_mw >= 0 || sample->memory_bytes >= 0;
}

/* Two that are open together already know of each other, so only the newest needs telling. */
void gf_meter_open(struct gf_meter *meter, struct gf_tally *tally, pid_t worker, int64_t now_us)
{
    struct gf_tally *other = LIST_FIRST(&meter->tallies);

    *tally = (struct gf_tally){.worker = worker, .start_us = now_us, .has_company = other};
    if (other)
        other->has_company = true;
    LIST_INSERT_HEAD(&meter->tallies, tally, link);
}

static int64_t peak_bytes(const struct gf_tally *tally)
{
    if (tally->own_peak_bytes)
        return tally->own_peak_bytes;
    if ((tally->seen || tally->maybe_seen) && !tally->has_company && tally->card_peak_bytes)
        return tally->card_peak_bytes;
    return GF_UNKNOWN;
}

/* The card's own counter would show processes that came and went between readings. */
static bool left_unused(const struct gf_tally *tally, int64_t now_us)
{
    return now_us - tally->start_us >= UNUSED_AFTER_US && !tally->seen && !tally->maybe_seen &&
           (tally->has_company || mean(&tally->busy_percent) <= 0);
}

unsigned gf_meter_close(struct gf_meter *meter, struct gf_tally *tally, int64_t now_us,
                        struct gf_usage *usage)
{
    unsigned flags = tally->flags;

    LIST_REMOVE(tally, link);
    usage->gpu_memory_bytes = peak_bytes(tally);
    usage->gpu_energy_mj = usage->gpu_busy_percent = GF_UNKNOWN;
    if (tally->readings < MIN_READINGS || now_us - meter->last.time_us > STALE_US)
        return flags;

    /* Nobody waits for the next reading, so the last one stands for the remaining moment. */
    tally_span(meter, tally, meter->last.power_mw, meter->last.busy_percent, now_us);
    if (!tally->has_company) {
        usage->gpu_busy_percent = mean(&tally->busy_percent);
        if (!tally->power_mw.has_gaps)
            usage->gpu_energy_mj = (int64_t)(tally->power_mw.sum / GF_SECOND);
    }

    /* A busy card touches its power cap now and then without losing much. */
    if (2 * tally->capped_readings > tally->readings)
        flags |= GF_FLAG_THROTTLED;
    if (left_unused(tally, now_us)) {
        flags |= GF_FLAG_GPU_UNUSED;
        usage->gpu_memory_bytes = 0;
    }
    return flags;
}
