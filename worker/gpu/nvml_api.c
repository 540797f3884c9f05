#include "nvml_api.h"

#include <stddef.h>

#include "gpufarm/base/error.h"
#include "library.h"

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
