// What follows a convolution: a bias or a batch norm, a residual and a ReLU.
//
// A tensor is rows (one a pixel) of channels. A block takes 64 channels (x) of a run of rows (y)
// of one lane (z), so each lane has its own statistics. All sums have a fixed order.

#define TILE 64
#define ROWS (THREADS / 8)

// Without `shift` it changes nothing, and without `scale` it is a bias.
struct Norm {
    // Each lane's first image, and then the number of images.
    const u32* starts;
    const float *scale, *shift;
    // [lanes, 2, channels]: the mean and biased variance of z, and the sums of g and of g·ẑ.
    float *moments, *sums;
    // In the gradient.
    float *mean, *variance;
    T *scale_slope, *shift_slope;
    // Of z.
    u64 pixels, channels;
};

struct Walk {
    int lane, start, first, end, column, columns;
    // The one that this thread prepares constants for, or -1.
    int channel;

    INLINE int at(int row) const { return row * columns + column; }
};

// A second pass goes in reverse, to start with what the first has left in the cache.
INLINE Walk walk(const Norm& norm, int pixels, bool is_reversed) {
    int lane = is_reversed ? gridDim.z - 1 - blockIdx.z : blockIdx.z;
    int run = is_reversed ? gridDim.y - 1 - blockIdx.y : blockIdx.y;
    int start = norm.starts[lane] * pixels, end = norm.starts[lane + 1] * pixels;
    int each = (end - start + gridDim.y - 1) / gridDim.y;
    int column = blockIdx.x * 8 + threadIdx.x % 8, columns = norm.channels / 8;
    int channel = blockIdx.x * TILE + threadIdx.x;
    return {lane,
            start,
            start + run * each + (int)threadIdx.x / 8,
            column < columns ? min(end, start + (run + 1) * each) : 0,
            column,
            columns,
            threadIdx.x < TILE && channel < norm.channels ? channel : -1};
}

INLINE float images_in(const Norm& norm, int lane) { return norm.starts[lane + 1] - norm.starts[lane]; }
INLINE int place(const Norm& norm, int lane, int which, int channel) {
    return (2 * lane + which) * norm.channels + channel;
}
INLINE float inverse_deviation(const Norm& norm, int lane, int channel) {
    return rsqrtf(norm.moments[place(norm, lane, 1, channel)] + NORM_EPSILON);
}

// From one constant in each of the first 64 threads to the eight that this thread works with.
INLINE Eight spread(float constant) {
    __shared__ float constants[TILE];
    __syncthreads();
    if (threadIdx.x < TILE) constants[threadIdx.x] = constant;
    __syncthreads();
    Eight mine;
    EACH(i, 8) mine.v[i] = constants[threadIdx.x % 8 * 8 + i];
    return mine;
}

INLINE void sum_warps(float* sums) {
    __syncthreads();
    if (threadIdx.x < 2 * TILE) {
        float sum = 0.0f;
        EACH(warp, THREADS / 32) sum += sums[warp * 2 * TILE + threadIdx.x];
        sums[threadIdx.x] = sum;
    }
    __syncthreads();
}

// Sums `a` and `b` over a lane. The block that ends last gets true, and one channel's two sums in
// each of its first 64 threads. `tickets` are zero before and after.
INLINE bool sum_lane(Eight a, Eight b, float* partial, u32* tickets, float& sum_a, float& sum_b) {
    __shared__ __align__(16) float sums[THREADS / 32 * 2 * TILE];
    int warp = threadIdx.x / 32, member = threadIdx.x % 32;
    EACH(i, 8) {
        for (int apart = 8; apart < 32; apart *= 2) {
            a.v[i] += __shfl_xor_sync(~0u, a.v[i], apart);
            b.v[i] += __shfl_xor_sync(~0u, b.v[i], apart);
        }
        if (member < 8) {
            sums[warp * 2 * TILE + member * 8 + i] = a.v[i];
            sums[warp * 2 * TILE + TILE + member * 8 + i] = b.v[i];
        }
    }
    sum_warps(sums);
    if (gridDim.y > 1) {
        int group = blockIdx.z * gridDim.x + blockIdx.x;
        partial += group * gridDim.y * 2 * TILE;
        if (threadIdx.x < 2 * TILE) partial[blockIdx.y * 2 * TILE + threadIdx.x] = sums[threadIdx.x];
        __threadfence();
        __syncthreads();
        u32 last = gridDim.y - 1;
        if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(tickets + group, last) == last)) return false;
        __threadfence();
        float4 sum = {};
#pragma unroll 8
        for (int run = warp; run < gridDim.y; run += THREADS / 32) {
            float4 term = __ldcg((const float4*)partial + run * 32 + member);
            sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
        }
        ((float4*)sums)[threadIdx.x] = sum;
        sum_warps(sums);
    }
    sum_a = sums[threadIdx.x % TILE];
    sum_b = sums[TILE + threadIdx.x % TILE];
    return true;
}

// Several rows are read before any is used, which keeps the memory busy.
#define SOME_ROWS(count) EACH(u, count) if (row + u * ROWS < w.end)
#define AT w.at(row + u * ROWS)

// Sums are taken around the lane's first value, so that a large mean does not swamp the variance.
KERNEL moments(Norm norm, const Stored* z, float* partial, u32* tickets) {
    Walk w = walk(norm, norm.pixels, false);
    Eight centre = widen(z[w.start * w.columns + min(w.column, w.columns - 1)]), sum = {}, squares = {};
    for (int row = w.first; row < w.end; row += 4 * ROWS) {
        Stored read[4];
        SOME_ROWS(4) read[u] = z[AT];
        SOME_ROWS(4) {
            Eight x = widen(read[u]);
            EACH(i, 8) {
                float off = x.v[i] - centre.v[i];
                sum.v[i] += off;
                squares.v[i] = fmaf(off, off, squares.v[i]);
            }
        }
    }
    float first, second;
    if (sum_lane(sum, squares, partial, tickets, first, second) && w.channel >= 0) {
        float count = images_in(norm, w.lane) * norm.pixels, off = first / count;
        float variance = second / count - off * off;
        norm.moments[place(norm, w.lane, 0, w.channel)] =
            widen(((const T*)z)[w.start * norm.channels + w.channel]) + off;
        norm.moments[place(norm, w.lane, 1, w.channel)] = variance < 0.0f ? 0.0f : variance;
    }
}

// y = a·z + b. One block also writes the lanes' statistics into the gradient.
INLINE void forward_constants(const Norm& norm, const Walk& w, Eight& a, Eight& b) {
    float factor = 1.0f, term = w.channel >= 0 && norm.shift ? norm.shift[w.channel] : 0.0f;
    if (w.channel >= 0 && norm.scale) {
        factor = norm.scale[w.channel] * inverse_deviation(norm, w.lane, w.channel);
        term -= norm.moments[place(norm, w.lane, 0, w.channel)] * factor;
        if (blockIdx.y == 0 && blockIdx.z == 0) {
            float mean = 0.0f, variance = 0.0f;
            for (int lane = 0; lane < gridDim.z; lane++) {
                float images = images_in(norm, lane), count = images * norm.pixels;
                float unbias = count / fmaxf(count - 1.0f, 1.0f);
                mean += images * norm.moments[place(norm, lane, 0, w.channel)];
                variance += images * unbias * norm.moments[place(norm, lane, 1, w.channel)];
            }
            norm.mean[w.channel] = mean;
            norm.variance[w.channel] = variance;
        }
    }
    a = spread(factor);
    b = spread(term);
}

// Returns a bit for each value that passes. A NaN does.
INLINE u8 rectify(Eight& y) {
    u32 passed = 0;
    EACH(i, 8) {
        if (y.v[i] <= 0.0f) y.v[i] = 0.0f;
        else passed |= 1 << i;
    }
    return passed;
}

INLINE void keep_passed(Eight& g, u32 passed) { EACH(i, 8) if (!(passed >> i & 1)) g.v[i] = 0.0f; }

// `residual` and `passed` may be null, and `y` may be `z`.
KERNEL activate(Norm norm, const Stored* z, const Stored* residual, Stored* y, u8* passed, int relu) {
    Walk w = walk(norm, norm.pixels, true);
    Eight a, b;
    forward_constants(norm, w, a, b);
    for (int row = w.first; row < w.end; row += 4 * ROWS) {
        Stored read[4], added[4];
        SOME_ROWS(4) {
            read[u] = z[AT];
            if (residual) added[u] = residual[AT];
        }
        SOME_ROWS(4) {
            Eight x = widen(read[u]);
            EACH(i, 8) x.v[i] = fmaf(x.v[i], a.v[i], b.v[i]);
            if (residual) {
                Eight term = widen(added[u]);
                EACH(i, 8) x.v[i] += term.v[i];
            }
            if (relu) {
                u8 bits = rectify(x);
                if (passed) passed[AT] = bits;
            }
            y[AT] = narrow(x);
        }
    }
}

// With g the sum of `dy` and `other` where the ReLU passed, sums g and g·ẑ over `pixels` an image.
// With `keep`, g replaces `dy`.
KERNEL slope_sums(Norm norm, int pixels, Stored* dy, const Stored* other, const u8* passed, const Stored* z,
                  int keep, float* partial, u32* tickets) {
    Walk w = walk(norm, pixels, false);
    bool is_normed = w.channel >= 0 && norm.scale;
    Eight mean = spread(is_normed ? norm.moments[place(norm, w.lane, 0, w.channel)] : 0.0f);
    Eight sum = {}, products = {};
    for (int row = w.first; row < w.end; row += 2 * ROWS) {
        Stored slopes[2], others[2], read[2];
        u32 bits[2];
        SOME_ROWS(2) {
            slopes[u] = dy[AT];
            if (other) others[u] = other[AT];
            read[u] = z[AT];
            bits[u] = passed ? passed[AT] : 0xff;
        }
        SOME_ROWS(2) {
            Eight g = widen(slopes[u]), x = widen(read[u]);
            if (other) {
                Eight term = widen(others[u]);
                EACH(i, 8) g.v[i] += term.v[i];
                g = widen(narrow(g));
            }
            keep_passed(g, bits[u]);
            if (keep) dy[AT] = narrow(g);
            EACH(i, 8) {
                sum.v[i] += g.v[i];
                products.v[i] = fmaf(g.v[i], x.v[i] - mean.v[i], products.v[i]);
            }
        }
    }
    float first, second;
    if (sum_lane(sum, products, partial, tickets, first, second) && w.channel >= 0) {
        norm.sums[place(norm, w.lane, 0, w.channel)] = first;
        norm.sums[place(norm, w.lane, 1, w.channel)] =
            is_normed ? second * inverse_deviation(norm, w.lane, w.channel) : 0.0f;
    }
}

// dz = a·g + b·z + c. One block also writes the slopes of the scale and shift into the gradient.
INLINE void backward_constants(const Norm& norm, const Walk& w, Eight& a, Eight& b, Eight& c) {
    float of_g = 1.0f, of_z = 0.0f, term = 0.0f;
    if (w.channel >= 0 && norm.scale) {
        float inverse = inverse_deviation(norm, w.lane, w.channel);
        of_g = norm.scale[w.channel] * inverse;
        float share = of_g / (images_in(norm, w.lane) * norm.pixels);
        of_z = -share * inverse * norm.sums[place(norm, w.lane, 1, w.channel)];
        term = -share * norm.sums[place(norm, w.lane, 0, w.channel)] -
               of_z * norm.moments[place(norm, w.lane, 0, w.channel)];
    }
    if (w.channel >= 0 && norm.shift && blockIdx.y == 0 && blockIdx.z == 0) {
        float shift = 0.0f, scale = 0.0f;
        for (int lane = 0; lane < gridDim.z; lane++) {
            shift += norm.sums[place(norm, lane, 0, w.channel)];
            scale += norm.sums[place(norm, lane, 1, w.channel)];
        }
        norm.shift_slope[w.channel] = narrow(shift);
        if (norm.scale) norm.scale_slope[w.channel] = narrow(scale);
    }
    a = spread(of_g);
    b = spread(of_z);
    c = spread(term);
}

// Replaces z with its slope.
KERNEL slopes(Norm norm, const Stored* dy, const u8* passed, Stored* z) {
    Walk w = walk(norm, norm.pixels, true);
    Eight a, b, c;
    backward_constants(norm, w, a, b, c);
    for (int row = w.first; row < w.end; row += 2 * ROWS) {
        Stored slopes[2], read[2];
        u32 bits[2];
        SOME_ROWS(2) {
            slopes[u] = dy[AT];
            read[u] = z[AT];
            bits[u] = passed ? passed[AT] : 0xff;
        }
        SOME_ROWS(2) {
            Eight g = widen(slopes[u]), x = widen(read[u]);
            keep_passed(g, bits[u]);
            EACH(i, 8) x.v[i] = fmaf(g.v[i], a.v[i], fmaf(x.v[i], b.v[i], c.v[i]));
            z[AT] = narrow(x);
        }
    }
}
