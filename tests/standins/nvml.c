/* A stand-in for NVML. The real header, where installed, checks its signatures and layouts. */
#include <poll.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <time.h>
#include <unistd.h>

#include "cards.h"

#if __has_include(<nvml.h>)
#include <nvml.h>
#else
typedef enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_TIMEOUT = 10,
    NVML_ERROR_GPU_IS_LOST = 15,
} nvmlReturn_t;
typedef void *nvmlDevice_t, *nvmlEventSet_t;
typedef struct {
    unsigned long long total, free, used;
} nvmlMemory_t;
typedef struct {
    unsigned gpu, memory;
} nvmlUtilization_t;
typedef struct {
    unsigned pid;
    unsigned long long usedGpuMemory;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlProcessInfo_t;
typedef struct {
    nvmlDevice_t device;
    unsigned long long eventType, eventData;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;
#endif

#define ERROR_INTERVAL_MS 100
#define XID_FELL_OFF_THE_BUS 79

/* A handle points at a card's flag, which says whether its events are wanted. */
static bool registered[MAX_CARDS];
static int changes; /* readable after a write to the files of such a card */

static int card_of(nvmlDevice_t device)
{
    return (int)((bool *)device - registered);
}

static nvmlReturn_t give_handle(int card, nvmlDevice_t *device)
{
    if (card < 0)
        return NVML_ERROR_NOT_FOUND;
    *device = (nvmlDevice_t)&registered[card];
    return card_is(card, "fault", "lost") ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

static nvmlReturn_t whole_card_status(nvmlDevice_t device)
{
    if (card_is(card_of(device), "fault", "lost"))
        return NVML_ERROR_GPU_IS_LOST;
    return *card_text(card_of(device), "parent").value ||
                   card_is(card_of(device), "fault", "unmetered")
               ? NVML_ERROR_NOT_SUPPORTED
               : NVML_SUCCESS;
}

static long long microseconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

/* Lists the MIG instances at a PCI id, or with NULL the first device at each id. */
static int list_devices(const char *pci, int *cards)
{
    int all[MAX_CARDS], total = reachable_cards("nvidia", all), count = 0;

    for (int i = 0; i < total; i++)
        if (pci ? card_is(all[i], "pci", pci) && *card_text(all[i], "parent").value
                : i == 0 || !card_is(all[i], "pci", card_text(all[i - 1], "pci").value))
            cards[count++] = all[i];
    return count;
}

nvmlReturn_t nvmlInit_v2(void)
{
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "550.54.15");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = list_devices(NULL, (int[MAX_CARDS]){0});
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    int cards[MAX_CARDS];

    return give_handle(index < (unsigned)list_devices(NULL, cards) ? cards[index] : -1, device);
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    *count = *card_text(card_of(device), "parent").value ? 7 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *instance)
{
    int cards[MAX_CARDS];
    unsigned count = list_devices(card_text(card_of(device), "pci").value, cards);

    return give_handle(index < count ? cards[index] : -1, instance);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    int cards[MAX_CARDS];

    for (int i = reachable_cards("nvidia", cards); i-- > 0;)
        if (card_is(cards[i], "uuid", uuid))
            return give_handle(cards[i], device);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
    snprintf(uuid, size, "%s", card_text(card_of(device), "uuid").value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    while (card_is(card_of(device), "fault", "hanging"))
        usleep(50000);
    memory->total = card_number(card_of(device), "memory", 0);
    memory->used = card_used_bytes(card_of(device));
    memory->free = memory->total - memory->used;
    return *card_text(card_of(device), "parent").value ? NVML_SUCCESS : whole_card_status(device);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *percent)
{
    struct user users[MAX_USERS];
    long long busy = card_number(card_of(device), "busy", 0);

    for (int i = card_users(card_of(device), users); i-- > 0;)
        busy += users[i].busy_percent;
    *percent = (nvmlUtilization_t){.gpu = card_is(card_of(device), "fault", "stuck") ? 0
                                          : busy < 100                               ? busy
                                                                                     : 100};
    return whole_card_status(device);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    *milliwatts = 1000 * card_number(card_of(device), "watts", 0);
    return whole_card_status(device);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy)
{
    int card = card_of(device);
    long long until_us = microseconds(CLOCK_THREAD_CPUTIME_ID) + card_number(card, "reading_us", 0);

    while (microseconds(CLOCK_THREAD_CPUTIME_ID) < until_us)
        continue;
    *energy = card_is(card, "fault", "stuck")
                  ? 1
                  : card_number(card, "watts", 0) * microseconds(CLOCK_MONOTONIC) / 1000;
    return whole_card_status(device);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                    unsigned long long *reasons)
{
    *reasons = card_number(card_of(device), "throttle", 0);
    return whole_card_status(device);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes)
{
    struct user users[MAX_USERS];
    unsigned room = *count;

    if (card_is(card_of(device), "fault", "unmetered"))
        return NVML_ERROR_NOT_SUPPORTED;
    *count = card_users(card_of(device), users);
    for (unsigned i = 0; i < *count && i < room; i++)
        processes[i] = (nvmlProcessInfo_t){.pid = users[i].pid, .usedGpuMemory = users[i].bytes};
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *events)
{
    *events = (nvmlEventSet_t)registered;
    changes = inotify_init1(IN_CLOEXEC);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t events)
{
    (void)events;
    registered[card_of(device)] = types & 0x8;
    card_watch(card_of(device), changes);
    return NVML_SUCCESS;
}

/* Sleeps as the real one does, so that it adds nothing to what a waiting rank is measured to cost.
 */
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t events, nvmlEventData_t *event, unsigned timeout_ms)
{
    char ignored[4096];

    (void)events;
    do {
        for (int card = 0; card < MAX_CARDS; card++) {
            long long xid = registered[card] ? card_take_number(card, "xid") : 0;

            if (registered[card] && card_is(card, "fault", "erring")) {
                usleep(ERROR_INTERVAL_MS * 1000);
                xid = XID_FELL_OFF_THE_BUS;
            }
            if (xid) {
                *event = (nvmlEventData_t){
                    .device = (nvmlDevice_t)&registered[card], .eventType = 0x8, .eventData = xid};
                return NVML_SUCCESS;
            }
        }
    } while (poll(&(struct pollfd){changes, POLLIN, 0}, 1, (int)timeout_ms) > 0 &&
             read(changes, ignored, sizeof ignored) > 0);
    return NVML_ERROR_TIMEOUT;
}
