/* Start-up code for QEMU's `virt` board. With `-icount shift=0` its cycle counter counts instructions,
 * which QEMU's emulation of a Linux process cannot do. */

static uintptr_t semihost(uintptr_t operation, const uintptr_t *arguments) {
    register uintptr_t x0 __asm__("x0") = operation;
    register const uintptr_t *x1 __asm__("x1") = arguments;
    __asm__ volatile("hlt 0xf000" : "+r"(x0) : "r"(x1) : "memory");
    return x0;
}

static uint64_t platform_counter(void) {
    uint64_t count;
    __asm__ volatile("mrs %0, pmccntr_el0" : "=r"(count)::"memory");
    return count;
}

/* Maps the first 4 GiB to themselves as ordinary memory, without which unaligned accesses fault. */
#define BLOCK(gigabyte) ((uint64_t)(gigabyte) << 30 | 0x701)
__attribute__((aligned(4096))) const uint64_t tosac_page_table[4] = {0, BLOCK(1), BLOCK(2), BLOCK(3)};

__attribute__((section(".stack"), aligned(16))) char tosac_stack[1 << 20];

/* The mathematical library is Linux's, and expects these of its C library. */
__thread int errno;
uintptr_t __stack_chk_guard;
void __stack_chk_fail(void) {
    fault(0);
}

void tosac_on_fault(uint64_t syndrome) {
    fault(syndrome);
}

void tosac_main(void) {
    static __attribute__((aligned(64))) char thread_storage[256];
    __asm__ volatile("msr tpidr_el0, %0" ::"r"(thread_storage));
    serve_over_semihosting();
}

__asm__(".pushsection .vectors, \"ax\"\n"
        "exceptions:\n"
        ".rept 16\n"
        "    mrs x0, esr_el1\n"
        "    b tosac_on_fault\n"
        "    .balign 128\n"
        ".endr\n"
        ".global tosac_start\n"
        "tosac_start:\n"
        "    adr x0, exceptions\n"
        "    msr vbar_el1, x0\n"
        "    mov x0, #0x300000\n" /* Allow floating-point and vector instructions. */
        "    msr cpacr_el1, x0\n"
        "    mov x0, #1\n" /* Start the cycle counter. */
        "    msr pmcr_el0, x0\n"
        "    mov x0, #0x80000000\n"
        "    msr pmcntenset_el0, x0\n"
        "    mov x0, #0xff\n" /* Turn the page table on. */
        "    msr mair_el1, x0\n"
        "    ldr x0, =0x803520\n"
        "    msr tcr_el1, x0\n"
        "    ldr x0, =tosac_page_table\n"
        "    msr ttbr0_el1, x0\n"
        "    isb\n"
        "    mrs x0, sctlr_el1\n"
        "    orr x0, x0, #1\n"
        "    msr sctlr_el1, x0\n"
        "    isb\n"
        "    ldr x0, =tosac_stack + (1 << 20)\n"
        "    mov sp, x0\n"
        "    b tosac_main\n"
        ".ltorg\n"
        ".popsection\n");
