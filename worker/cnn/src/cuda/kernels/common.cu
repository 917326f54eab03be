// Values of the network's precision `T`, moved eight at a time. The sources include no header, so
// that NVRTC alone compiles them. No product is fused with a sum unless `fmaf` says so.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void
#define INLINE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)
#define MINUS_INFINITY __uint_as_float(0xff800000)

struct Eight {
    float v[8];
};

#if BF16
typedef unsigned short T;
struct __align__(16) Stored {
    u32 pairs[4];
};

INLINE u32 pair(float low, float high) {
    u32 both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}
INLINE T narrow(float value) { return (T)pair(value, 0.0f); }
INLINE float widen(T value) { return __uint_as_float((u32)value << 16); }
INLINE Stored narrow(Eight values) {
    Stored stored;
    EACH(i, 4) stored.pairs[i] = pair(values.v[2 * i], values.v[2 * i + 1]);
    return stored;
}
INLINE Eight widen(Stored stored) {
    Eight values;
    EACH(i, 4) {
        values.v[2 * i] = __uint_as_float(stored.pairs[i] << 16);
        values.v[2 * i + 1] = __uint_as_float(stored.pairs[i] & 0xffff0000);
    }
    return values;
}
#else
typedef float T;
struct __align__(16) Stored {
    Eight values;
};

INLINE T narrow(float value) { return value; }
INLINE float widen(T value) { return value; }
INLINE Stored narrow(Eight values) { return {values}; }
INLINE Eight widen(Stored stored) { return stored.values; }
#endif

INLINE u32 thread_number() { return blockIdx.x * THREADS + threadIdx.x; }

// The start of a gradient's wire form. `is_broken` lies in its padding, and is zero on the wire.
struct Header {
    double loss_sum;
    u32 correct, samples, is_broken, zeros[11];
};
