/* What clang calls on Hexagon for want of an instruction, and the vendor's SDK would supply.
 * It follows mathematics.c, and every result is correctly rounded. */
#include <string.h>

void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}

/* Long division, one bit of the quotient a step. */
static uint64_t divide(uint64_t *remainder, uint64_t divisor) {
    uint64_t quotient = 0;
    if (divisor == 0 || divisor > *remainder) return 0;
    for (int shift = __builtin_clzll(divisor) - __builtin_clzll(*remainder); shift >= 0; shift--) {
        quotient <<= 1;
        if (*remainder >= divisor << shift) {
            *remainder -= divisor << shift;
            quotient |= 1;
        }
    }
    return quotient;
}

static uint64_t magnitude(int64_t value) {
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

uint64_t __hexagon_udivdi3(uint64_t x, uint64_t y) {
    return divide(&x, y);
}

uint64_t __hexagon_umoddi3(uint64_t x, uint64_t y) {
    divide(&x, y);
    return x;
}

int64_t __hexagon_divdi3(int64_t x, int64_t y) {
    uint64_t quotient = __hexagon_udivdi3(magnitude(x), magnitude(y));
    return (int64_t)((x < 0) != (y < 0) ? -quotient : quotient);
}

int64_t __hexagon_moddi3(int64_t x, int64_t y) {
    uint64_t remainder = __hexagon_umoddi3(magnitude(x), magnitude(y));
    return (int64_t)(x < 0 ? -remainder : remainder);
}

uint32_t __hexagon_udivsi3(uint32_t x, uint32_t y) {
    return (uint32_t)__hexagon_udivdi3(x, y);
}

uint32_t __hexagon_umodsi3(uint32_t x, uint32_t y) {
    return (uint32_t)__hexagon_umoddi3(x, y);
}

int32_t __hexagon_divsi3(int32_t x, int32_t y) {
    return (int32_t)__hexagon_divdi3(x, y);
}

int32_t __hexagon_modsi3(int32_t x, int32_t y) {
    return (int32_t)__hexagon_moddi3(x, y);
}

float __hexagon_divsf3(float x, float y) {
    if (!is_ordinary(y)) return x * (isnan(y) ? y : __builtin_copysignf(y == 0 ? INFINITY : 0, y));
    if (!is_ordinary(x)) return x * __builtin_copysignf(1, y);
    struct parts dividend = split(x), divisor = split(y);
    uint64_t remainder = dividend.significand, quotient = divide(&remainder, divisor.significand >> 29);
    float result = join(quotient, remainder != 0, dividend.exponent - divisor.exponent - 29);
    return (x < 0) != (y < 0) ? -result : result;
}

float __hexagon_sqrtf(float x) {
    return sqrtf(x);
}
