#include "nvml_api.h"

#include <stddef.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "library.h"

#define XID_EVENTS 0x8
#define WAIT_MS 2000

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
