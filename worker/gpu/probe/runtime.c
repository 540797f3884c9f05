#include "runtime.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "../library.h"
#include "gpufarm/base/alloc.h"
#include "kernel.h"

/* The probe loads one vendor, in one thread. */
static struct runtime calls;

/* Calls that the functions below wrap. */
static struct {
    const char *(*runtime_error_text)(int error);
    int (*driver_error_text)(int error, const char **text);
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
static int load_hip(enum purpose purpose, struct gf_error *err)
{
    const char *root = getenv("ROCM_PATH");
    char path[PATH_MAX];
    const char *files[] = {
        "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so", path, NULL};
    const struct gf_symbol symbols[] = {
        {&calls.init, {"hipInit"}, false},
        {&calls.version, {"hipRuntimeGetVersion"}, false},
        {&calls.count, {"hipGetDeviceCount"}, false},
        {&calls.get, {"hipDeviceGet"}, false},
        {&calls.pci, {"hipDeviceGetPCIBusId"}, false},
        {&calls.name, {"hipDeviceGetName"}, false},
        {&calls.memory, {"hipDeviceTotalMem"}, false},
        {&calls.uuid, {"hipDeviceGetUuid"}, true},
        {&loaded.runtime_error_text, {"hipGetErrorString"}, true},
        {&calls.open, {"hipSetDevice"}, purpose < TO_CHECK},
        {&calls.allocate, {"hipMalloc"}, purpose < TO_CHECK},
        {&calls.copy, {"hipMemcpy"}, purpose < TO_CHECK},
        {&calls.free_memory, {"hipMemGetInfo"}, purpose < TO_WORK},
        {&calls.allocate_pinned, {"hipHostMalloc"}, purpose < TO_WORK},
        {&calls.fill, {"hipMemsetD32"}, purpose < TO_WORK},
        {&calls.wait, {"hipDeviceSynchronize"}, purpose < TO_WORK},
        {0}};

    snprintf(path, sizeof path, "%s/lib/libamdhip64.so", root ? root : "/opt/rocm");
    return gf_library_load(files, symbols, err);
}

static int open_context(int ordinal)
{
    void *context;
    int error = calls.init(0);

    if (!error)
        error = loaded.retain_context(&context, ordinal);
    return error ? error : loaded.set_context(context);
}

static int open_with_kernel(int ordinal)
{
    void *module;
    int error = open_context(ordinal);

    if (!error)
        error = loaded.load_module(&module, kernel_ptx);
    return error ? error : loaded.find_function(&loaded.kernel, module, KERNEL_NAME);
}

static int copy_through_driver(void *to, const void *from, size_t size, enum copy_kind kind)
{
    return (kind == COPY_TO_DEVICE ? loaded.write : loaded.read)(to, from, size);
}

static int fill_with_kernel(void *memory, uint32_t seed, size_t words)
{
    void *arguments[] = {&memory, &seed};

    (void)words;
    return loaded.launch(loaded.kernel, KERNEL_WORDS / KERNEL_BLOCK, 1, 1, KERNEL_BLOCK, 1, 1, 0,
                         NULL, arguments, NULL);
}

static int load_cuda_driver(enum purpose purpose, struct gf_error *err)
{
    const struct gf_symbol symbols[] = {
        {&calls.init, {"cuInit"}, false},
        {&calls.version, {"cuDriverGetVersion"}, false},
        {&calls.count, {"cuDeviceGetCount"}, false},
        {&calls.get, {"cuDeviceGet"}, false},
        {&calls.pci, {"cuDeviceGetPCIBusId"}, false},
        {&calls.name, {"cuDeviceGetName"}, false},
        {&calls.memory, {"cuDeviceTotalMem_v2"}, false},
        {&calls.uuid, {"cuDeviceGetUuid_v2", "cuDeviceGetUuid"}, false},
        {&calls.attribute, {"cuDeviceGetAttribute"}, true},
        {&calls.card_uuid, {"cuDeviceGetUuid"}, true},
        {&loaded.driver_error_text, {"cuGetErrorString"}, true},
        {&loaded.retain_context, {"cuDevicePrimaryCtxRetain"}, purpose < TO_CHECK},
        {&loaded.set_context, {"cuCtxSetCurrent"}, purpose < TO_CHECK},
        {&calls.allocate, {"cuMemAlloc_v2"}, purpose < TO_CHECK},
        {&loaded.write, {"cuMemcpyHtoD_v2"}, purpose < TO_CHECK},
        {&loaded.read, {"cuMemcpyDtoH_v2"}, purpose < TO_CHECK},
        {&loaded.load_module, {"cuModuleLoadData"}, purpose < TO_WORK},
        {&loaded.find_function, {"cuModuleGetFunction"}, purpose < TO_WORK},
        {&loaded.launch, {"cuLaunchKernel"}, purpose < TO_WORK},
        {&calls.free_memory, {"cuMemGetInfo_v2"}, purpose < TO_WORK},
        {&calls.allocate_pinned, {"cuMemHostAlloc"}, purpose < TO_WORK},
        {&calls.wait, {"cuCtxSynchronize"}, purpose < TO_WORK},
        {0}};

    calls.open = purpose == TO_WORK ? open_with_kernel : open_context;
    calls.copy = copy_through_driver;
    calls.fill = fill_with_kernel;
    return gf_library_load((const char *[]){"libcuda.so.1", NULL}, symbols, err);
}

/* The health check prefers the runtime, which comes with the toolkit. That may be missing, or too
 * new for the driver. */
static bool load_cuda_runtime(struct gf_error *err)
{
    const char *files[] = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", NULL};
    const struct gf_symbol symbols[] = {{&calls.count, {"cudaGetDeviceCount"}, false},
                                        {&calls.pci, {"cudaDeviceGetPCIBusId"}, false},
                                        {&calls.open, {"cudaSetDevice"}, false},
                                        {&calls.allocate, {"cudaMalloc"}, false},
                                        {&calls.copy, {"cudaMemcpy"}, false},
                                        {&loaded.runtime_error_text, {"cudaGetErrorString"}, true},
                                        {0}};

    return gf_library_load(files, symbols, err) == 0 && calls.count(&(int){0}) == 0;
}

const struct runtime *load_runtime(enum gf_vendor vendor, enum purpose purpose,
                                   struct gf_error *err)
{
    if (vendor == GF_VENDOR_AMD)
        return load_hip(purpose, err) == 0 ? &calls : NULL;
    if (purpose == TO_CHECK && load_cuda_runtime(err))
        return &calls;
    loaded.runtime_error_text = NULL;
    return load_cuda_driver(purpose, err) == 0 ? &calls : NULL;
}

/* Vendors differ in letter case and in the width of the domain. */
int read_pci_id(int handle, struct gf_device *device)
{
    char text[64] = "", *at = text;
    unsigned parts[4] = {0};
    int error = calls.pci(text, sizeof text - 1, handle);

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
