/* sensor.h - reads one card's counters. Any call may wait for the driver. */
#ifndef GPUFARM_SENSOR_H
#define GPUFARM_SENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "gpufarm/node/gpu.h"
#include "gpufarm/run/attempt.h"
#include "nvml_api.h"

#define GF_MAX_GPU_PROCESSES 128

struct gf_gpu_process {
    pid_t pid; /* as the driver numbers it, which may be in another namespace */
    int64_t bytes;
};

/* Numbers may be GF_UNKNOWN. */
struct gf_reading {
    int64_t time_us;
    int64_t window_us; /* utilisation and power are means over up to this much of the past */
    int64_t busy_percent;
    int64_t memory_bytes;
    int64_t power_mw;
    int64_t energy_mj; /* since some fixed time */
    bool slowed;       /* by heat or by the hardware's protection */
    bool power_capped;
    bool failing;
    int process_count;
    struct gf_gpu_process processes[GF_MAX_GPU_PROCESSES];
};

#define GF_READING_UNKNOWN(now_us)                                                                 \
    ((struct gf_reading){.time_us = (now_us),                                                      \
                         .busy_percent = GF_UNKNOWN,                                               \
                         .memory_bytes = GF_UNKNOWN,                                               \
                         .power_mw = GF_UNKNOWN,                                                   \
                         .energy_mj = GF_UNKNOWN,                                                  \
                         .process_count = GF_UNKNOWN})

/* Released with free(). */
struct gf_sensor {
    /* Each sets what it can read, and leaves the rest. The first includes the second. */
    void (*read)(const struct gf_sensor *sensor, struct gf_reading *reading);
    void (*read_processes)(const struct gf_sensor *sensor, struct gf_reading *reading);
    const struct gf_nvml *nvml; /* NULL for an AMD card */
    void *handle;               /* likewise */
    bool shares_supply;         /* its power includes another device's */
};

struct gf_sensor *gf_nvml_sensor(const struct gf_nvml *nvml, const struct gf_device *device);
struct gf_sensor *gf_amdgpu_sensor(const char *sysfs, const struct gf_device *device);

/* Borrows 'nvml', and opens it if need be. Returns NULL if the card cannot be read. */
static inline struct gf_sensor *gf_sensor_create(struct gf_nvml *nvml,
                                                 const struct gf_device *device)
{
    if (device->vendor == GF_VENDOR_AMD)
        return gf_amdgpu_sensor("/sys", device);
    return device->vendor == GF_VENDOR_NVIDIA && gf_nvml_open(nvml) ? gf_nvml_sensor(nvml, device)
                                                                    : NULL;
}

#endif
