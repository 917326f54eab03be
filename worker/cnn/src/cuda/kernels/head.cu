// The last linear layer and the losses, in f32. loss.rs and boxes.rs define the losses.

// Without `values`, all ones.
struct Matrix {
    const float* values;
    u64 rows, row_step, depth_step;
};

#define DEPTH 128

INLINE void read_tile(const Matrix& matrix, int first, int from, int depth, float (*tile)[DEPTH + 1]) {
    EACH(turn, 16 * DEPTH / THREADS) {
        int cell = turn * THREADS + threadIdx.x;
        int row = matrix.depth_step == 1 ? cell / DEPTH : cell % 16;
        int k = matrix.depth_step == 1 ? cell % DEPTH : cell / 16;
        float value = 0.0f;
        if (first + row < matrix.rows && from + k < depth) {
            u64 at = (first + row) * matrix.row_step + (from + k) * matrix.depth_step;
            value = matrix.values ? matrix.values[at] : 1.0f;
        }
        tile[row][k] = value;
    }
}

// a·bᵀ + bias, into `wide` or else into `stored`.
KERNEL product(Matrix a, Matrix b, int depth, const float* bias, float* wide, T* stored) {
    __shared__ float of_a[16][DEPTH + 1], of_b[16][DEPTH + 1];
    int i = threadIdx.x / 16, j = threadIdx.x % 16, row = blockIdx.y * 16 + i, column = blockIdx.x * 16 + j;
    float sum = 0.0f;
    for (int from = 0; from < depth; from += DEPTH) {
        read_tile(a, blockIdx.y * 16, from, depth, of_a);
        read_tile(b, blockIdx.x * 16, from, depth, of_b);
        __syncthreads();
#pragma unroll 16
        for (int k = 0; k < DEPTH; k++) sum = fmaf(of_a[i][k], of_b[j][k], sum);
        __syncthreads();
    }
    if (row >= a.rows || column >= b.rows) return;
    if (bias) sum += bias[column];
    if (wide) wide[row * b.rows + column] = sum;
    else stored[row * b.rows + column] = narrow(sum);
}

template <class V> INLINE V sum_warp(V value) {
    for (int apart = 1; apart < 32; apart *= 2) value += __shfl_xor_sync(~0u, value, apart);
    return value;
}

struct Score {
    float loss;
    u32 is_correct;
};

// A warp to an image. Replaces the logits with their slopes.
KERNEL cross_entropy(u32 images, int classes, float smoothing, const u32* labels, float* logits, Score* scores) {
    u32 image = thread_number() / 32, member = threadIdx.x % 32;
    if (image >= images) return;
    logits += (u64)image * classes;
    float highest = MINUS_INFINITY, total = 0.0f, loss = 0.0f;
    int best = classes;
    for (int at = member; at < classes; at += 32) {
        if (logits[at] > highest) highest = logits[at], best = at;
    }
    for (int apart = 1; apart < 32; apart *= 2) {
        float theirs = __shfl_xor_sync(~0u, highest, apart);
        int at = __shfl_xor_sync(~0u, best, apart);
        if (theirs > highest || (theirs == highest && at < best)) highest = theirs, best = at;
    }
    for (int at = member; at < classes; at += 32) total += expf(logits[at] - highest);
    float log_total = logf(sum_warp(total));
    for (int at = member; at < classes; at += 32) {
        float target = (at == labels[image] ? 1.0f - smoothing : 0.0f) + smoothing / classes;
        float log_odds = logits[at] - highest - log_total;
        loss -= target * log_odds;
        logits[at] = expf(log_odds) - target;
    }
    loss = sum_warp(loss);
    if (member == 0) scores[image] = {loss, best == labels[image]};
}

struct BoxLoss {
    float prior[4], spread, least_side, confidence_weight, least_overlap;
};

INLINE float area(float left, float top, float right, float bottom) {
    return fmaxf(right - left, 0.0f) * fmaxf(bottom - top, 0.0f);
}

// Replaces the outputs with their slopes.
KERNEL box_loss(u32 images, BoxLoss box, const float* truths, float* outputs, Score* scores) {
    u32 image = thread_number();
    if (image >= images) return;
    const float* t = truths + 4 * image;
    outputs += 5 * image;
    float e[4], loss = 0.0f;
    EACH(edge, 4) {
        e[edge] = box.prior[edge] + box.spread * outputs[edge];
        float side = fmaxf(t[edge % 2 + 2] - t[edge % 2], box.least_side), error = (e[edge] - t[edge]) / side;
        loss += fabsf(error);
        outputs[edge] = copysignf(box.spread / side, error);
    }
    float shared = area(fmaxf(e[0], t[0]), fmaxf(e[1], t[1]), fminf(e[2], t[2]), fminf(e[3], t[3]));
    float either = area(e[0], e[1], e[2], e[3]) + area(t[0], t[1], t[2], t[3]) - shared;
    float overlap = shared / fmaxf(either, 1e-37f), logit = outputs[4];
    loss += box.confidence_weight * (fmaxf(logit, 0.0f) - logit * overlap + log1pf(expf(-fabsf(logit))));
    outputs[4] = box.confidence_weight * (1.0f / (1.0f + expf(-logit)) - overlap);
    scores[image] = {loss, overlap >= box.least_overlap};
}

KERNEL score(u32 images, const Score* scores, Header* header) {
    if (threadIdx.x >= 32) return;
    double loss = 0.0;
    u32 correct = 0;
    for (u32 at = threadIdx.x; at < images; at += 32) loss += scores[at].loss, correct += scores[at].is_correct;
    Header sum = {sum_warp(loss), sum_warp(correct), images};
    if (threadIdx.x == 0) *header = sum;
}
