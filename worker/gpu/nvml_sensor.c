#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "sensor.h"

#define WINDOW_US GF_SECOND /* the longest of any model */
#define REASON_POWER_CAP 0x4
#define REASONS_OF_SLOWDOWN (0x8 | 0x20 | 0x40 | 0x80) /* hardware, two thermal, power brake */

struct nvml_sensor {
    struct gf_sensor sensor;
    const struct gf_nvml *nvml;
};

/* One driver release wrote larger records than it declared, so the list has room to spare. */
static bool add_processes(gf_nvml_process_call *call, void *card, struct gf_reading *reading)
{
    struct gf_nvml_process found[2 * GF_MAX_GPU_PROCESSES];
    unsigned count = GF_MAX_GPU_PROCESSES;

    if (!call || call(card, &count, found) != 0)
        return false;
    for (unsigned i = 0; i < count && reading->process_count < GF_MAX_GPU_PROCESSES; i++) {
        int known = 0;

        while (known < reading->process_count &&
               reading->processes[known].pid != (pid_t)found[i].pid)
            known++;
        if (known == reading->process_count)
            reading->processes[reading->process_count++] = (struct gf_gpu_process){
                (pid_t)found[i].pid,
                found[i].bytes > INT64_MAX / 1024 ? GF_UNKNOWN : (int64_t)found[i].bytes};
    }
    return true;
}

static void read_processes(const struct gf_sensor *sensor, struct gf_reading *reading)
{
    const struct gf_nvml *nvml = ((const struct nvml_sensor *)sensor)->nvml;
    void *card = sensor->handle;

    reading->process_count = 0;
    if (add_processes(nvml->processes, card, reading))
        add_processes(nvml->mps_processes, card, reading);
    else
        reading->process_count = GF_UNKNOWN;
}

static void read_nvml(const struct gf_sensor *sensor, struct gf_reading *reading)
{
    const struct gf_nvml *nvml = ((const struct nvml_sensor *)sensor)->nvml;
    void *card = sensor->handle;
    struct gf_nvml_utilisation percent;
    struct gf_nvml_memory memory;
    unsigned long long millijoules, reasons;
    unsigned milliwatts;
    int error = nvml->memory(card, &memory);

    reading->window_us = WINDOW_US;
    reading->failing = error == GF_NVML_GPU_IS_LOST || error == GF_NVML_RESET_REQUIRED;
    if (!error)
        reading->memory_bytes = (int64_t)memory.used;
    if (nvml->energy && nvml->energy(card, &millijoules) == 0)
        reading->energy_mj = (int64_t)millijoules;
    if (nvml->power(card, &milliwatts) == 0)
        reading->power_mw = milliwatts;
    if (nvml->utilisation(card, &percent) == 0)
        reading->busy_percent = percent.gpu;
    if (nvml->clock_reasons && nvml->clock_reasons(card, &reasons) == 0) {
        reading->slowed = reasons & REASONS_OF_SLOWDOWN;
        reading->power_capped = reasons & REASON_POWER_CAP;
    }
    read_processes(sensor, reading);
}

/* A MIG instance's handle gives its own memory and processes, and refuses the card's counters. */
struct gf_sensor *gf_nvml_sensor(const struct gf_nvml *nvml, const struct gf_device *device)
{
    void *handle;

    if (nvml->by_uuid(device->uuid, &handle) != 0)
        return NULL;

    struct nvml_sensor *made = gf_alloc(1, sizeof *made);

    *made = (struct nvml_sensor){
        {.read = read_nvml, .read_processes = read_processes, .handle = handle}, nvml};
    return &made->sensor;
}
