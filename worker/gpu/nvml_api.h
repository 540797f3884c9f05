/* nvml_api.h - the part of NVML that gpufarm calls. Each call returns 0 on success. */
#ifndef GPUFARM_NVML_API_H
#define GPUFARM_NVML_API_H

#include <stdbool.h>

enum { GF_NVML_TIMEOUT = 10, GF_NVML_GPU_IS_LOST = 15, GF_NVML_RESET_REQUIRED = 16 };

struct gf_nvml_memory {
    unsigned long long total, free, used;
};

struct gf_nvml_utilisation {
    unsigned gpu, memory;
};

struct gf_nvml_process {
    unsigned pid;
    unsigned long long bytes; /* all ones when unavailable */
    unsigned gpu_instance, compute_instance;
};

struct gf_nvml_event {
    void *device;
    unsigned long long type, xid;
    unsigned gpu_instance, compute_instance;
};

typedef int gf_nvml_process_call(void *device, unsigned *count, struct gf_nvml_process *processes);

/* Zero is not yet open. */
struct gf_nvml {
    bool tried, is_open;
    int (*init)(void);
    int (*driver_version)(char *version, unsigned size);
    int (*count)(unsigned *count);
    int (*by_index)(unsigned index, void **device);
    int (*by_uuid)(const char *uuid, void **device);
    int (*uuid)(void *device, char *uuid, unsigned size);
    int (*memory)(void *device, struct gf_nvml_memory *memory);
    int (*utilisation)(void *device, struct gf_nvml_utilisation *percent);
    int (*power)(void *device, unsigned *milliwatts);

    /* The rest may be NULL. */
    int (*energy)(void *device, unsigned long long *millijoules);
    int (*clock_reasons)(void *device, unsigned long long *reasons);
    gf_nvml_process_call *processes;
    gf_nvml_process_call *mps_processes;
    int (*instance_limit)(void *device, unsigned *count);
    int (*instance)(void *device, unsigned index, void **instance);
    int (*create_events)(void **events);
    int (*register_events)(void *device, unsigned long long types, void *events);
    int (*wait_for_event)(void *events, struct gf_nvml_event *event, unsigned timeout_ms);
};

/* Loads and initialises it at the first call. Returns whether that worked. */
bool gf_nvml_open(struct gf_nvml *nvml);

/* Asks for a card's errors (Xids) in '*events', which starts as NULL. False if the driver refuses.
 */
bool gf_xid_subscribe(const struct gf_nvml *nvml, void *card, void **events);

/* Waits for a few seconds at most. Returns the handle of a card that is in trouble, or NULL. */
void *gf_xid_wait(const struct gf_nvml *nvml, void *events);

#endif
