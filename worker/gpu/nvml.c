/* Loads NVML, and reads NVIDIA's cards and their error events through it. */
#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "library.h"
#include "sensor.h"

#define XID_EVENTS 0x8
#define WAIT_MS 2000
#define WINDOW_US GF_SECOND /* the longest of any model */
#define REASON_POWER_CAP 0x4
#define REASONS_OF_SLOWDOWN (0x8 | 0x20 | 0x40 | 0x80) /* hardware, two thermal, power brake */

bool gf_nvml_open(struct gf_nvml *nvml)
{
    const struct gf_symbol symbols[] = {
        {&nvml->init, {"nvmlInit_v2"}, false},
        {&nvml->driver_version, {"nvmlSystemGetDriverVersion"}, false},
        {&nvml->count, {"nvmlDeviceGetCount_v2"}, false},
        {&nvml->by_index, {"nvmlDeviceGetHandleByIndex_v2"}, false},
        {&nvml->by_uuid, {"nvmlDeviceGetHandleByUUID"}, false},
        {&nvml->uuid, {"nvmlDeviceGetUUID"}, false},
        {&nvml->memory, {"nvmlDeviceGetMemoryInfo"}, false},
        {&nvml->utilisation, {"nvmlDeviceGetUtilizationRates"}, false},
        {&nvml->power, {"nvmlDeviceGetPowerUsage"}, false},
        {&nvml->energy, {"nvmlDeviceGetTotalEnergyConsumption"}, true},
        {&nvml->clock_reasons,
         {"nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"},
         true},
        {&nvml->processes,
         {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"},
         true},
        {&nvml->mps_processes,
         {"nvmlDeviceGetMPSComputeRunningProcesses_v3",
          "nvmlDeviceGetMPSComputeRunningProcesses_v2"},
         true},
        {&nvml->instance_limit, {"nvmlDeviceGetMaxMigDeviceCount"}, true},
        {&nvml->instance, {"nvmlDeviceGetMigDeviceHandleByIndex"}, true},
        {&nvml->create_events, {"nvmlEventSetCreate"}, true},
        {&nvml->register_events, {"nvmlDeviceRegisterEvents"}, true},
        {&nvml->wait_for_event, {"nvmlEventSetWait_v2"}, true},
        {0}};
    struct gf_error err;

    if (!nvml->tried)
        nvml->is_open =
            gf_library_load((const char *[]){"libnvidia-ml.so.1", NULL}, symbols, &err) == 0 &&
            nvml->init() == 0;
    nvml->tried = true;
    return nvml->is_open;
}

bool gf_xid_subscribe(const struct gf_nvml *nvml, void *card, void **events)
{
    return nvml->create_events && nvml->register_events && nvml->wait_for_event &&
           (*events || nvml->create_events(events) == 0) &&
           nvml->register_events(card, XID_EVENTS, *events) == 0;
}

/* These follow a program's own bad access or endless kernel, or its being killed. */
static bool is_programs_fault(unsigned long long xid)
{
    return xid == 13 || xid == 31 || xid == 43 || xid == 45 || xid == 68 || xid == 109;
}

void *gf_xid_wait(const struct gf_nvml *nvml, void *events)
{
    struct gf_nvml_event event = {0};
    int error = nvml->wait_for_event(events, &event, WAIT_MS);

    if (error && error != GF_NVML_TIMEOUT)
        gf_sleep_us(WAIT_MS * GF_MILLISECOND);
    return error || is_programs_fault(event.xid) ? NULL : event.device;
}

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
    reading->process_count = 0;
    if (add_processes(sensor->nvml->processes, sensor->handle, reading))
        add_processes(sensor->nvml->mps_processes, sensor->handle, reading);
    else
        reading->process_count = GF_UNKNOWN;
}

static void read_nvml(const struct gf_sensor *sensor, struct gf_reading *reading)
{
    const struct gf_nvml *nvml = sensor->nvml;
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

    struct gf_sensor *sensor = gf_alloc(1, sizeof *sensor);

    *sensor = (struct gf_sensor){read_nvml, read_processes, .nvml = nvml, .handle = handle};
    return sensor;
}
