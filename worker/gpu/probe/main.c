#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../nvml_api.h"
#include "gpufarm/alloc.h"
#include "gpufarm/error.h"
#include "gpufarm/exit.h"
#include "runtime.h"

#define CHECK_WORDS (1 << 18)

/* The leading newline ends whatever a runtime left unfinished. */
#define ANSWER(format, ...) dprintf(STDOUT_FILENO, "\n" GF_PROBE_TAG format "\n", __VA_ARGS__)

static int report_error(const char *action, int error)
{
    ANSWER("problem\t%s failed: %s (error %d)", action, error_text(error), error);
    return GF_PROBE_FAILED;
}

/* Vendors differ in letter case and in the width of the domain. */
static int read_pci_id(int (*call)(char *, int, int), int handle, struct gf_device *device)
{
    char text[64] = "", *at = text;
    unsigned parts[4] = {0};
    int error = call(text, sizeof text - 1, handle);

    for (size_t i = 0; i < GF_COUNT(parts) && *at; i++, at += *at != '\0')
        parts[i] = strtoul(at, &at, 16);
    snprintf(device->pci, sizeof device->pci, "%04x:%02x:%02x.%x", parts[0] & 0xfffff,
             parts[1] & 0xff, parts[2] & 0xff, parts[3] & 0xf);
    return error;
}

static void read_nvidia_uuid(const struct listing_calls *calls, int handle,
                             struct gf_device *device)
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
static void read_amd_uuid(const struct listing_calls *calls, int handle, struct gf_device *device)
{
    char digits[17] = "";

    if (calls->uuid && calls->uuid((uint8_t *)digits, handle) == 0 &&
        strspn(digits, "0123456789abcdefABCDEF") == 16 && strspn(digits, "0") < 16)
        snprintf(device->uuid, sizeof device->uuid, "GPU-%s", digits);
}

static int describe(const struct listing_calls *calls, int ordinal, struct gf_device *device)
{
    size_t bytes = 0;
    int handle, error = calls->get(&handle, ordinal);

    if (!error)
        error = read_pci_id(calls->pci, handle, device);
    if (!error)
        error = calls->memory(&bytes, handle);
    if (error)
        return error;
    calls->name(device->model, sizeof device->model - 1, handle);
    (device->vendor == GF_VENDOR_AMD ? read_amd_uuid : read_nvidia_uuid)(calls, handle, device);
    ANSWER("device\t%d\t%s\t%s\t%zu\t%s\t%s\t%s", ordinal, device->pci, device->uuid, bytes,
           device->driver_version, device->runtime_version, device->model);
    return 0;
}

static bool read_line(const char *path, char *line, int size)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return false;
    if (fgets(line, size, file))
        *strchrnul(line, '\n') = '\0';
    fclose(file);
    return *line;
}

/* NVML comes last, since starting it touches every card, broken ones included. The amdgpu that
 * comes with the kernel has no version but the kernel's. */
static void read_versions(const struct listing_calls *calls, struct gf_device *device)
{
    char *driver = device->driver_version;
    int size = sizeof device->driver_version, version = 0;
    struct gf_nvml nvml;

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
    struct gf_nvml nvml;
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

static int list_devices(const struct listing_calls *calls, enum gf_vendor vendor, int count)
{
    struct gf_device common = {.vendor = vendor};
    bool partitioned = false;

    read_versions(calls, &common);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        struct gf_device device = common;
        int error = describe(calls, ordinal, &device);

        if (error)
            return report_error("describing a card", error);
        partitioned |= device.partition;
    }
    if (partitioned && !getenv("CUDA_VISIBLE_DEVICES"))
        list_units();
    return GF_PROBE_OK;
}

static int list(enum gf_vendor vendor)
{
    struct listing_calls calls = {0};
    struct gf_error err;
    int count = 0;

    if (load_listing_calls(vendor, &calls, &err) < 0) {
        int status = errno == ENOENT ? GF_PROBE_NO_LIBRARY : GF_PROBE_FAILED;

        ANSWER("problem\t%s", err.text);
        return status;
    }

    /* Without a card, hipInit reports an invalid device; only counting says why. */
    int error = calls.init(0), count_error = calls.count(&count);

    if (error == ERROR_NO_DEVICE || count_error == ERROR_NO_DEVICE ||
        (!error && !count_error && !count))
        return GF_PROBE_NO_DEVICE;
    if (error || count_error)
        return report_error(vendor == GF_VENDOR_AMD ? "hipInit" : "cuInit",
                            error ? error : count_error);
    return list_devices(&calls, vendor, count);
}

/* A card that is full or taken is not broken. */
static int judge(const char *action, int error)
{
    report_error(action, error);
    return error == ERROR_OUT_OF_MEMORY || error == ERROR_DEVICE_TAKEN ||
                   (error >= ERROR_STUB_LIBRARY && error <= ERROR_NEEDS_NEWER_DRIVER)
               ? GF_PROBE_UNDECIDED
               : GF_PROBE_FAILED;
}

static int check_memory(const struct checking_calls *calls)
{
    static uint32_t written[CHECK_WORDS], read_back[CHECK_WORDS];
    void *memory;
    int error;

    for (uint32_t i = 0; i < CHECK_WORDS; i++)
        written[i] = ~i * 2654435761U;
    if ((error = calls->allocate(&memory, sizeof written)))
        return judge("allocating memory", error);
    if ((error = calls->copy(memory, written, sizeof written, COPY_TO_DEVICE)))
        return judge("writing to its memory", error);
    if ((error = calls->copy(read_back, memory, sizeof written, COPY_TO_HOST)))
        return judge("reading its memory", error);
    if (memcmp(written, read_back, sizeof written) == 0)
        return GF_PROBE_OK;
    ANSWER("problem\t%s", "its memory did not keep what was written");
    return GF_PROBE_FAILED;
}

static int check(enum gf_vendor vendor, const char *pci)
{
    struct checking_calls calls;
    struct gf_device device;
    struct gf_error err;
    int error;

    ANSWER("%s", "testing");
    if (load_checking_calls(vendor, &calls, &err) < 0)
        return GF_PROBE_UNDECIDED;
    if ((error = calls.set_device(0)) || (error = read_pci_id(calls.pci, 0, &device)))
        return judge("opening it", error);
    if (strcmp(device.pci, pci) == 0)
        return check_memory(&calls);
    ANSWER("problem\tthe driver now gives its number to the card at %s", device.pci);
    return GF_PROBE_FAILED;
}

int main(int argc, char **argv)
{
    static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};
    bool listing = argc == 3 && strcmp(argv[1], "list") == 0;

    if (!listing && (argc != 4 || strcmp(argv[1], "check") != 0)) {
        gf_say("usage: gf-probe list nvidia|amd, or gf-probe check nvidia|amd PCI");
        return GF_EXIT_USAGE;
    }

    /* Dying of a signal to the whole job would look like a fault of the card. */
    for (size_t i = 0; i < GF_COUNT(stop_signals); i++)
        signal(stop_signals[i], SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    enum gf_vendor vendor = strcmp(argv[2], "amd") == 0 ? GF_VENDOR_AMD : GF_VENDOR_NVIDIA;

    /* Runtimes' exit handlers are slow, and can crash after an error. */
    _exit(listing ? list(vendor) : check(vendor, argv[3]));
}
