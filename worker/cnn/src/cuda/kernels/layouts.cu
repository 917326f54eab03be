// From pixels and parameters to the layouts that cuDNN is fastest with, and back.

// Three channels would leave the tensor cores idle. So the first convolution reads a folded image:
// its pixel (i, j) holds `stride` by `stride` pixels from (i·stride, j·stride), in `depth` channels.
// Its kernel is then `taps` a side, at stride 1.
struct Fold {
    u64 stride, depth, kernel, padding, taps;
};

struct Normal {
    float mean[3], deviation[3];
};

KERNEL input(u32 count, Fold fold, int side, int height, int width, Normal normal,
             const u8* __restrict__ pixels, Stored* x) {
    __shared__ float values[3][256];
    EACH(colour, 3) {
        values[colour][threadIdx.x] = (threadIdx.x / 255.0f - normal.mean[colour]) / normal.deviation[colour];
    }
    __syncthreads();
    u32 columns = fold.depth / 8, run = 3 * fold.stride, stride = fold.stride, padding = fold.padding;
    for (u32 at = thread_number(); at < count; at += gridDim.x * THREADS) {
        u32 pixel = at / columns, line = pixel / width, channel = at % columns * 8;
        int top = line % height * stride - padding, left = 3 * (pixel % width * stride - padding);
        const u8* image = pixels + (u64)(line / height) * side * side * 3;
        u32 down = channel / run, byte = channel % run, colour = byte % 3;
        Eight eight;
        EACH(i, 8) {
            bool is_inside = down < stride && top + down < side && left + byte < 3 * side;
            eight.v[i] = is_inside ? values[colour][image[(top + down) * side * 3 + (left + byte)]] : 0.0f;
            colour = colour == 2 ? 0 : colour + 1;
            if (++byte == run) byte = 0, down++;
        }
        x[at] = narrow(eight);
    }
}

// Which of a filter's parameters cuDNN has at `tap`, or -1 for none.
INLINE int parameter_row(const Fold& fold, int tap, int taps) {
    if (tap >= taps) return -1;
    if (fold.stride == 0) return tap;
    int depth = fold.depth, run = 3 * fold.stride, wide = fold.taps, channel = tap % depth;
    int down = tap / depth / wide * fold.stride + channel / run;
    int across = tap / depth % wide * fold.stride + channel % run / 3;
    bool is_inside = channel / run < fold.stride && down < fold.kernel && across < fold.kernel;
    return is_inside ? (down * fold.kernel + across) * 3 + channel % 3 : -1;
}

#define TILE_CELLS                                                      \
    _Pragma("unroll") for (int i = threadIdx.x / 32, j = threadIdx.x % 32, \
                           turn = 0; turn < 32 * 32 / THREADS; turn++, i += THREADS / 32)

// From [taps, filters] to [filters, taps].
KERNEL lay_out(Fold fold, int taps, int filters, const float* parameters, T* weights) {
    __shared__ float tile[32][33];
    int tap = blockIdx.x * 32, filter = blockIdx.y * 32;
    TILE_CELLS {
        int row = parameter_row(fold, tap + i, taps);
        tile[i][j] = row >= 0 && filter + j < filters ? parameters[(u64)row * filters + filter + j] : 0.0f;
    }
    __syncthreads();
    TILE_CELLS {
        if (filter + i < filters && tap + j < taps) weights[(u64)(filter + i) * taps + tap + j] = narrow(tile[j][i]);
    }
}

KERNEL lay_back(Fold fold, int taps, int filters, const T* slopes, T* gradient) {
    __shared__ T tile[32][33];
    int tap = blockIdx.x * 32, filter = blockIdx.y * 32;
    TILE_CELLS {
        if (filter + i < filters && tap + j < taps) tile[j][i] = slopes[(u64)(filter + i) * taps + tap + j];
    }
    __syncthreads();
    TILE_CELLS {
        int row = parameter_row(fold, tap + i, taps);
        if (row >= 0 && filter + j < filters) gradient[(u64)row * filters + filter + j] = tile[i][j];
    }
}
