/* runtime.h - the calls of CUDA and HIP, whose signatures and error numbers agree. */
#ifndef GPUFARM_PROBE_RUNTIME_H
#define GPUFARM_PROBE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#include "probe.h"

enum {
    ERROR_OUT_OF_MEMORY = 2,
    ERROR_STUB_LIBRARY = 34,
    ERROR_DRIVER_TOO_OLD = 35,
    ERROR_NEEDS_NEWER_DRIVER = 36,
    ERROR_DEVICE_TAKEN = 46, /* by another process, in exclusive mode */
    ERROR_NO_DEVICE = 100,
};

/* The CUDA driver API, or HIP. Creates no context. */
struct listing_calls {
    int (*init)(unsigned flags);
    int (*version)(int *version);
    int (*count)(int *count);
    int (*get)(int *device, int ordinal);
    int (*pci)(char *id, int size, int device);
    int (*name)(char *name, int size, int device);
    int (*memory)(size_t *bytes, int device);
    int (*uuid)(uint8_t uuid[16], int device);      /* may be NULL */
    int (*card_uuid)(uint8_t uuid[16], int device); /* differs for a MIG instance; may be NULL */
};

enum copy_kind { COPY_TO_DEVICE = 1, COPY_TO_HOST = 2 };

/* The CUDA runtime, or HIP. */
struct checking_calls {
    int (*set_device)(int ordinal);
    int (*pci)(char *id, int size, int device);
    int (*allocate)(void **memory, size_t size);
    int (*copy)(void *to, const void *from, size_t size, enum copy_kind kind);
};

/* Both return 0, or -1 with 'err' filled and errno ENOENT if the library is not installed. */
int load_listing_calls(enum gf_vendor vendor, struct listing_calls *calls, struct gf_error *err);
int load_checking_calls(enum gf_vendor vendor, struct checking_calls *calls, struct gf_error *err);

/* What the loaded library calls an error number. */
const char *error_text(int error);

#endif
