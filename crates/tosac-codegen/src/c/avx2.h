/* Reading all of <immintrin.h> takes gcc longer than compiling a small model. */
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ <= 14
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#else
#include <immintrin.h>
#endif

/* As intrinsics, the sums of a tile are reassociated and spilled. clang takes a choice of memory as an order. */
#if defined(__clang__)
#define TOSAC_OPERAND "x"
#else
#define TOSAC_OPERAND "xm"
#endif
#define TOSAC_DOT(sum, a, b, product) \
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(a), TOSAC_OPERAND(b))

/* The weights must stay in memory, since the tile has no register for them. */
#define TOSAC_CROSSED_DOT(sum, a, b, p, q, left, right)                                       \
  __asm__("vpaddw %6, %3, %1\n\tvpaddw %5, %4, %2\n\tvpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" \
          : "+x"(sum), "=&x"(left), "=&x"(right)                                              \
          : "x"(a), "x"(b), "m"(*(p)), "m"(*(q)))
