/* Hexagon with Linux's system calls and no C library. */

enum { CALL_READ = 63, CALL_WRITE = 64, CALL_EXIT = 93 };

static long system_call(long number, long first, long second, long third) {
    register long r6 __asm__("r6") = number;
    register long r0 __asm__("r0") = first;
    register long r1 __asm__("r1") = second;
    register long r2 __asm__("r2") = third;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r6), "r"(r1), "r"(r2) : "memory");
    return r0;
}

static void platform_write(const char *text, size_t bytes) {
    while (bytes > 0) {
        long written = system_call(CALL_WRITE, 1, (long)text, (long)bytes);
        if (written <= 0) system_call(CALL_EXIT, 1, 0, 0);
        text += written;
        bytes -= (size_t)written;
    }
}

static size_t platform_read(void *data, size_t bytes) {
    long got = system_call(CALL_READ, 0, (long)data, (long)bytes);
    return got > 0 ? (size_t)got : 0;
}

#ifdef TOSAC_QEMU
/* QEMU counts packets in c20, which the assembler has no name for: the word is `r0 = c20`.
 * It has 32 bits, so one stretch between two readings must stay under 4 billion packets. */
static uint64_t platform_counter(void) {
    static uint64_t total;
    register uint32_t packets __asm__("r0");
    __asm__ volatile(".word 0x6a14c000" : "=r"(packets)::"memory");
    total += packets - (uint32_t)total;
    return total;
}
#else
static uint64_t platform_counter(void) {
    uint64_t cycles;
    __asm__ volatile("%0 = c15:14" : "=r"(cycles)::"memory");
    return cycles;
}
#endif

static void platform_watchdog(uint32_t seconds) {
    (void)seconds;
}

void _start(void) {
    serve();
    for (;;) system_call(CALL_EXIT, 0, 0, 0);
}
