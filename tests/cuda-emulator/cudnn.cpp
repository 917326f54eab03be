// cuDNN's graph API, with one engine: a plain channels-last convolution. The constants and their
// meaning come from NVIDIA's own header.

#include <algorithm>
#include <array>
#include <vector>

#include "cudnn_constants.h"
#include "driver.h"

namespace {

using Numbers = std::vector<long>;

struct Descriptor {
    int type;
    std::map<int, Numbers> numbers;
    std::map<int, Descriptor> parts;
};

struct Tensor {
    long count, channels, height, width;
    bool is_bf16;
    void* stored;
    std::vector<float> values;

    float* at(long index, long down, long across) {
        return &values[((index * height + down) * width + across) * channels];
    }

    void load(bool is_result) {
        values.assign(count * channels * height * width, 0.0f);
        require_allocated(stored, values.size() * (is_bf16 ? 2 : 4));
        for (size_t i = 0; i < values.size() && !is_result; i++) {
            values[i] = is_bf16 ? __uint_as_float(((unsigned short*)stored)[i] << 16) : ((float*)stored)[i];
        }
    }

    void store() {
        for (size_t i = 0; i < values.size(); i++) {
            if (is_bf16) ((unsigned short*)stored)[i] = to_bf16(values[i]);
            else ((float*)stored)[i] = values[i];
        }
    }
};

Tensor tensor(Descriptor& of, Descriptor& pack) {
    Numbers &size = of.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS), &names = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    Numbers channels_last = {size[1] * size[2] * size[3], 1, size[1] * size[3], size[1]};
    if (of.numbers.at(CUDNN_ATTR_TENSOR_STRIDES) != channels_last) abort();
    size_t place = std::ranges::find(names, of.numbers.at(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]) - names.begin();
    long address = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(place);
    if (address % of.numbers.at(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] != 0) abort();
    bool is_bf16 = of.numbers.at(CUDNN_ATTR_TENSOR_DATA_TYPE)[0] == CUDNN_DATA_BFLOAT16;
    return {size[0], size[1], size[2], size[3], is_bf16, (void*)address};
}

// Computes the tensor numbered `result` from the other two.
void convolve(Tensor x, Tensor w, Tensor y, int result, long stride, long padding) {
    Tensor* tensors[] = {&x, &w, &y};
    for (int i = 0; i < 3; i++) tensors[i]->load(i == result);
    long depth = w.channels, filters_in_group = w.count / (x.channels / depth);
    for (long filter = 0; filter < w.count; filter++)
        for (long pixel = 0; pixel < y.count * y.height * y.width; pixel++)
            for (long tap = 0; tap < w.height * w.width; tap++) {
                long down = pixel / y.width % y.height * stride + tap / w.width - padding;
                long across = pixel % y.width * stride + tap % w.width - padding;
                if (down < 0 || across < 0 || down >= x.height || across >= x.width) continue;
                float* inputs = x.at(pixel / y.width / y.height, down, across) + filter / filters_in_group * depth;
                float *weights = w.at(filter, 0, tap), &output = y.values[pixel * y.channels + filter];
                float sum = 0.0f, slope = output;
                if (result == 0) for (long i = 0; i < depth; i++) inputs[i] += slope * weights[i];
                if (result == 1) for (long i = 0; i < depth; i++) weights[i] += slope * inputs[i];
                if (result != 2) continue;
#pragma omp simd reduction(+ : sum)
                for (long i = 0; i < depth; i++) sum += inputs[i] * weights[i];
                output += sum;
            }
    tensors[result]->store();
}

// The attributes that name x, w, y and the window, and which tensor is the result.
#define OF(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
const std::map<int, std::array<int, 5>> ROLES = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {OF(FORWARD_X), OF(FORWARD_W), OF(FORWARD_Y), OF(FORWARD_CONV_DESC), 2}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {OF(BWD_DATA_DX), OF(BWD_DATA_W), OF(BWD_DATA_DY), OF(BWD_DATA_CONV_DESC), 0}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {OF(BWD_FILTER_X), OF(BWD_FILTER_DW), OF(BWD_FILTER_DY), OF(BWD_FILTER_CONV_DESC), 1}},
};

}  // namespace

SUCCEEDS(cudnnCreate) SUCCEEDS(cudnnDestroy) SUCCEEDS(cudnnSetStream) SUCCEEDS(cudnnBackendFinalize)

extern "C" {

size_t cudnnGetVersion() { return 90000; }
int cudnnBackendCreateDescriptor(int type, Descriptor** made) { return *made = new Descriptor{type}, 0; }
int cudnnBackendDestroyDescriptor(Descriptor* descriptor) { return delete descriptor, 0; }

int cudnnBackendSetAttribute(Descriptor* of, int attribute, int type, long count, void* values) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) return of->parts[attribute] = **(Descriptor**)values, 0;
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR;
    for (long i = 0; i < count; i++) of->numbers[attribute].push_back(is_wide ? ((long*)values)[i] : ((int*)values)[i]);
    return 0;
}

int cudnnBackendGetAttribute(Descriptor* of, int attribute, int, long room, long* count, void* values) {
    *count = attribute == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE ? 0 : 1;
    if (attribute == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) *(long*)values = 0;
    if (attribute == CUDNN_ATTR_ENGINEHEUR_RESULTS && room > 0) {
        (*(Descriptor**)values)->parts = of->parts.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).parts;
    }
    return 0;
}

int cudnnBackendExecute(void*, Descriptor* plan, Descriptor* pack) {
    Descriptor& choice = plan->parts.at(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    Descriptor& operation = choice.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    auto [x, w, y, window, result] = ROLES.at(operation.type);
    auto of = [&](int role) { return tensor(operation.parts.at(role), *pack); };
    long stride = operation.parts.at(window).numbers.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)[0];
    long padding = operation.parts.at(window).numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)[0];
    Work work = std::bind(convolve, of(x), of(w), of(y), result, stride, padding);
    // Nothing reads the results of the trials that come before a capture.
    return is_capturing() ? enqueue(work) : 0;
}
}
