/* The kernels are written in an order that fits the registers. These passes would change it, and spill. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-schedule-insns", "no-tree-reassoc", "no-tree-ter")
#pragma GCC optimize("no-tree-vectorize", "no-predictive-commoning", "fp-contract=off")
#endif
#define TOSAC_PIN(accumulator)
