/* A stand-in for the HIP runtime. The real header, where installed, checks its signatures. */
#include <stdlib.h>
#include <string.h>

#include "cards.h"

#if __has_include(<hip/hip_runtime_api.h>)
#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier)
#include <hip/hip_runtime_api.h>
#else
typedef int hipError_t, hipDevice_t, hipMemcpyKind;
typedef void *hipDeviceptr_t;
typedef struct {
    char bytes[16];
} hipUUID;
#endif

hipError_t hipInit(unsigned flags)
{
    (void)flags;
    return runtime_start("amd") == NO_DEVICE ? INVALID_DEVICE : runtime_start("amd");
}

hipError_t hipRuntimeGetVersion(int *version)
{
    *version = 60241134;
    return 0;
}

const char *hipGetErrorString(hipError_t error)
{
    return runtime_error_text(error);
}

hipError_t hipGetDeviceCount(int *count)
{
    runtime_start("amd");
    return runtime_count(count);
}

hipError_t hipDeviceGet(hipDevice_t *device, int ordinal)
{
    *device = ordinal;
    return runtime_card(ordinal) < 0 ? INVALID_DEVICE : SUCCESS;
}

hipError_t hipDeviceGetPCIBusId(char *id, int size, int device)
{
    return runtime_text(device, "pci", id, size);
}

hipError_t hipDeviceGetName(char *name, int size, hipDevice_t device)
{
    return runtime_text(device, "model", name, size);
}

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device)
{
    *bytes = card_number(runtime_card(device), "memory", 0);
    return *bytes ? SUCCESS : INVALID_DEVICE;
}

/* Sixteen characters, with no terminator. */
hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device)
{
    char text[32] = "";
    int error = runtime_text(device, "uuid", text, sizeof text);

    memcpy(uuid->bytes, text + strlen("GPU-"), sizeof uuid->bytes);
    return error;
}

hipError_t hipSetDevice(int ordinal)
{
    runtime_start("amd");
    return runtime_open(ordinal);
}

hipError_t hipMalloc(void **memory, size_t size)
{
    return runtime_allocate(memory, size);
}

hipError_t hipMemcpy(void *to, const void *from, size_t size, hipMemcpyKind kind)
{
    (void)kind;
    return runtime_copy(to, from, size);
}

hipError_t hipMemGetInfo(size_t *free, size_t *total)
{
    return runtime_free_memory(free, total);
}

hipError_t hipHostMalloc(void **memory, size_t size, unsigned flags)
{
    (void)flags;
    *memory = malloc(size);
    return SUCCESS;
}

hipError_t hipMemsetD32(hipDeviceptr_t memory, int value, size_t words)
{
    (void)words;
    return runtime_fill(memory, value, 0);
}

hipError_t hipDeviceSynchronize(void)
{
    return SUCCESS;
}
