// The layers that only AlexNet has.

// This thread's eight channels, between the eight on either side or zeros.
INLINE void neighbours(const Stored* x, u32 at, int columns, float* values) {
    EACH(part, 3) {
        Eight some = {};
        if (at % columns + part - 1 < columns) some = widen(x[at + part - 1]);
        EACH(i, 8) values[8 * part + i] = some.v[i];
    }
}

INLINE float response_base(const float* x, int channel) {
    float squares = 0.0f;
    EACH(i, 2 * REACH + 1) squares = fmaf(x[channel - REACH + i], x[channel - REACH + i], squares);
    return fmaf(squares, ALPHA, K);
}

KERNEL response(u32 count, int columns, const Stored* input, Stored* output) {
    u32 at = thread_number();
    if (at >= count) return;
    float x[24];
    neighbours(input, at, columns, x);
    Eight y;
    EACH(i, 8) y.v[i] = x[8 + i] * __powf(response_base(x, 8 + i), -BETA);
    output[at] = narrow(y);
}

KERNEL response_slopes(u32 count, int columns, const Stored* input, const Stored* slopes, Stored* output) {
    u32 at = thread_number();
    if (at >= count) return;
    float x[24], dy[24], scaled[24], pulls[24];
    neighbours(input, at, columns, x);
    neighbours(slopes, at, columns, dy);
    EACH(i, 8 + 2 * REACH) {
        int channel = 8 - REACH + i;
        float base = response_base(x, channel);
        scaled[channel] = dy[channel] * __powf(base, -BETA);
        pulls[channel] = __fdividef(scaled[channel] * x[channel], base);
    }
    Eight dx;
    EACH(i, 8) {
        float pull = 0.0f;
        EACH(j, 2 * REACH + 1) pull += pulls[8 + i - REACH + j];
        dx.v[i] = scaled[8 + i] - 2.0f * ALPHA * BETA * x[8 + i] * pull;
    }
    output[at] = narrow(dx);
}

// It is its own gradient.
KERNEL dropout(u32 count, const u8* factors, const T* x, T* y) {
    u32 at = thread_number();
    if (at < count) y[at] = narrow(widen(x[at]) * factors[at]);
}
