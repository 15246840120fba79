/* The mathematical functions that models call, for a runner without a C library. Each is correctly rounded. */
#include <math.h>
#include <stdint.h>

/* A finite float that is not zero, as significand * 2^exponent with the significand's bit 52 set. */
struct parts {
    uint64_t significand;
    int exponent;
};

static struct parts split(float value) {
    union { double real; uint64_t bits; } wide = {value};
    uint64_t leading = UINT64_C(1) << 52;
    return (struct parts){(wide.bits & (leading - 1)) | leading, (int)(wide.bits >> 52 & 0x7ff) - 1075};
}

/* Rounds once: the significand fits a double, and its last bit stands for whatever was left over. */
static float join(uint64_t significand, int inexact, int exponent) {
    union { double real; uint64_t bits; } wide = {(double)(significand << 1 | (inexact != 0))};
    wide.bits += (uint64_t)(exponent - 1) << 52;
    return (float)wide.real;
}

static int is_ordinary(float value) {
    return value != 0 && __builtin_isfinite(value);
}

float sqrtf(float x) {
    if (x < 0) return NAN;
    if (!is_ordinary(x)) return x;
    struct parts parts = split(x);
    int odd = parts.exponent & 1;
    uint64_t square = parts.significand << odd, root = 0;
    for (uint64_t bit = 1 << 26; bit != 0; bit >>= 1) {
        if ((root | bit) * (root | bit) <= square) root |= bit;
    }
    return join(root, root * root != square, (parts.exponent - odd) / 2);
}

/* From 2^23 on, every float is whole. */
#define WHOLE 8388608.0f

float truncf(float x) {
    return __builtin_fabsf(x) < WHOLE ? __builtin_copysignf((float)(int32_t)x, x) : x;
}

float floorf(float x) {
    return truncf(x) > x ? truncf(x) - 1 : truncf(x);
}

float ceilf(float x) {
    return -floorf(-x);
}

float rintf(float x) {
    return __builtin_fabsf(x) < WHOLE ? __builtin_copysignf(__builtin_fabsf(x) + WHOLE - WHOLE, x) : x;
}

float nearbyintf(float x) {
    return rintf(x);
}

float roundf(float x) {
    return __builtin_fabsf(x - truncf(x)) >= 0.5f ? truncf(x) + __builtin_copysignf(1, x) : truncf(x);
}

/* Hexagon has an instruction for it. */
#if !defined(__hexagon__)
/* The product is exact in a double. An inexact sum is made odd, so that rounding it again does no harm. */
float fmaf(float x, float y, float addend) {
    double product = (double)x * y;
    union { double real; uint64_t bits; } sum = {product + addend};
    int leads = __builtin_fabs(product) >= __builtin_fabs(addend);
    double lost = leads ? addend - (sum.real - product) : product - (sum.real - addend);
    if (__builtin_isfinite(sum.real) && lost != 0 && sum.bits % 2 == 0) {
        sum.bits = (lost > 0) == (sum.real > 0) ? sum.bits + 1 : sum.bits - 1;
    }
    return (float)sum.real;
}
#endif
