/* Reads the kernel driver's files, which unlike AMD's libraries stay the same between releases. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "sensor.h"

/* Every ROCm process has a file for every card, including those that it does not use. */
#define MIN_PROCESS_BYTES (1 << 20)

struct amdgpu_sensor {
    struct gf_sensor sensor;
    char card[PATH_MAX];      /* empty for a partition, whose counters are the whole card's */
    char hwmon[PATH_MAX];     /* may be empty */
    char processes[PATH_MAX]; /* a folder for each pid */
    int64_t gpu_id;           /* the compute driver's number for it */
};

/* The number after 'key' in a file; an empty key means its start. An empty folder has no files. */
static int64_t read_number(const char *folder, const char *name, const char *key)
{
    GF_AUTO_FREE char *text = *folder ? gf_read_text("%s/%s", folder, name) : NULL;
    const char *found = text && *text ? strstr(text, key) : NULL;

    return found ? strtoll(found + strlen(key), NULL, 0) : GF_UNKNOWN;
}

static void read_processes(const struct gf_sensor *sensor, struct gf_reading *reading)
{
    const struct amdgpu_sensor *amdgpu = (const struct amdgpu_sensor *)sensor;
    gf_pids pids = {0};

    if (amdgpu->gpu_id > 0 && gf_list_pids(amdgpu->processes, &pids))
        reading->process_count = 0;
    for (size_t i = 0; i < pids.count && reading->process_count < GF_MAX_GPU_PROCESSES; i++) {
        GF_AUTO_FREE char *name =
            gf_format("%d/vram_%lld", pids.items[i], (long long)amdgpu->gpu_id);
        struct gf_gpu_process process = {pids.items[i], read_number(amdgpu->processes, name, "")};

        if (process.bytes >= MIN_PROCESS_BYTES)
            reading->processes[reading->process_count++] = process;
    }
    free(pids.items);
}

static void read_amdgpu(const struct gf_sensor *sensor, struct gf_reading *reading)
{
    const struct amdgpu_sensor *amdgpu = (const struct amdgpu_sensor *)sensor;
    int64_t microwatts = read_number(amdgpu->hwmon, "power1_average", "");

    if (microwatts <= 0)
        microwatts = read_number(amdgpu->hwmon, "power1_input", "");
    if (microwatts > 0)
        reading->power_mw = microwatts / 1000;
    reading->busy_percent = read_number(amdgpu->card, "gpu_busy_percent", "");
    reading->memory_bytes = read_number(amdgpu->card, "mem_info_vram_used", "");
    read_processes(sensor, reading);
}

/* The driver packs the bus, device and function into 'location_id'. */
static bool node_is(const char *node, const struct gf_device *device)
{
    int64_t location = read_number(node, "properties", "\nlocation_id ");
    int64_t domain = read_number(node, "properties", "\ndomain ");
    char pci[32];

    snprintf(pci, sizeof pci, "%04x:%02x:%02x.%x", (unsigned)GF_MAX(domain, 0),
             (unsigned)(location >> 8 & 0xff), (unsigned)(location >> 3 & 0x1f),
             (unsigned)(location & 7));
    return location > 0 && strcmp(pci, device->pci) == 0;
}

/* Unknown unless exactly one of the compute driver's nodes is at the device's address. */
static int64_t find_gpu_id(const char *sysfs, const struct gf_device *device)
{
    GF_AUTO_FREE char *pattern = gf_format("%s/class/kfd/kfd/topology/nodes/*", sysfs);
    int64_t gpu_id = GF_UNKNOWN;
    glob_t nodes = {0};
    int matches = 0;

    glob(pattern, 0, NULL, &nodes);
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        if (node_is(nodes.gl_pathv[i], device)) {
            gpu_id = read_number(nodes.gl_pathv[i], "gpu_id", "");
            matches++;
        }
    }
    globfree(&nodes);
    return matches == 1 ? gpu_id : GF_UNKNOWN;
}

static void find_hwmon(struct amdgpu_sensor *amdgpu)
{
    GF_AUTO_FREE char *pattern = gf_format("%s/hwmon/hwmon*", amdgpu->card);
    glob_t found = {0};

    if (glob(pattern, 0, NULL, &found) == 0)
        snprintf(amdgpu->hwmon, sizeof amdgpu->hwmon, "%s", found.gl_pathv[0]);
    globfree(&found);
}

struct gf_sensor *gf_amdgpu_sensor(const char *sysfs, const struct gf_device *device)
{
    struct amdgpu_sensor *amdgpu = gf_alloc(1, sizeof *amdgpu);
    GF_AUTO_FREE char *mode =
        gf_read_text("%s/bus/pci/devices/%s/current_compute_partition", sysfs, device->pci);
    bool partitioned = strstr(mode, "PX") && !gf_starts_with(mode, "SPX");

    if (!partitioned) {
        snprintf(amdgpu->card, sizeof amdgpu->card, "%s/bus/pci/devices/%s", sysfs, device->pci);
        find_hwmon(amdgpu);
    }
    snprintf(amdgpu->processes, sizeof amdgpu->processes, "%s/class/kfd/kfd/proc", sysfs);
    amdgpu->gpu_id = find_gpu_id(sysfs, device);

    /* The first die of an MI250X or MI250 reports the power of both. */
    int64_t model = read_number(amdgpu->card, "device", "");

    amdgpu->sensor = (struct gf_sensor){read_amdgpu, read_processes,
                                        .shares_supply = model == 0x7408 || model == 0x740c};
    return &amdgpu->sensor;
}
