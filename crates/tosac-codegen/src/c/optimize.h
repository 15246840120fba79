/* Unoptimized kernels are many times slower, so gcc optimizes this file whatever the rest of the build does. clang
   has no such pragma. Define TOSAC_OWN_FLAGS to leave it to your flags, which must then hold -ffp-contract=off. */
#if defined(__GNUC__) && !defined(TOSAC_OWN_FLAGS)
#if defined(__clang__)
#if !defined(__OPTIMIZE__)
#pragma message("this model is much slower without -O2, which its .cmake file adds")
#endif
/* No macro tells -Og from -O2, and it is usual for firmware. */
#elif !defined(__OPTIMIZE__) || (!defined(__OPTIMIZE_SIZE__) && !defined(__unix__) && !defined(_WIN32))
#pragma GCC optimize("O2", "omit-frame-pointer")
#endif
#endif
