/* Start-up code for Cortex-M. The counter is SysTick on the processor's clock. */

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define FAULT_STATUS REGISTER(0xE000ED28)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define SYSTICK_MASK 0xFFFFFFu

static uintptr_t semihost(uintptr_t operation, const uintptr_t *arguments) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const uintptr_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static inline __attribute__((always_inline)) uint32_t *platform_stack_pointer(void) {
    uint32_t *pointer;
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
    return pointer;
}

static volatile uint32_t periods;

static void on_systick(void) {
    periods++;
}

static void on_fault(void) {
    fault(FAULT_STATUS);
}

/* SysTick counts down, and interrupts as it reaches 0. Reading again settles which period that is in. */
static uint64_t platform_counter(void) {
    uint32_t before, value;
    do {
        before = periods;
        value = SYSTICK_VALUE;
    } while (value == 0 || before != periods);
    return ((uint64_t)before << 24) + (SYSTICK_MASK - value);
}

/* Apart from `tosac_start`, so that no floating-point or vector instruction runs before it may. */
__attribute__((noinline)) static void start_program(void) {
    prepare_memory();
    SYSTICK_RELOAD = SYSTICK_MASK;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7; /* On, with its interrupt, on the processor's clock. */
    serve_over_semihosting();
}

void tosac_start(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    start_program();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {
    tosac_stack + TOSAC_STACK_BYTES / 4,
    {tosac_start, on_fault, on_fault, on_fault, on_fault, on_fault, [14] = on_systick},
};
