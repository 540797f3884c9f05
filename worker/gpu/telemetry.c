/* One thread reads the cards and another waits for NVIDIA's error events. Neither holds the lock
 * while it is in a driver, and since a driver may never return, the last to leave cleans up. */
#include "gpufarm/node/telemetry.h"

#include <assert.h>
#include <stdlib.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/system.h"
#include "meter.h"

/* The share of one core that reading all of a host's cards may take. */
#define CPU_BUDGET 0.001
#define MIN_INTERVAL_US (100 * GF_MILLISECOND)
#define MAX_INTERVAL_US (10 * GF_SECOND)
#define MAX_NAP_US (250 * GF_MILLISECOND) /* attempts may start without waking the sampler */
#define START_PATIENCE_US (10 * GF_SECOND)
#define END_PATIENCE_US (50 * GF_MILLISECOND) /* cards idle until an ended attempt is read */
#define STOP_PATIENCE_US (200 * GF_MILLISECOND)
#define MAX_WAITING_SAMPLES 1024

struct card {
    struct gf_device device;
    bool owned;
    struct gf_meter meter;
    struct gf_sensor *sensor; /* may be NULL; fixed before the first reading */
    gf_lineages lineages;     /* of the last reading; the sampler's alone */
};

/* One attempt on all of its cards. */
struct gf_watch {
    LIST_ENTRY(gf_watch) link;
    pid_t worker;
    int64_t start_us;
    int64_t end_us; /* GF_NEVER while it runs */
    bool strayed;   /* one of its processes was seen on another card */
    struct gf_set devices;
    int count;
    struct gf_tally tallies[];
};

struct gf_telemetry {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int users;
    bool sampling;
    bool has_read;
    bool hurried; /* an attempt wants a reading at once */
    bool stopping;
    LIST_HEAD(, gf_watch) watches;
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

/* Marks the attempts that have a process in this reading of a card that is not theirs. */
static void find_strays(struct gf_telemetry *telemetry, int device, int64_t time_us)
{
    const gf_lineages *lineages = &telemetry->cards[device].lineages;
    struct gf_watch *watch;

    LIST_FOREACH (watch, &telemetry->watches, link)
        if (time_us > watch->start_us && !gf_set_has(&watch->devices, device))
            for (size_t i = 0; i < lineages->count; i++)
                watch->strayed |= gf_lineage_includes(&lineages->items[i], watch->worker);
}

/* Whether some attempt has not been seen on its own cards, and so may be on others. */
static bool is_any_missing(const struct gf_telemetry *telemetry)
{
    const struct gf_watch *watch;

    LIST_FOREACH (watch, &telemetry->watches, link) {
        bool missing = !watch->count;

        for (int i = 0; i < watch->count; i++)
            missing |= !watch->tallies[i].seen;
        if (missing && !watch->strayed)
            return true;
    }
    return false;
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
    gf_lineages_update(&card->lineages, &reading, telemetry->farm_mark);
    pthread_mutex_lock(&telemetry->lock);
    find_strays(telemetry, device, reading.time_us);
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
        if (!is_metered(&telemetry->cards[i]) && is_any_missing(telemetry))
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

struct gf_telemetry *gf_telemetry_start(const struct gf_devices *devices,
                                        const struct gf_set *owned, const char *token,
                                        struct gf_set *occupied)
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
    }
    *occupied = (struct gf_set){0};
    if (gf_set_is_empty(owned))
        return telemetry;

    pthread_mutex_lock(&telemetry->lock);
    telemetry->sampling = true;
    telemetry->users++;
    pthread_detach(gf_start_thread(sample_cards, telemetry));
    await(telemetry, &telemetry->has_read, true, START_PATIENCE_US);
    GF_EACH (device, owned)
        if (telemetry->cards[device].meter.occupied)
            gf_set_add(occupied, device);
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

/* Wakes the sampler if one of the attempt's cards should be read at once, and says if it did. */
static bool hurry(struct gf_telemetry *telemetry, const struct gf_watch *watch)
{
    for (int i = 0; i < watch->count; i++) {
        if (watch->tallies[i].wants_reading) {
            telemetry->hurried = true;
            pthread_cond_broadcast(&telemetry->changed);
            return true;
        }
    }
    return false;
}

struct gf_watch *gf_telemetry_watch(struct gf_telemetry *telemetry, const struct gf_set *devices,
                                    pid_t worker, int64_t now_us)
{
    struct gf_watch *watch =
        gf_alloc(1, sizeof *watch + gf_set_count(devices) * sizeof *watch->tallies);

    assert(gf_set_next(devices, telemetry->card_count) < 0);
    *watch = (struct gf_watch){
        .worker = worker, .start_us = now_us, .end_us = GF_NEVER, .devices = *devices};
    pthread_mutex_lock(&telemetry->lock);
    GF_EACH (device, devices)
        gf_meter_open(&telemetry->cards[device].meter, &watch->tallies[watch->count++], worker,
                      now_us);
    LIST_INSERT_HEAD(&telemetry->watches, watch, link);
    hurry(telemetry, watch);
    pthread_mutex_unlock(&telemetry->lock);
    return watch;
}

bool gf_telemetry_is_computing(struct gf_telemetry *telemetry, const struct gf_watch *watch)
{
    bool computing = false;

    pthread_mutex_lock(&telemetry->lock);
    for (int i = 0; i < watch->count; i++)
        computing |= watch->tallies[i].computing;
    pthread_mutex_unlock(&telemetry->lock);
    return computing;
}

/* Only the first call counts. */
static void end(struct gf_watch *watch, int64_t now_us, bool failed)
{
    if (watch->end_us != GF_NEVER)
        return;
    watch->end_us = now_us;
    for (int i = 0; i < watch->count; i++)
        gf_tally_end(&watch->tallies[i], now_us, failed);
}

bool gf_telemetry_end(struct gf_telemetry *telemetry, struct gf_watch *watch, int64_t now_us,
                      bool failed)
{
    pthread_mutex_lock(&telemetry->lock);
    end(watch, now_us, failed);

    bool complete = now_us - watch->end_us >= END_PATIENCE_US || !hurry(telemetry, watch);

    pthread_mutex_unlock(&telemetry->lock);
    return complete;
}

unsigned gf_telemetry_finish(struct gf_telemetry *telemetry, struct gf_watch *watch, int64_t now_us,
                             struct gf_usage *usage)
{
    pthread_mutex_lock(&telemetry->lock);
    end(watch, now_us, false);

    unsigned flags = gf_tallies_close(watch->tallies, watch->count, usage);

    LIST_REMOVE(watch, link);
    pthread_mutex_unlock(&telemetry->lock);

    /* Its own cards' readings say nothing of the work that it did elsewhere. */
    if (watch->strayed) {
        usage->gpu_memory_bytes = usage->gpu_energy_mj = usage->gpu_busy_percent = GF_UNKNOWN;
        flags = (flags & ~GF_FLAG_GPU_UNUSED) | GF_FLAG_WRONG_CARD;
    }
    free(watch);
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
