#if defined(__GNUC__)
#define TOSAC_KERNEL static __attribute__((noinline))
#define TOSAC_ALIGNED(bytes) __attribute__((aligned(bytes)))
#else
#define TOSAC_KERNEL static
#define TOSAC_ALIGNED(bytes)
#endif
