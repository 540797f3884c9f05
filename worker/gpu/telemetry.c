/* One thread reads the cards and another waits for NVIDIA's error events. Neither holds the lock
 * while it is in a driver, and since a driver may never return, the last to leave cleans up. */
#include "gpufarm/telemetry.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gpufarm/alloc.h"
#include "gpufarm/clock.h"
#include "gpufarm/gpu.h"
#include "gpufarm/set.h"
#include "gpufarm/system.h"
#include "meter.h"
#include "nvml_api.h"

/* The share of one core that reading all of a host's cards may take. */
#define CPU_BUDGET 0.0025
#define MIN_INTERVAL_US (100 * GF_MILLISECOND)
#define MAX_INTERVAL_US (10 * GF_SECOND)
#define START_PATIENCE_US (10 * GF_SECOND)
#define STOP_PATIENCE_US (200 * GF_MILLISECOND)
#define MAX_WAITING_SAMPLES 1024

#define XID_EVENTS 0x8
#define XID_CLEAN_UP 45 /* follows the killing of a process, or another error */
#define EVENT_WAIT_MS 2000

struct card {
    struct gf_device device;
    bool owned;
    bool occupied;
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
    bool stopping;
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

struct gf_watch {
    int count;
    struct {
        struct gf_meter *meter;
        struct gf_tally tally;
    } cards[];
};

/* Waits, with the lock held, until '*flag' is 'wanted' or the time is up. */
static void await(struct gf_telemetry *telemetry, const bool *flag, bool wanted, int64_t span_us)
{
    int64_t until_us = gf_monotonic_us() + span_us;
    struct timespec until = {until_us / GF_SECOND, until_us % GF_SECOND * 1000};

    while (*flag != wanted &&
           !pthread_cond_timedwait(&telemetry->changed, &telemetry->lock, &until))
        continue;
}

/* Called with the lock held. */
static void leave(struct gf_telemetry *telemetry)
{
    bool last = --telemetry->users == 0;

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
        struct gf_nvml_event event = {0};
        int error = telemetry->nvml.wait_for_event(telemetry->events, &event, EVENT_WAIT_MS);

        if (error && error != GF_NVML_TIMEOUT)
            gf_sleep_us(EVENT_WAIT_MS * GF_MILLISECOND);
        pthread_mutex_lock(&telemetry->lock);
        for (int i = 0; !error && event.xid != XID_CLEAN_UP && i < telemetry->card_count; i++)
            if (telemetry->cards[i].sensor && telemetry->cards[i].sensor->handle == event.device)
                gf_meter_flag(&telemetry->cards[i].meter, GF_FLAG_DRIVER_ERROR);
        if (telemetry->stopping)
            break;
        pthread_mutex_unlock(&telemetry->lock);
    }
    leave(telemetry);
    return NULL;
}

static void listen_for_errors(struct gf_telemetry *telemetry)
{
    const struct gf_nvml *nvml = &telemetry->nvml;
    bool listening = false;

    if (!nvml->wait_for_event || !nvml->register_events || !nvml->create_events ||
        nvml->create_events(&telemetry->events) != 0)
        return;
    for (int i = 0; i < telemetry->card_count; i++) {
        const struct gf_sensor *sensor = telemetry->cards[i].sensor;

        if (sensor && sensor->handle)
            listening |= nvml->register_events(sensor->handle, XID_EVENTS, telemetry->events) == 0;
    }
    if (!listening)
        return;
    pthread_mutex_lock(&telemetry->lock);
    telemetry->users++;
    pthread_mutex_unlock(&telemetry->lock);
    pthread_detach(gf_start_thread(await_errors, telemetry));
}

static void open_sensors(struct gf_telemetry *telemetry)
{
    bool wants_nvml = false;

    for (int i = 0; i < telemetry->card_count; i++)
        wants_nvml |= telemetry->cards[i].device.vendor == GF_VENDOR_NVIDIA;

    bool has_nvml = wants_nvml && gf_nvml_open(&telemetry->nvml);

    for (struct card *card = telemetry->cards; card < telemetry->cards + telemetry->card_count;
         card++) {
        if (card->device.vendor == GF_VENDOR_AMD)
            card->sensor = gf_amdgpu_sensor("/sys", &card->device);
        else if (has_nvml)
            card->sensor = gf_nvml_sensor(&telemetry->nvml, &card->device);
    }
    if (has_nvml)
        listen_for_errors(telemetry);
}

/* A process that was on the card last time is not traced again, unless that failed. */
static void trace_processes(struct card *card, const struct gf_reading *reading,
                            const char *farm_mark)
{
    struct gf_lineage traced[GF_MAX_GPU_PROCESSES];
    int count = GF_MAX(reading->process_count, 0);

    for (int i = 0; i < count; i++) {
        traced[i].kinship = GF_KIN_UNKNOWN;
        for (size_t old = 0; old < card->lineages.count; old++)
            if (card->lineages.items[old].pids[0] == reading->processes[i].pid)
                traced[i] = card->lineages.items[old];
        if (traced[i].kinship == GF_KIN_UNKNOWN)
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

    card->meter.shares_supply = card->sensor->shares_supply;
    gf_meter_add(&card->meter, reading, card->lineages.items);
    card->occupied = false;
    for (size_t i = 0; i < card->lineages.count; i++)
        card->occupied |= card->lineages.items[i].kinship == GF_KIN_FOREIGN;
    if (card->owned && gf_meter_take_point(&card->meter, &sample) &&
        telemetry->samples_made - telemetry->samples_taken < MAX_WAITING_SAMPLES)
        telemetry->samples[telemetry->samples_made++ % MAX_WAITING_SAMPLES] = sample;
}

/* Called with the lock held, which it lets go meanwhile. Returns whether the card was read. */
static bool read_card(struct gf_telemetry *telemetry, int device)
{
    struct card *card = &telemetry->cards[device];

    if (!card->sensor || (!card->owned && LIST_EMPTY(&card->meter.tallies))) {
        gf_meter_pause(&card->meter);
        return false;
    }

    struct gf_reading reading = {.time_us = gf_monotonic_us(),
                                 .busy_percent = GF_UNKNOWN,
                                 .memory_bytes = GF_UNKNOWN,
                                 .power_mw = GF_UNKNOWN,
                                 .energy_mj = GF_UNKNOWN,
                                 .process_count = GF_UNKNOWN};

    pthread_mutex_unlock(&telemetry->lock);
    card->sensor->read(card->sensor, &reading);
    trace_processes(card, &reading, telemetry->farm_mark);
    pthread_mutex_lock(&telemetry->lock);
    record(telemetry, device, &reading);
    return true;
}

static double thread_cpu_us(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec * GF_SECOND + (double)used.tv_nsec / 1000;
}

/* What a reading costs differs a hundredfold between drivers, so the pace follows the cost. The
 * first round is left out of that, since it warms the driver up. */
static void *sample_cards(void *argument)
{
    struct gf_telemetry *telemetry = argument;
    double interval_us = MIN_INTERVAL_US, spent_us = 0;

    open_sensors(telemetry);
    pthread_mutex_lock(&telemetry->lock);
    while (!telemetry->stopping) {
        int read = 0;

        for (int i = 0; i < telemetry->card_count; i++)
            read += read_card(telemetry, i);

        double cost_us = thread_cpu_us() - spent_us;
        double due_us = cost_us / GF_MAX(read, 1) * telemetry->host_card_count / CPU_BUDGET;

        spent_us += cost_us;
        if (telemetry->has_read)
            interval_us += (GF_MIN(due_us, MAX_INTERVAL_US) - interval_us) / 4;
        telemetry->has_read = true;
        pthread_cond_broadcast(&telemetry->changed);
        await(telemetry, &telemetry->stopping, true, GF_MAX((int64_t)interval_us, MIN_INTERVAL_US));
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
    pthread_condattr_t monotonic;

    pthread_mutex_init(&telemetry->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&telemetry->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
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
        if (telemetry->cards[i].occupied)
            gf_set_add(occupied, i);
    pthread_mutex_unlock(&telemetry->lock);
    return telemetry;
}

void gf_telemetry_stop(struct gf_telemetry *telemetry)
{
    if (!telemetry)
        return;
    pthread_mutex_lock(&telemetry->lock);
    telemetry->stopping = true;
    pthread_cond_broadcast(&telemetry->changed);
    await(telemetry, &telemetry->sampling, false, STOP_PATIENCE_US);
    leave(telemetry);
}

struct gf_watch *gf_telemetry_watch(struct gf_telemetry *telemetry, const struct gf_set *devices,
                                    pid_t worker, int64_t now_us)
{
    struct gf_watch *watch =
        gf_alloc(1, sizeof *watch + gf_set_count(devices) * sizeof *watch->cards);

    pthread_mutex_lock(&telemetry->lock);
    GF_EACH (device, devices) {
        if (device >= telemetry->card_count)
            break;

        struct gf_meter *meter = watch->cards[watch->count].meter = &telemetry->cards[device].meter;

        gf_meter_open(meter, &watch->cards[watch->count++].tally, worker, now_us);
    }
    pthread_mutex_unlock(&telemetry->lock);
    return watch;
}

static int64_t sum_of_known(int64_t a, int64_t b)
{
    return a < 0 || b < 0 ? GF_UNKNOWN : a + b;
}

unsigned gf_telemetry_finish(struct gf_telemetry *telemetry, struct gf_watch *watch, int64_t now_us,
                             struct gf_usage *usage)
{
    unsigned flags = 0;

    usage->gpu_memory_bytes = GF_UNKNOWN;
    usage->gpu_energy_mj = usage->gpu_busy_percent = watch->count ? 0 : GF_UNKNOWN;
    pthread_mutex_lock(&telemetry->lock);
    for (int i = 0; i < watch->count; i++) {
        struct gf_usage card;

        flags |= gf_meter_close(watch->cards[i].meter, &watch->cards[i].tally, now_us, &card);
        usage->gpu_memory_bytes = GF_MAX(usage->gpu_memory_bytes, card.gpu_memory_bytes);
        usage->gpu_energy_mj = sum_of_known(usage->gpu_energy_mj, card.gpu_energy_mj);
        usage->gpu_busy_percent = sum_of_known(usage->gpu_busy_percent, card.gpu_busy_percent);
    }
    pthread_mutex_unlock(&telemetry->lock);
    if (usage->gpu_busy_percent > 0)
        usage->gpu_busy_percent /= GF_MAX(watch->count, 1);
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
