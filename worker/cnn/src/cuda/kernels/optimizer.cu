// The arithmetic of optimizer.rs, operation for operation, so that a replica on a GPU has the same
// bits as one on a CPU.

struct Step {
    float per_sample, rate, outer_rate, adam_rate, root_correction;
    float first[2], second[2], momentum[2], statistics[2];
};

// Parameters of one tensor, for one block.
struct Run {
    u32 start, end;
    float decay;
};

INLINE float flush(float value, float least) { return fabsf(value) < least ? 0.0f : value; }

// Without `second`, SGD.
KERNEL step_parameters(Step step, const Run* runs, Header* header, const T* __restrict__ sums,
                       float* __restrict__ weights, float* __restrict__ first, float* __restrict__ second) {
    Run run = runs[blockIdx.x];
    float kept = 1.0f - step.rate * run.decay;
    bool is_broken = false;
#pragma unroll 4
    for (u32 at = run.start + threadIdx.x; at < run.end; at += THREADS) {
        float sum = widen(sums[at]), w = weights[at], m = first[at];
        is_broken |= !isfinite(sum);
        if (second) {
            float g = flush(sum * step.per_sample, 1e-17f);
            m = flush(step.first[0] * m + step.first[1] * g, 1e-25f);
            float v = second[at] = flush(step.second[0] * second[at] + step.second[1] * (g * g), 1e-37f);
            w = kept * w - step.adam_rate * m / (sqrtf(v) * step.root_correction + ADAM_EPSILON);
        } else {
            float g = sum * step.per_sample + run.decay * w;
            m = flush(step.momentum[0] * m + step.momentum[1] * g, 1e-25f);
            w = w - step.rate * m;
        }
        first[at] = m;
        weights[at] = flush(w, 1e-25f);
    }
    if (is_broken) header->is_broken = 1;
}

KERNEL step_statistics(u32 count, Step step, Header* header, float* running) {
    u32 at = thread_number();
    if (at >= count) return;
    float sum = ((const float*)(header + 1))[at];
    if (!isfinite(sum)) header->is_broken = 1;
    running[at] = flush(step.statistics[0] * running[at] + step.statistics[1] * (sum * step.per_sample), 1e-30f);
}

struct Shift {
    float lead, own, rate, root_correction;
};

KERNEL locate(u32 count, Shift shift, const T* sums, const float* start, const float* first,
              const float* second, float* moved) {
    u32 at = thread_number();
    if (at >= count) return;
    float sum = sums ? widen(sums[at]) : 0.0f;
    if (second) {
        float scale = 1.0f / (sqrtf(second[at]) * shift.root_correction + ADAM_EPSILON);
        float own = fminf(fmaxf(shift.own * sum * scale, -OWN_REACH), OWN_REACH);
        moved[at] = start[at] - shift.lead * first[at] * scale - shift.rate * own;
    } else {
        moved[at] = start[at] - shift.rate * (shift.lead * first[at] + shift.own * sum);
    }
}

// Adds one gradient's wire form to another's.
KERNEL add(u32 parameters, u32 statistics, Header* sum, const Header* term) {
    u32 at = thread_number();
    float* sums = (float*)(sum + 1);
    const float* terms = (const float*)(term + 1);
    if (at == 0) sum->loss_sum += term->loss_sum, sum->correct += term->correct, sum->samples += term->samples;
    if (at < statistics) sums[at] += terms[at];
    T* values = (T*)(sums + statistics);
    if (at < parameters) values[at] = narrow(widen(values[at]) + widen(((const T*)(terms + statistics))[at]));
}
