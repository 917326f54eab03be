// The CUDA driver, for one device of 4 GiB. All streams are one queue, so it shows no race.

#include "driver.h"

#include <dlfcn.h>

#include <mutex>
#include <vector>

namespace {

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
constexpr int MAJOR_CAPABILITY = 75;

using Graph = std::vector<Work>;
thread_local Graph* capture;
thread_local void* context;
std::recursive_mutex device;
std::map<const char*, size_t> allocations;
size_t free_bytes = 4ul << 30;

int handle(void** out) {
    *out = &device;
    return context ? 0 : INVALID_CONTEXT;
}

int copy(void* to, const void* from, size_t bytes, const void* on_device) {
    require_allocated(on_device, bytes);
    return enqueue([=] { memcpy(to, from, bytes); });
}

}  // namespace

bool is_capturing() { return capture; }

int enqueue(Work work) {
    std::lock_guard alone(device);
    if (!context) return INVALID_CONTEXT;
    capture ? capture->push_back(work) : work();
    return 0;
}

void require_allocated(const void* start, size_t bytes) {
    std::lock_guard alone(device);
    auto found = allocations.upper_bound((const char*)start);
    if (found-- == allocations.begin() || (const char*)start + bytes > found->first + found->second) abort();
}

SUCCEEDS(cuInit) SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventRecord)

extern "C" {

int cuGetErrorString(int, const char** text) { return *text = "an emulated error", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* found, int index) { return *found = 0, index == 0 ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char* name) { return strcpy(name, "emulator"), 0; }
int cuDeviceGetAttribute(int* value, int attribute) { return *value = attribute == MAJOR_CAPABILITY ? 9 : 0, 0; }
int cuDevicePrimaryCtxRetain(void** out) { return *out = &device, 0; }
int cuCtxGetCurrent(void** out) { return *out = context, 0; }
int cuCtxSetCurrent(void* current) { return context = current, 0; }
int cuStreamCreateWithPriority(void** stream) { return handle(stream); }
int cuEventCreate(void** event) { return handle(event); }

// Fresh memory holds NaNs, so that a value which nothing writes will show.
int cuMemAlloc_v2(char** start, size_t bytes) {
    std::lock_guard alone(device);
    if (bytes > free_bytes) return OUT_OF_MEMORY;
    free_bytes -= bytes;
    *start = new (std::align_val_t(256)) char[bytes];
    memset(*start, 0xff, bytes);
    allocations[*start] = bytes;
    return 0;
}

int cuMemFree_v2(char* start) {
    std::lock_guard alone(device);
    free_bytes += allocations.extract(start).mapped();
    operator delete[](start, std::align_val_t(256));
    return 0;
}

int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t bytes) { return copy(to, from, bytes, to); }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes) { return copy(to, from, bytes, from); }
int cuMemcpyAsync(void* to, void* from, size_t bytes) { return copy(to, from, bytes, to); }
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes) {
    return enqueue([=] { memset(to, value, bytes); });
}

// The image is the path of a library that nvrtc.cpp has built.
int cuModuleLoadData(void** module, const char* image) {
    void* library = dlopen(image, RTLD_NOW);
    *module = library ? dlsym(library, "kernels") : nullptr;
    return *module ? 0 : NOT_FOUND;
}

int cuModuleGetFunction(Kernel** function, Kernels* module, const char* name) {
    return module->count(name) ? (*function = &module->at(name), 0) : NOT_FOUND;
}

int cuLaunchKernel(Kernel* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned,
                   unsigned, void*, void** arguments) {
    if (x == 0 || y == 0 || z == 0 || y > 65535 || z > 65535 || threads != BLOCK) return INVALID_VALUE;
    return enqueue([=, thread = (*function)(arguments)] { run_grid(thread, {x, y, z}); });
}

int cuStreamBeginCapture_v2() { return capture = new Graph, 0; }
int cuStreamEndCapture(void*, Graph** graph) { return *graph = capture, capture = nullptr, 0; }
int cuGraphInstantiateWithFlags(Graph** runnable, Graph* graph) { return *runnable = new Graph(*graph), 0; }
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphLaunch(Graph* graph) {
    return enqueue([=] {
        for (Work& work : *graph) work();
    });
}
}
