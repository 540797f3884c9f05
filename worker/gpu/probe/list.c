/* Describes the visible devices, without making a context on any. */
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../nvml_api.h"
#include "commands.h"
#include "gpufarm/base/alloc.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"

static void read_nvidia_uuid(const struct runtime *calls, int handle, struct gf_device *device)
{
    uint8_t own[16], card[16];

    if (calls->uuid(own, handle) != 0)
        return;
    device->partition = strstr(device->model, " MIG ") ||
                        (calls->card_uuid && calls->card_uuid(card, handle) == 0 &&
                         memcmp(own, card, sizeof own) != 0);

    char *end = stpcpy(device->uuid, device->partition ? "MIG" : "GPU");

    for (int i = 0; i < 16; i++)
        end += sprintf(end, i % 2 == 0 && i != 2 && i <= 10 ? "-%02x" : "%02x", own[i]);
}

/* Sixteen hexadecimal digits, or "XX" or zeros for a card that has none. */
static void read_amd_uuid(const struct runtime *calls, int handle, struct gf_device *device)
{
    char digits[17] = "";

    if (calls->uuid && calls->uuid((uint8_t *)digits, handle) == 0 &&
        strspn(digits, "0123456789abcdefABCDEF") == 16 && strspn(digits, "0") < 16)
        snprintf(device->uuid, sizeof device->uuid, "GPU-%s", digits);
}

static int describe(const struct runtime *calls, int ordinal, struct gf_device *device, int *mode)
{
    size_t bytes = 0;
    int handle, error = calls->get(&handle, ordinal);

    if (!error)
        error = read_pci_id(handle, device);
    if (!error)
        error = calls->memory(&bytes, handle);
    if (error)
        return error;
    calls->name(device->model, sizeof device->model - 1, handle);
    (device->vendor == GF_VENDOR_AMD ? read_amd_uuid : read_nvidia_uuid)(calls, handle, device);
    device->memory_bytes = (int64_t)bytes;
    if (calls->attribute)
        calls->attribute(mode, ATTRIBUTE_COMPUTE_MODE, handle);
    return 0;
}

static bool read_line(const char *path, char *line, int size)
{
    GF_AUTO_FREE char *text = gf_read_text("%s", path);

    snprintf(line, size, "%s", text);
    return *line;
}

/* NVML comes last, since starting it touches every card, broken ones included. The amdgpu that
 * comes with the kernel has no version but the kernel's. */
static void read_versions(const struct runtime *calls, struct gf_device *device)
{
    char *driver = device->driver_version;
    int size = sizeof device->driver_version, version = 0;
    struct gf_nvml nvml = {0};

    calls->version(&version);
    if (device->vendor == GF_VENDOR_AMD) {
        snprintf(device->runtime_version, sizeof device->runtime_version, "HIP %d.%d",
                 version / 10000000, version / 100000 % 100);
        if (!read_line("/sys/module/amdgpu/version", driver, size))
            read_line("/proc/sys/kernel/osrelease", driver, size);
        return;
    }
    snprintf(device->runtime_version, sizeof device->runtime_version, "CUDA %d.%d", version / 1000,
             version % 1000 / 10);
    if (!read_line("/sys/module/nvidia/version", driver, size) && gf_nvml_open(&nvml))
        nvml.driver_version(driver, size - 1);
}

static bool name_unit(const struct gf_nvml *nvml, void *unit)
{
    char uuid[96];

    return nvml->uuid(unit, uuid, sizeof uuid) == 0 && ANSWER("unit\t%s", uuid) > 0;
}

/* Where any card is in MIG mode, CUDA shows a process one instance and nothing else. */
static void list_units(void)
{
    struct gf_nvml nvml = {0};
    unsigned cards = 0;

    if (gf_nvml_open(&nvml) && nvml.instance_limit && nvml.instance)
        nvml.count(&cards);
    for (unsigned i = 0; i < cards; i++) {
        unsigned limit = 0, named = 0;
        void *card, *instance;

        if (nvml.by_index(i, &card) != 0)
            continue;
        nvml.instance_limit(card, &limit);
        for (unsigned j = 0; j < limit; j++)
            named += nvml.instance(card, j, &instance) == 0 && name_unit(&nvml, instance);
        if (!named)
            name_unit(&nvml, card);
    }
}

static int list_devices(const struct runtime *calls, enum gf_vendor vendor, int count,
                        struct gf_device *first)
{
    struct gf_device common = {.vendor = vendor};
    bool partitioned = false;

    read_versions(calls, &common);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        struct gf_device device = common;
        int mode = COMPUTE_DEFAULT, error = describe(calls, ordinal, &device, &mode);

        if (error)
            return report_error("describing a card", error);
        if (mode == COMPUTE_PROHIBITED) {
            ANSWER("problem\tthe card at %s has the compute mode Prohibited", device.pci);
            return GF_PROBE_FAILED;
        }
        ANSWER("device\t%d\t%s\t%s\t%" PRId64 "\t%d\t%s\t%s\t%s", ordinal, device.pci, device.uuid,
               device.memory_bytes, mode != COMPUTE_DEFAULT, device.driver_version,
               device.runtime_version, device.model);
        if (ordinal == 0)
            *first = device;
        partitioned |= device.partition;
    }
    if (partitioned && !getenv("CUDA_VISIBLE_DEVICES"))
        list_units();
    return GF_PROBE_OK;
}

static int report_stub(const struct runtime *calls)
{
    Dl_info library = {.dli_fname = "libcuda.so.1"};

    dladdr(calls->init, &library);
    ANSWER("problem\t%s is the CUDA toolkit's stub, which is only for linking; take its folder out "
           "of LD_LIBRARY_PATH",
           library.dli_fname);
    return GF_PROBE_FAILED;
}

int list(enum gf_vendor vendor, struct gf_device *first)
{
    struct gf_error err;
    const struct runtime *calls = load_runtime(vendor, TO_LIST, &err);
    int count = 0;

    if (!calls) {
        int status = errno == ENOENT ? GF_PROBE_NO_LIBRARY : GF_PROBE_FAILED;

        ANSWER("problem\t%s", err.text);
        return status;
    }

    /* Without a card, hipInit reports an invalid device; only counting says why. */
    int error = calls->init(0), count_error = calls->count(&count);

    if (error == ERROR_NO_DEVICE || count_error == ERROR_NO_DEVICE ||
        (!error && !count_error && !count))
        return GF_PROBE_NO_DEVICE;
    if (error == ERROR_STUB_LIBRARY && vendor == GF_VENDOR_NVIDIA)
        return report_stub(calls);
    if (error || count_error)
        return report_error(vendor == GF_VENDOR_AMD ? "hipInit" : "cuInit",
                            error ? error : count_error);
    return list_devices(calls, vendor, count, first);
}
