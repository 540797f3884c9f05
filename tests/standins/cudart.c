/* A stand-in for the CUDA runtime. The real header, where installed, checks its signatures. */
#include "cards.h"

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef int cudaError_t;
enum cudaMemcpyKind { cudaMemcpyHostToHost };
#endif

#define DRIVER_TOO_OLD 35

cudaError_t cudaGetDeviceCount(int *count)
{
    if (card_number(0, "old_driver", 0))
        return DRIVER_TOO_OLD;
    runtime_start("nvidia");
    return runtime_count(count);
}

cudaError_t cudaSetDevice(int ordinal)
{
    runtime_start("nvidia");
    return card_number(0, "old_driver", 0) ? DRIVER_TOO_OLD : runtime_open(ordinal);
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int ordinal)
{
    return runtime_text(ordinal, "pci", id, size);
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
    return runtime_allocate(memory, size);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    (void)kind;
    return runtime_copy(to, from, size);
}

const char *cudaGetErrorString(cudaError_t error)
{
    return runtime_error_text(error);
}
