// What CUDA C++ has built in, as far as fieldmark's kernels use it. Each kernel source is compiled
// after this header. A block's threads are fibres that take turns at barriers.
#pragma once

#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <tuple>

constexpr int WARP = 32, WARPS = 8, BLOCK = WARP * WARPS;

struct Index {
    unsigned x, y, z;
};
extern Index threadIdx, blockIdx, gridDim;

// Waits for a warp, or for the whole block if `group` is `WARPS`.
void barrier(int group);

using Work = std::function<void()>;
void run_grid(const Work& thread, Index blocks);

// A kernel copies its arguments when it is launched, and may run later.
using Kernel = std::function<Work(void**)>;
using Kernels = std::map<std::string, Kernel>;

template <class T> T read(const void* from) {
    T value;
    memcpy((void*)&value, from, sizeof value);
    return value;
}

template <class... Parameters> Kernel kernel(void (*function)(Parameters...)) {
    return [=](void** next) -> Work {
        std::tuple<Parameters...> arguments{read<Parameters>(*next++)...};
        return [=] { std::apply(function, arguments); };
    };
}

inline unsigned to_bf16(float value) {
    unsigned bits = read<unsigned>(&value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#define __align__(bytes) __attribute__((aligned(bytes)))
#define __device__
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __powf powf

struct alignas(16) float4 {
    float x, y, z, w;
};

using std::isfinite;
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float rsqrtf(float value) { return 1.0f / sqrtf(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __uint_as_float(unsigned bits) { return read<float>(&bits); }
template <class T> T __ldcg(const T* from) { return *from; }
inline void __threadfence() {}
inline void __syncthreads() { barrier(WARPS); }

inline unsigned atomicInc(unsigned* counter, unsigned last) {
    unsigned before = *counter;
    *counter = before >= last ? 0 : before + 1;
    return before;
}

inline bool __syncthreads_or(bool mine) {
    static bool any;
    any = false;
    __syncthreads();
    any |= mine;
    __syncthreads();
    bool result = any;
    __syncthreads();
    return result;
}

template <class T> T __shfl_xor_sync(unsigned, T mine, int apart) {
    static T values[BLOCK];
    values[threadIdx.x] = mine;
    barrier(threadIdx.x / WARP);
    T theirs = values[threadIdx.x ^ apart];
    barrier(threadIdx.x / WARP);
    return theirs;
}
