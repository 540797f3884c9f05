// heat SIZE STEPS: lets heat spread from one edge of a square plate, on an NVIDIA or AMD GPU.
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

static void check(GPU(Error_t) error)
{
    if (error != GPU(Success)) {
        std::fprintf(stderr, "heat: GPU error: %s\n", GPU(GetErrorString)(error));
        std::exit(1);
    }
}

// The top edge is held at 100 degrees and the other three at 0.
__global__ void spread(const float *before, float *after, int size)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    size_t at = (size_t)y * size + x;

    if (x >= size || y >= size)
        return;
    if (x == 0 || y == 0 || x == size - 1 || y == size - 1)
        after[at] = y == 0 ? 100 : 0;
    else
        after[at] = (before[at - 1] + before[at + 1] + before[at - size] + before[at + size]) / 4;
}

int main(int argc, char **argv)
{
    int size = argc == 3 ? std::atoi(argv[1]) : 0, steps = argc == 3 ? std::atoi(argv[2]) : 0;

    if (size < 3 || size > 65536 || steps < 1) {
        std::fprintf(stderr, "usage: heat SIZE STEPS, with SIZE from 3 to 65536\n");
        return 2;
    }

    size_t cells = (size_t)size * size, bytes = cells * sizeof(float);
    dim3 block(16, 16), grid((size + 15) / 16, (size + 15) / 16);
    float *before, *after;
    char card[32];

    check(GPU(DeviceGetPCIBusId)(card, sizeof card, 0));
    check(GPU(Malloc)((void **)&before, bytes));
    check(GPU(Malloc)((void **)&after, bytes));
    check(GPU(Memset)(before, 0, bytes));
    for (int step = 0; step < steps; step++) {
        spread<<<grid, block>>>(before, after, size);
        std::swap(before, after);
    }
    check(GPU(GetLastError)());

    std::vector<float> plate(cells);

    check(GPU(Memcpy)(plate.data(), before, bytes, GPU(MemcpyDeviceToHost)));
    std::printf("card %s: %d steps on %d by %d cells, mean temperature %.4f\n", card, steps, size,
                size, std::accumulate(plate.begin(), plate.end(), 0.0) / cells);
    return 0;
}
