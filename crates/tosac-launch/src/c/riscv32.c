/* Start-up code for RISC-V in machine mode. With QEMU's `-icount shift=0`, its cycle counter counts instructions. */

/* Every processor has the instructions for control registers, but RV32IMC does not name them. */
#define WITH_CONTROL_REGISTERS(text) ".option push\n.option arch, +zicsr\n" text "\n.option pop\n"
#define READ(name, value) __asm__ volatile(WITH_CONTROL_REGISTERS("csrr %0, " name) : "=r"(value)::"memory")

/* A debugger knows the call by these three uncompressed instructions, which must lie in one page. */
static uintptr_t semihost(uintptr_t operation, const uintptr_t *arguments) {
    register uintptr_t a0 __asm__("a0") = operation;
    register const uintptr_t *a1 __asm__("a1") = arguments;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli zero, zero, 0x1f\nebreak\nsrai zero, zero, 7\n.option pop"
                     : "+r"(a0)
                     : "r"(a1)
                     : "memory");
    return a0;
}

static inline __attribute__((always_inline)) uint32_t *platform_stack_pointer(void) {
    uint32_t *pointer;
    __asm__ volatile("mv %0, sp" : "=r"(pointer));
    return pointer;
}

static uint64_t platform_counter(void) {
    uint32_t high, low, again;
    do {
        READ("mcycleh", high);
        READ("mcycle", low);
        READ("mcycleh", again);
    } while (high != again);
    return (uint64_t)high << 32 | low;
}

__attribute__((aligned(4))) void tosac_on_fault(void) {
    uint32_t cause;
    READ("mcause", cause);
    fault(cause);
}

void tosac_main(void) {
    __asm__ volatile(WITH_CONTROL_REGISTERS("csrw mtvec, %0")::"r"(tosac_on_fault));
    prepare_memory();
    serve_over_semihosting();
}

__asm__(".pushsection .vectors, \"ax\"\n"
        ".global tosac_start\n"
        "tosac_start:\n"
        "    la sp, tosac_stack_end\n"
        "    tail tosac_main\n"
        ".popsection\n");
