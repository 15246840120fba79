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
