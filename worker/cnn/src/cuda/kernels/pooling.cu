// Max pooling over 3x3 windows at stride 2, fused with the norm and ReLU before it, and the mean
// over all pixels.

// In training, `picks` gets four bits a value for its place in the window, and `picked` its z.
KERNEL pool(Norm norm, int side, int pooled, int padding, const Stored* __restrict__ z, Stored* y,
            Stored* picked, u32* picks, u8* passed, int relu) {
    Walk w = walk(norm, pooled * pooled, true);
    Eight a, b;
    forward_constants(norm, w, a, b);
    for (int row = w.first; row < w.end; row += ROWS) {
        int image = row / (pooled * pooled), pixel = row % (pooled * pooled);
        int top = pixel / pooled * 2 - padding, left = pixel % pooled * 2 - padding;
        Stored read[9];
        EACH(tap, 9) {
            int down = min(max(top + tap / 3, 0), side - 1), across = min(max(left + tap % 3, 0), side - 1);
            read[tap] = z[w.at((image * side + down) * side + across)];
        }
        Eight best, source = {};
        u32 taps[8] = {};
        EACH(i, 8) best.v[i] = MINUS_INFINITY;
        EACH(tap, 9) {
            if ((u32)(top + tap / 3) >= side || (u32)(left + tap % 3) >= side) continue;
            Eight x = widen(read[tap]);
            EACH(i, 8) {
                float value = fmaf(x.v[i], a.v[i], b.v[i]);
                if (!(value <= best.v[i])) best.v[i] = value, source.v[i] = x.v[i], taps[i] = tap << 4 * i;
            }
        }
        u8 bits = relu ? rectify(best) : 0xff;
        y[w.at(row)] = narrow(best);
        if (picks) {
            u32 all = 0;
            EACH(i, 8) all |= taps[i];
            picks[w.at(row)] = all;
            picked[w.at(row)] = narrow(source);
            passed[w.at(row)] = bits;
        }
    }
}

// Gathers each pixel's slope from the windows that picked it. `dz` may be `z`.
KERNEL unpool(Norm norm, int side, int pooled, int padding, const Stored* __restrict__ g,
              const u32* __restrict__ picks, const Stored* z, Stored* dz) {
    Walk w = walk(norm, norm.pixels, true);
    Eight a, b, c;
    backward_constants(norm, w, a, b, c);
    for (int row = w.first; row < w.end; row += ROWS) {
        int image = row / (side * side), pixel = row % (side * side);
        int down = pixel / side + padding, across = pixel % side + padding;
        Stored slopes[4], read = z[w.at(row)];
        u32 misses[4];
        EACH(window, 4) {
            int i = down / 2 - window / 2, j = across / 2 - window % 2;
            int tap_down = down - 2 * i, tap_across = across - 2 * j;
            misses[window] = ~0u;
            if ((u32)i < pooled && (u32)j < pooled && tap_down < 3 && tap_across < 3) {
                int at = w.at((image * pooled + i) * pooled + j);
                slopes[window] = g[at];
                misses[window] = picks[at] ^ (3 * tap_down + tap_across) * 0x11111111u;
            }
        }
        Eight sum = {}, x = widen(read);
        EACH(window, 4) if (misses[window] != ~0u) {
            Eight slope = widen(slopes[window]);
            EACH(i, 8) if (!(misses[window] & 15u << 4 * i)) sum.v[i] += slope.v[i];
        }
        EACH(i, 8) x.v[i] = fmaf(sum.v[i], a.v[i], fmaf(x.v[i], b.v[i], c.v[i]));
        dz[w.at(row)] = narrow(x);
    }
}

KERNEL average(u32 count, int pixels, int channels, const T* __restrict__ x, float* y) {
    u32 at = thread_number();
    if (at >= count) return;
    x += (u64)(at / channels) * pixels * channels + at % channels;
    float sum = 0.0f;
#pragma unroll 16
    for (int pixel = 0; pixel < pixels; pixel++) sum += widen(x[pixel * channels]);
    y[at] = sum / pixels;
}

KERNEL average_slopes(u32 count, int pixels, int columns, const Eight* dy, Stored* dx) {
    u32 at = thread_number();
    if (at >= count) return;
    Eight slope = dy[at / (pixels * columns) * columns + at % columns];
    EACH(i, 8) slope.v[i] *= 1.0f / pixels;
    dx[at] = narrow(slope);
}
