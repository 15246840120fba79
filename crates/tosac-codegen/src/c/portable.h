/* gcc 12's vectoriser gives wrong sums for several accumulators in nested loops. */
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ == 12
#pragma GCC optimize("no-tree-vectorize")
#endif

#define TOSAC_PIN(accumulator)
