#include <stddef.h>
#include <stdint.h>

/* Results are the same on every target only if floats are computed as written. */
#if defined(__FAST_MATH__)
#error "tosac kernels must not be built with -ffast-math or -Ofast"
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__) && !defined(__STRICT_ANSI__) && !defined(TOSAC_OWN_FLAGS)
#pragma GCC optimize("fp-contract=off")
#endif

#if defined(__GNUC__)
#define TOSAC_INLINE static inline __attribute__((always_inline, unused))
#define TOSAC_ALIASES __attribute__((may_alias))
#define TOSAC_LIBC(name) __builtin_##name
#else
#include <math.h>
#include <string.h>
#define TOSAC_INLINE static inline
#define TOSAC_ALIASES
#define TOSAC_LIBC(name) name
#endif

#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 12)
#define TOSAC_SHUFFLE(mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TOSAC_SHUFFLE(mask, a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

/* Keeps the next loop from being unrolled, in code that is meant to be small. */
#if defined(__clang__)
#define TOSAC_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define TOSAC_ROLLED _Pragma("GCC unroll 1")
#else
#define TOSAC_ROLLED
#endif

/* For Hexagon, clang turns a comparison and a choice into an instruction that drops NaNs. */
#if defined(__hexagon__)
#define TOSAC_OPAQUE(value) __asm__("" : "+r"(value))
#else
#define TOSAC_OPAQUE(value)
#endif

/* Index arithmetic. A dividend is never negative. */
#define quot(a, b) ((ptrdiff_t)((uint32_t)(a) / (b)))
#define rem(a, b) ((ptrdiff_t)((uint32_t)(a) % (b)))
/* As a macro, gcc would repeat the choice inside every address that uses it. */
TOSAC_INLINE ptrdiff_t clip(ptrdiff_t a, ptrdiff_t low, ptrdiff_t high) {
  a = a < low ? low : a;
  return a > high ? high : a;
}

typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
typedef float f32;
