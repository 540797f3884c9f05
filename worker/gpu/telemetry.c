/* One thread reads the cards and another waits for NVIDIA's error events. Neither holds the lock
 * while it is in a driver, and since a driver may never return, the last to leave cleans up. */
#include "gpufarm/node/telemetry.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/system.h"
#include "gpufarm/node/gpu.h"
#include "nvml_api.h"
#include "watch.h"

/* The share of one core that reading all of a host's cards may take. */
#define CPU_BUDGET 0.001
#define MIN_INTERVAL_US (100 * GF_MILLISECOND)
#define MAX_INTERVAL_US (10 * GF_SECOND)
#define MAX_NAP_US (250 * GF_MILLISECOND) /* attempts may start without waking the sampler */
#define START_PATIENCE_US (10 * GF_SECOND)
#define STOP_PATIENCE_US (200 * GF_MILLISECOND)
#define MAX_WAITING_SAMPLES 1024

struct card {
    struct gf_device device;
    bool owned;
    struct gf_meter meter;
    struct gf_sensor *sensor;             /* may be NULL; fixed before the first reading */
    GF_ARRAY(struct gf_lineage) lineages; /* of the last reading; the sampler's alone */
};

struct gf_telemetry {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int users;
    bool sampling;
    bool has_read;
    bool hurried; /* an attempt wants a reading at once */
    bool stopping;
    struct gf_watches watches;
    char *farm_mark;
    struct gf_nvml nvml;
    void *events;
    int host_card_count;
    struct gf_sample samples[MAX_WAITING_SAMPLES]; /* a ring */
    size_t samples_made;
    size_t samples_taken;
    int card_count;
    struct card cards[];
};

/* Waits, with the lock held, until '*flag' is 'wanted' or the time is up. */
static void await(struct gf_telemetry *telemetry, const bool *flag, bool wanted, int64_t span_us)
{
    int64_t until_us = gf_monotonic_us() + GF_MAX(span_us, 0);

    while (*flag != wanted && gf_condition_wait(&telemetry->changed, &telemetry->lock, until_us))
        continue;
}

/* Called with the lock held. */
static void leave(struct gf_telemetry *telemetry)
{
    bool last = --telemetry->users == 0;

    assert(telemetry->users >= 0);
    pthread_mutex_unlock(&telemetry->lock);
    if (!last)
        return;
    for (int i = 0; i < telemetry->card_count; i++) {
        free(telemetry->cards[i].sensor);
        free(telemetry->cards[i].lineages.items);
    }
    pthread_cond_destroy(&telemetry->changed);
    pthread_mutex_destroy(&telemetry->lock);
    free(telemetry->farm_mark);
    free(telemetry);
}

/* An error usually ends its task at once, so it cannot wait for the next reading. */
static void *await_errors(void *argument)
{
    struct gf_telemetry *telemetry = argument;

    for (;;) {
        void *failed = gf_xid_wait(&telemetry->nvml, telemetry->events);

        pthread_mutex_lock(&telemetry->lock);
        for (int i = 0; failed && i < telemetry->card_count; i++)
            if (telemetry->cards[i].sensor && telemetry->cards[i].sensor->handle == failed)
                gf_meter_flag(&telemetry->cards[i].meter, GF_FLAG_DRIVER_ERROR);
        if (telemetry->stopping)
            break;
        pthread_mutex_unlock(&telemetry->lock);
    }
    leave(telemetry);
    return NULL;
}

static void open_sensors(struct gf_telemetry *telemetry)
{
    bool listening = false;

    for (int i = 0; i < telemetry->card_count; i++) {
        struct card *card = &telemetry->cards[i];

        card->sensor = gf_sensor_create(&telemetry->nvml, &card->device);
        if (card->sensor && card->sensor->handle)
            listening |=
                gf_xid_subscribe(&telemetry->nvml, card->sensor->handle, &telemetry->events);
    }
    if (!listening)
        return;
    pthread_mutex_lock(&telemetry->lock);
    telemetry->users++;
    pthread_mutex_unlock(&telemetry->lock);
    pthread_detach(gf_start_thread(await_errors, telemetry));
}

/* A process that was on the card last time is not traced again, unless that failed. */
static void trace_processes(struct card *card, const struct gf_reading *reading,
                            const char *farm_mark)
{
    struct gf_lineage traced[GF_MAX_GPU_PROCESSES];
    int count = GF_MAX(reading->process_count, 0);

    for (int i = 0; i < count; i++) {
        traced[i].origin = GF_ORIGIN_UNKNOWN;
        for (size_t old = 0; old < card->lineages.count; old++)
            if (card->lineages.items[old].pids[0] == reading->processes[i].pid)
                traced[i] = card->lineages.items[old];
        if (traced[i].origin == GF_ORIGIN_UNKNOWN)
            traced[i] = gf_lineage_trace(reading->processes[i].pid, farm_mark);
    }
    card->lineages.count = 0;
    for (int i = 0; i < count; i++)
        GF_PUSH(card->lineages, traced[i]);
}

static void record(struct gf_telemetry *telemetry, int device, const struct gf_reading *reading)
{
    struct card *card = &telemetry->cards[device];
    struct gf_sample sample = {.device = device};

    card->meter.shares_supply = card->sensor && card->sensor->shares_supply;
    gf_meter_add(&card->meter, reading, card->lineages.items);
    if (card->owned && gf_meter_take_point(&card->meter, &sample) &&
        telemetry->samples_made - telemetry->samples_taken < MAX_WAITING_SAMPLES)
        telemetry->samples[telemetry->samples_made++ % MAX_WAITING_SAMPLES] = sample;
}

static bool is_metered(const struct card *card)
{
    return card->owned || !LIST_EMPTY(&card->meter.tallies);
}

/* Called with the lock held, which it lets go meanwhile. Of a card that is not metered here, only
 * the processes are read. */
static void read_card(struct gf_telemetry *telemetry, int device)
{
    struct card *card = &telemetry->cards[device];
    struct gf_reading reading = GF_READING_UNKNOWN(gf_monotonic_us());
    bool metered = is_metered(card);

    pthread_mutex_unlock(&telemetry->lock);
    if (card->sensor)
        (metered ? card->sensor->read : card->sensor->read_processes)(card->sensor, &reading);
    trace_processes(card, &reading, telemetry->farm_mark);
    pthread_mutex_lock(&telemetry->lock);
    gf_watches_find_strays(&telemetry->watches, &card->meter, &reading, card->lineages.items);
    if (metered)
        record(telemetry, device, &reading);
}

/* Reads every metered card, or just those whose attempts need it. Returns how many. */
static int read_cards(struct gf_telemetry *telemetry, bool all)
{
    int count = 0;

    for (int i = 0; i < telemetry->card_count; i++) {
        struct card *card = &telemetry->cards[i];

        if (!is_metered(card)) {
            gf_meter_pause(&card->meter);
        } else if (all || gf_meter_due_us(&card->meter) <= gf_monotonic_us()) {
            read_card(telemetry, i);
            count++;
        }
    }
    for (int i = 0; count && i < telemetry->card_count; i++)
        if (!is_metered(&telemetry->cards[i]) && gf_watches_miss_any(&telemetry->watches))
            read_card(telemetry, i);
    return count;
}

static void nap(struct gf_telemetry *telemetry, int64_t until_us)
{
    for (int i = 0; i < telemetry->card_count; i++)
        until_us = GF_MIN(until_us, gf_meter_due_us(&telemetry->cards[i].meter));
    await(telemetry, &telemetry->hurried, true, GF_MIN(until_us - gf_monotonic_us(), MAX_NAP_US));
    telemetry->hurried = false;
}

/* What a reading costs differs a hundredfold between drivers, so the regular pace follows the cost.
 * The first round is left out of that, since it warms the driver up. */
static void *sample_cards(void *argument)
{
    struct gf_telemetry *telemetry = argument;
    double interval_us = MIN_INTERVAL_US, spent_us = 0;
    int64_t next_round_us = 0;

    open_sensors(telemetry);
    pthread_mutex_lock(&telemetry->lock);
    for (; !telemetry->stopping; nap(telemetry, next_round_us)) {
        bool is_round = gf_monotonic_us() >= next_round_us;
        int count = read_cards(telemetry, is_round);
        double cost_us = (double)gf_thread_cpu_us() - spent_us;
        double due_us = cost_us / GF_MAX(count, 1) * telemetry->host_card_count / CPU_BUDGET;

        spent_us += cost_us;
        if (!is_round)
            continue;
        if (telemetry->has_read)
            interval_us += (GF_MIN(due_us, MAX_INTERVAL_US) - interval_us) / 4;
        next_round_us = gf_monotonic_us() + GF_MAX((int64_t)interval_us, MIN_INTERVAL_US);
        telemetry->has_read = true;
        pthread_cond_broadcast(&telemetry->changed);
    }
    telemetry->sampling = false;
    pthread_cond_broadcast(&telemetry->changed);
    leave(telemetry);
    return NULL;
}

static struct gf_telemetry *create(const struct gf_devices *devices, const struct gf_set *owned,
                                   const char *token)
{
    struct gf_telemetry *telemetry =
        gf_alloc(1, sizeof *telemetry + devices->count * sizeof *telemetry->cards);

    pthread_mutex_init(&telemetry->lock, NULL);
    gf_condition_init(&telemetry->changed);
    telemetry->users = 1;
    telemetry->farm_mark = gf_format("GPUFARM_SESSION=%s", token);
    telemetry->host_card_count = GF_MAX(devices->count, devices->job_count);
    telemetry->card_count = devices->count;
    for (int i = 0; i < devices->count; i++) {
        telemetry->cards[i].device = devices->items[i];
        telemetry->cards[i].owned = gf_set_has(owned, i);
        telemetry->sampling |= gf_set_has(owned, i);
    }
    return telemetry;
}

struct gf_telemetry *gf_telemetry_start(const struct gf_devices *devices,
                                        const struct gf_set *owned, const char *token,
                                        struct gf_set *occupied)
{
    struct gf_telemetry *telemetry = create(devices, owned, token);

    *occupied = (struct gf_set){0};
    if (!telemetry->sampling)
        return telemetry;
    telemetry->users++;
    pthread_detach(gf_start_thread(sample_cards, telemetry));
    pthread_mutex_lock(&telemetry->lock);
    await(telemetry, &telemetry->has_read, true, START_PATIENCE_US);
    for (int i = 0; i < telemetry->card_count; i++)
        if (telemetry->cards[i].meter.occupied)
            gf_set_add(occupied, i);
    pthread_mutex_unlock(&telemetry->lock);
    return telemetry;
}

void gf_telemetry_stop(struct gf_telemetry *telemetry)
{
    if (!telemetry)
        return;
    pthread_mutex_lock(&telemetry->lock);
    telemetry->stopping = telemetry->hurried = true;
    pthread_cond_broadcast(&telemetry->changed);
    await(telemetry, &telemetry->sampling, false, STOP_PATIENCE_US);
    leave(telemetry);
}

/* Called with the lock held, which it lets go. */
static void hurry_if_wanted(struct gf_telemetry *telemetry, const struct gf_watch *watch,
                            int64_t now_us)
{
    if (gf_watch_wants_reading(watch, now_us)) {
        telemetry->hurried = true;
        pthread_cond_broadcast(&telemetry->changed);
    }
    pthread_mutex_unlock(&telemetry->lock);
}

struct gf_watch *gf_telemetry_watch(struct gf_telemetry *telemetry, const struct gf_set *devices,
                                    pid_t worker, int64_t now_us)
{
    struct gf_meter *meters[GF_MAX_DEVICES];
    int count = 0;

    GF_EACH (device, devices)
        if (device < telemetry->card_count)
            meters[count++] = &telemetry->cards[device].meter;
    pthread_mutex_lock(&telemetry->lock);

    struct gf_watch *watch = gf_watch_open(&telemetry->watches, meters, count, worker, now_us);

    hurry_if_wanted(telemetry, watch, now_us);
    return watch;
}

bool gf_telemetry_is_computing(struct gf_telemetry *telemetry, const struct gf_watch *watch)
{
    pthread_mutex_lock(&telemetry->lock);

    bool computing = gf_watch_is_computing(watch);

    pthread_mutex_unlock(&telemetry->lock);
    return computing;
}

void gf_telemetry_end(struct gf_telemetry *telemetry, struct gf_watch *watch, int64_t now_us,
                      bool failed)
{
    pthread_mutex_lock(&telemetry->lock);
    gf_watch_end(watch, now_us, failed);
    hurry_if_wanted(telemetry, watch, now_us);
}

bool gf_telemetry_is_complete(struct gf_telemetry *telemetry, const struct gf_watch *watch,
                              int64_t now_us)
{
    pthread_mutex_lock(&telemetry->lock);

    bool complete = !gf_watch_wants_reading(watch, now_us);

    pthread_mutex_unlock(&telemetry->lock);
    return complete;
}

unsigned gf_telemetry_finish(struct gf_telemetry *telemetry, struct gf_watch *watch, int64_t now_us,
                             struct gf_usage *usage)
{
    pthread_mutex_lock(&telemetry->lock);
    gf_watch_end(watch, now_us, false);

    unsigned flags = gf_watch_close(watch, usage);

    pthread_mutex_unlock(&telemetry->lock);
    return flags;
}

bool gf_telemetry_next_sample(struct gf_telemetry *telemetry, struct gf_sample *sample)
{
    pthread_mutex_lock(&telemetry->lock);

    bool found = telemetry->samples_taken < telemetry->samples_made;

    if (found)
        *sample = telemetry->samples[telemetry->samples_taken++ % MAX_WAITING_SAMPLES];
    pthread_mutex_unlock(&telemetry->lock);
    return found;
}
