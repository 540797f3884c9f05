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

enum { ATTRIBUTE_COMPUTE_MODE = 20, COMPUTE_DEFAULT = 0, COMPUTE_PROHIBITED = 2 };

enum copy_kind { COPY_TO_DEVICE = 1, COPY_TO_HOST = 2 };

/* What the probe is going to do. Each needs one more of the groups of calls below. */
enum purpose { TO_LIST, TO_CHECK, TO_WORK };

/* The CUDA driver API, or HIP: neither needs a compiler. */
struct runtime {
    /* These create no context. */
    int (*init)(unsigned flags);
    int (*version)(int *version);
    int (*count)(int *count);
    int (*get)(int *device, int ordinal);
    int (*pci)(char *id, int size, int device);
    int (*name)(char *name, int size, int device);
    int (*memory)(size_t *bytes, int device);
    int (*uuid)(uint8_t uuid[16], int device);      /* may be NULL */
    int (*card_uuid)(uint8_t uuid[16], int device); /* differs for a MIG instance; may be NULL */
    int (*attribute)(int *value, int attribute, int device); /* NULL for HIP */

    /* For the health check too. */
    int (*open)(int ordinal);
    int (*allocate)(void **memory, size_t size);
    int (*copy)(void *to, const void *from, size_t size, enum copy_kind kind);

    /* Only for work. */
    int (*free_memory)(size_t *free, size_t *total);
    int (*allocate_pinned)(void **memory, size_t size, unsigned flags);
    int (*fill)(void *memory, uint32_t seed, size_t words); /* at least the first KERNEL_WORDS */
    int (*wait)(void);
};

/* Returns NULL with 'err' filled, and errno ENOENT if the library is not installed. */
const struct runtime *load_runtime(enum gf_vendor vendor, enum purpose purpose,
                                   struct gf_error *err);

/* Fills 'device->pci', and returns the runtime's error. */
int read_pci_id(int handle, struct gf_device *device);

/* What the loaded library calls an error number. */
const char *error_text(int error);

#endif
