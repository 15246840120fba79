/* A Cortex-M4 on Arm's MPS2 board. */
#include "../board.h"

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* Turns the floating-point unit on. */
    __asm__ volatile("dsb\n\tisb");
    start();
}

static void fault(void) {
    board_stop("the processor faulted");
}

__attribute__((section(".reset"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_end, {reset, fault, fault}};

/* The board's counter ticks every 40 ns, and under `-icount shift=0` an instruction takes 1 ns. */
uint32_t board_instructions(void) {
    return *(volatile uint32_t *)0x40028018 * 40;
}

__asm__(".pushsection .text\n"
        ".global board_semihost\n"
        ".thumb_func\n"
        "board_semihost: bkpt 0xab; bx lr\n"
        ".popsection");
