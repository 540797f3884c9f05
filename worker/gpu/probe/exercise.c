/* The self-test's task: works on its card as a user's program would, and says what it found. */
#include <inttypes.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "../sensor.h"
#include "commands.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/cpus.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/node/exercise.h"
#include "kernel.h"

#define TAKEN_BYTES (256 << 20)
#define COPY_BYTES (32 << 20)
#define COPIES 8
#define WORK_US (3 * GF_SECOND)
#define READINGS 10

struct card {
    const struct runtime *calls;
    enum gf_vendor vendor;
    struct gf_nvml nvml;
    struct gf_sensor *sensor; /* may be NULL */
    void *memory;
    void *pinned;
    uint32_t seed;
};

static void tell(enum gf_fact fact, int64_t value)
{
    ANSWER("fact\t%s\t%" PRId64, gf_fact_name(fact), value);
}

/* The best of a few short copies, with pauses, is one that met no other card's on the bus. */
static int time_copies(const struct card *card, enum gf_fact direction)
{
    int64_t best_us = GF_NEVER;

    for (int i = 0; i < COPIES; i++) {
        gf_sleep_us((int64_t)getpid() * (i + 1) % 16 * GF_MILLISECOND);

        int64_t start_us = gf_monotonic_us();
        int error = direction == GF_FACT_TO_CARD_BYTES_PER_S
                        ? card->calls->copy(card->memory, card->pinned, COPY_BYTES, COPY_TO_DEVICE)
                        : card->calls->copy(card->pinned, card->memory, COPY_BYTES, COPY_TO_HOST);
        int64_t taken_us = gf_monotonic_us() - start_us;

        if (error)
            return error;
        best_us = GF_MIN(best_us, taken_us);
    }
    tell(direction, COPY_BYTES * GF_SECOND / GF_MAX(best_us, 1));
    return 0;
}

static int work_until(struct card *card, int64_t end_us)
{
    int error = 0;

    while (!error && gf_monotonic_us() < end_us)
        if (!(error =
                  card->calls->fill(card->memory, ++card->seed, TAKEN_BYTES / sizeof(uint32_t))))
            error = card->calls->wait();
    return error;
}

/* The card's power is read here too, as a check on the energy that the farm will record. */
static int work_and_read(struct card *card)
{
    int64_t least_mw = INT64_MAX, most_mw = GF_UNKNOWN, reading_us = 0;

    for (int i = 0; i < READINGS; i++) {
        struct gf_reading reading = GF_READING_UNKNOWN(gf_monotonic_us());

        if (card->sensor)
            card->sensor->read(card->sensor, &reading);
        reading_us += gf_monotonic_us() - reading.time_us;
        least_mw = GF_MIN(least_mw, reading.power_mw);
        most_mw = GF_MAX(most_mw, reading.power_mw);

        int error = work_until(card, gf_monotonic_us() + WORK_US / READINGS);

        if (error)
            return error;
    }
    tell(GF_FACT_WORK_US, WORK_US);
    if (card->sensor) {
        tell(GF_FACT_READING_US, reading_us / READINGS);
        tell(GF_FACT_LEAST_POWER_MW, least_mw);
        tell(GF_FACT_MOST_POWER_MW, most_mw);
        tell(GF_FACT_SHARES_COUNTERS, card->sensor->shares_supply);
    }
    return 0;
}

/* HIP has filled the memory with the seed itself. */
static int check_result(const struct card *card)
{
    const uint32_t *words = card->pinned;
    int error =
        card->calls->copy(card->pinned, card->memory, KERNEL_WORDS * sizeof *words, COPY_TO_HOST);
    int64_t wrong = 0;

    for (uint32_t i = 0; i < KERNEL_WORDS; i++)
        wrong +=
            words[i] != (card->vendor == GF_VENDOR_AMD ? card->seed : kernel_result(card->seed, i));
    if (!error)
        tell(GF_FACT_WRONG_WORDS, wrong);
    return error;
}

/* Of every thread, since drivers start some and may bind them. */
static void tell_cpus(void)
{
    gf_pids threads = {0};
    GF_AUTO_BUFFER(list);
    struct gf_set cpus = {0};

    gf_list_pids("/proc/self/task", &threads);
    for (size_t i = 0; i < threads.count; i++) {
        struct gf_set own = gf_cpus_of_thread(threads.items[i]);

        gf_set_unite(&cpus, &own);
    }
    free(threads.items);
    gf_set_print(&cpus, &list);
    ANSWER("cpus\t%s", gf_buffer_text(&list));
}

static void tell_numa_node(void)
{
    static char untouched[1 << 16];
    char *page = untouched + sizeof untouched / 2;
    int node;

    *page = 1;
    if (syscall(SYS_get_mempolicy, &node, NULL, 0, page, MPOL_F_NODE | MPOL_F_ADDR) == 0)
        tell(GF_FACT_NUMA_NODE, node);
}

static int use(struct card *card)
{
    int error;

    if ((error = card->calls->allocate(&card->memory, TAKEN_BYTES)) ||
        (error = card->calls->allocate_pinned(&card->pinned, COPY_BYTES, 0)))
        return report_error("allocating memory", error);
    tell(GF_FACT_TAKEN_BYTES, TAKEN_BYTES);
    if ((error = time_copies(card, GF_FACT_TO_CARD_BYTES_PER_S)) ||
        (error = time_copies(card, GF_FACT_FROM_CARD_BYTES_PER_S)))
        return report_error("copying", error);
    if ((error = work_and_read(card)) || (error = check_result(card)))
        return report_error("computing", error);
    tell_cpus();
    tell_numa_node();
    return GF_PROBE_OK;
}

/* It is killed in the middle of its work, as a task that overruns would be. */
static int await_kill(struct card *card, char **stop_command)
{
    struct gf_error err;

    if (gf_start_program((const char *const *)stop_command, NULL, (int[]){-1, -1, STDERR_FILENO}, 3,
                         &err) < 0)
        gf_say("%s", err.text);
    return report_error("computing", work_until(card, GF_NEVER));
}

int exercise(enum gf_vendor vendor, char **stop_command)
{
    static struct card card; /* lasts until the process ends */
    struct gf_device device;
    struct gf_error err;
    size_t free_bytes, total_bytes;
    int error, status = list(vendor, &device);

    if (status != GF_PROBE_OK)
        return status;
    card.vendor = vendor;
    card.calls = load_runtime(vendor, TO_WORK, &err);
    if (!card.calls) {
        ANSWER("problem\t%s", err.text);
        return GF_PROBE_FAILED;
    }
    if ((error = card.calls->open(0)) ||
        (error = card.calls->free_memory(&free_bytes, &total_bytes)))
        return report_error("opening it", error);
    tell(GF_FACT_FREE_BYTES, (int64_t)free_bytes);
    if (!stop_command)
        return GF_PROBE_OK;
    card.sensor = gf_sensor_create(&card.nvml, &device);
    status = use(&card);
    return status == GF_PROBE_OK ? await_kill(&card, stop_command) : status;
}
