/* A stand-in for the CUDA driver API. The real header, where installed, checks its signatures. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cards.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#undef cuDeviceGetUuid
#else
typedef int CUresult, CUdevice;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext;
typedef struct {
    char bytes[16];
} CUuuid;
#endif

CUresult cuInit(unsigned flags)
{
    (void)flags;
    return runtime_start("nvidia");
}

CUresult cuDriverGetVersion(int *version)
{
    *version = 12040;
    return 0;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = runtime_error_text(error);
    return 0;
}

CUresult cuDeviceGetCount(int *count)
{
    return runtime_count(count) ? NOT_INITIALISED : SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return runtime_card(ordinal) < 0 ? INVALID_DEVICE : SUCCESS;
}

/* Unlike HIP, it prints capitals. */
CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
    int error = runtime_text(device, "pci", id, size);

    for (; !error && *id; id++)
        *id = (char)(*id >= 'a' ? *id - 'a' + 'A' : *id);
    return error;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    return runtime_text(device, "model", name, size);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    *bytes = card_number(runtime_card(device), "memory", 0);
    return *bytes ? SUCCESS : INVALID_DEVICE;
}

static int read_uuid(CUuuid *uuid, CUdevice device, const char *name)
{
    struct text text = card_text(runtime_card(device), name);
    const char *digits = text.value + strlen("GPU");

    for (size_t i = 0; *text.value && i < sizeof uuid->bytes; i++, digits += 2) {
        digits += *digits == '-';
        uuid->bytes[i] = (char)strtol((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    }
    return *text.value ? SUCCESS : INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    return read_uuid(uuid, device, "uuid");
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    return read_uuid(uuid, device, "parent") ? read_uuid(uuid, device, "uuid") : SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = NULL;
    return runtime_open(device);
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    (void)context;
    return 0;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    void *memory = NULL;
    int error = runtime_allocate(&memory, size);

    *address = (uintptr_t)memory;
    return error;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    return runtime_copy((void *)(uintptr_t)to, from, size); // NOLINT(performance-no-int-to-ptr)
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    return runtime_copy(to, (void *)(uintptr_t)from, size); // NOLINT(performance-no-int-to-ptr)
}
