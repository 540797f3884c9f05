#include "runtime.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "../library.h"

static const char *const cuda_driver_files[] = {"libcuda.so.1", NULL};
static const char *const cuda_runtime_files[] = {"libcudart.so.13", "libcudart.so.12",
                                                 "libcudart.so.11.0", NULL};

/* Calls that the functions below wrap. The probe loads one vendor, once, in one thread. */
static struct {
    const char *(*runtime_error_text)(int error);
    int (*driver_error_text)(int error, const char **text);
    int (*init)(unsigned flags);
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*write)(void *to, const void *from, size_t size);
    int (*read)(void *to, const void *from, size_t size);
} loaded;

/* ROCm is often installed outside the loader's path. */
static int load_hip(const struct gf_symbol *symbols, struct gf_error *err)
{
    const char *root = getenv("ROCM_PATH");
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/lib/libamdhip64.so", root ? root : "/opt/rocm");
    return gf_library_load((const char *[]){"libamdhip64.so.7", "libamdhip64.so.6",
                                            "libamdhip64.so.5", "libamdhip64.so", path, NULL},
                           symbols, err);
}

int load_listing_calls(enum gf_vendor vendor, struct listing_calls *calls, struct gf_error *err)
{
    const struct gf_symbol cuda[] = {
        {&calls->init, {"cuInit"}, false},
        {&calls->version, {"cuDriverGetVersion"}, false},
        {&calls->count, {"cuDeviceGetCount"}, false},
        {&calls->get, {"cuDeviceGet"}, false},
        {&calls->pci, {"cuDeviceGetPCIBusId"}, false},
        {&calls->name, {"cuDeviceGetName"}, false},
        {&calls->memory, {"cuDeviceTotalMem_v2"}, false},
        {&calls->uuid, {"cuDeviceGetUuid_v2", "cuDeviceGetUuid"}, false},
        {&calls->card_uuid, {"cuDeviceGetUuid"}, true},
        {&loaded.driver_error_text, {"cuGetErrorString"}, true},
        {0}};
    const struct gf_symbol hip[] = {{&calls->init, {"hipInit"}, false},
                                    {&calls->version, {"hipRuntimeGetVersion"}, false},
                                    {&calls->count, {"hipGetDeviceCount"}, false},
                                    {&calls->get, {"hipDeviceGet"}, false},
                                    {&calls->pci, {"hipDeviceGetPCIBusId"}, false},
                                    {&calls->name, {"hipDeviceGetName"}, false},
                                    {&calls->memory, {"hipDeviceTotalMem"}, false},
                                    {&calls->uuid, {"hipDeviceGetUuid"}, true},
                                    {&loaded.runtime_error_text, {"hipGetErrorString"}, true},
                                    {0}};

    return vendor == GF_VENDOR_AMD ? load_hip(hip, err)
                                   : gf_library_load(cuda_driver_files, cuda, err);
}

static int set_device_through_driver(int ordinal)
{
    void *context;
    int error = loaded.init(0);

    if (!error)
        error = loaded.retain_context(&context, ordinal);
    return error ? error : loaded.set_context(context);
}

static int copy_through_driver(void *to, const void *from, size_t size, enum copy_kind kind)
{
    return (kind == COPY_TO_DEVICE ? loaded.write : loaded.read)(to, from, size);
}

static int load_cuda_driver(struct checking_calls *calls, struct gf_error *err)
{
    const struct gf_symbol symbols[] = {
        {&loaded.init, {"cuInit"}, false},
        {&loaded.retain_context, {"cuDevicePrimaryCtxRetain"}, false},
        {&loaded.set_context, {"cuCtxSetCurrent"}, false},
        {&calls->pci, {"cuDeviceGetPCIBusId"}, false},
        {&calls->allocate, {"cuMemAlloc_v2"}, false},
        {&loaded.write, {"cuMemcpyHtoD_v2"}, false},
        {&loaded.read, {"cuMemcpyDtoH_v2"}, false},
        {&loaded.driver_error_text, {"cuGetErrorString"}, true},
        {0}};

    calls->set_device = set_device_through_driver;
    calls->copy = copy_through_driver;
    return gf_library_load(cuda_driver_files, symbols, err);
}

/* The runtime comes with the toolkit, so it may be missing, or too new for the driver. */
static int load_cuda(struct checking_calls *calls, struct gf_error *err)
{
    int (*count)(int *count), devices;
    const struct gf_symbol symbols[] = {{&count, {"cudaGetDeviceCount"}, false},
                                        {&calls->set_device, {"cudaSetDevice"}, false},
                                        {&calls->pci, {"cudaDeviceGetPCIBusId"}, false},
                                        {&calls->allocate, {"cudaMalloc"}, false},
                                        {&calls->copy, {"cudaMemcpy"}, false},
                                        {&loaded.runtime_error_text, {"cudaGetErrorString"}, true},
                                        {0}};

    if (gf_library_load(cuda_runtime_files, symbols, err) == 0 && count(&devices) == 0)
        return 0;
    loaded.runtime_error_text = NULL;
    return load_cuda_driver(calls, err);
}

int load_checking_calls(enum gf_vendor vendor, struct checking_calls *calls, struct gf_error *err)
{
    const struct gf_symbol hip[] = {{&calls->set_device, {"hipSetDevice"}, false},
                                    {&calls->pci, {"hipDeviceGetPCIBusId"}, false},
                                    {&calls->allocate, {"hipMalloc"}, false},
                                    {&calls->copy, {"hipMemcpy"}, false},
                                    {&loaded.runtime_error_text, {"hipGetErrorString"}, true},
                                    {0}};

    return vendor == GF_VENDOR_AMD ? load_hip(hip, err) : load_cuda(calls, err);
}

const char *error_text(int error)
{
    const char *text = loaded.runtime_error_text ? loaded.runtime_error_text(error) : NULL;

    if (!text && loaded.driver_error_text)
        loaded.driver_error_text(error, &text);
    return text ? text : "unknown error";
}
