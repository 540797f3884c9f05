#include "runtime.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "../library.h"
#include "gpufarm/base/alloc.h"
#include "kernel.h"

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
    int (*load_module)(void **module, const void *image);
    int (*find_function)(void **function, void *module, const char *name);
    int (*launch)(void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                  unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                  void *stream, void **arguments, void **extra);
    void *kernel;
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
        {&calls->attribute, {"cuDeviceGetAttribute"}, true},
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

static int open_through_driver(int ordinal)
{
    void *module;
    int error = set_device_through_driver(ordinal);

    if (!error)
        error = loaded.load_module(&module, kernel_ptx);
    return error ? error : loaded.find_function(&loaded.kernel, module, KERNEL_NAME);
}

static int fill_with_kernel(void *memory, uint32_t seed, size_t words)
{
    void *arguments[] = {&memory, &seed};

    (void)words;
    return loaded.launch(loaded.kernel, KERNEL_WORDS / KERNEL_BLOCK, 1, 1, KERNEL_BLOCK, 1, 1, 0,
                         NULL, arguments, NULL);
}

static uint32_t just_the_seed(uint32_t seed, uint32_t index)
{
    (void)index;
    return seed;
}

int load_working_calls(enum gf_vendor vendor, struct working_calls *calls, struct gf_error *err)
{
    const struct gf_symbol cuda[] = {{&loaded.init, {"cuInit"}, false},
                                     {&loaded.retain_context, {"cuDevicePrimaryCtxRetain"}, false},
                                     {&loaded.set_context, {"cuCtxSetCurrent"}, false},
                                     {&loaded.load_module, {"cuModuleLoadData"}, false},
                                     {&loaded.find_function, {"cuModuleGetFunction"}, false},
                                     {&loaded.launch, {"cuLaunchKernel"}, false},
                                     {&calls->free_memory, {"cuMemGetInfo_v2"}, false},
                                     {&calls->allocate, {"cuMemAlloc_v2"}, false},
                                     {&calls->allocate_pinned, {"cuMemHostAlloc"}, false},
                                     {&calls->write, {"cuMemcpyHtoD_v2"}, false},
                                     {&calls->read, {"cuMemcpyDtoH_v2"}, false},
                                     {&calls->wait, {"cuCtxSynchronize"}, false},
                                     {0}};
    const struct gf_symbol hip[] = {{&calls->open, {"hipSetDevice"}, false},
                                    {&calls->fill, {"hipMemsetD32"}, false},
                                    {&calls->free_memory, {"hipMemGetInfo"}, false},
                                    {&calls->allocate, {"hipMalloc"}, false},
                                    {&calls->allocate_pinned, {"hipHostMalloc"}, false},
                                    {&calls->write, {"hipMemcpyHtoD"}, false},
                                    {&calls->read, {"hipMemcpyDtoH"}, false},
                                    {&calls->wait, {"hipDeviceSynchronize"}, false},
                                    {0}};

    if (vendor == GF_VENDOR_AMD) {
        calls->filled = just_the_seed;
        return load_hip(hip, err);
    }
    calls->open = open_through_driver;
    calls->fill = fill_with_kernel;
    calls->filled = kernel_result;
    return gf_library_load(cuda_driver_files, cuda, err);
}

/* Vendors differ in letter case and in the width of the domain. */
int read_pci_id(int (*call)(char *, int, int), int handle, struct gf_device *device)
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

const char *error_text(int error)
{
    const char *text = loaded.runtime_error_text ? loaded.runtime_error_text(error) : NULL;

    if (!text && loaded.driver_error_text)
        loaded.driver_error_text(error, &text);
    return text ? text : "unknown error";
}
