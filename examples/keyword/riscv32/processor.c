/* An RV32IMC processor in machine mode. */
#include "../board.h"

__attribute__((aligned(4))) void fault(void) {
    board_stop("the processor faulted");
}

__asm__(".pushsection .reset, \"ax\"\n"
        ".option push; .option arch, +zicsr; .option norvc\n"
        ".global reset, board_instructions, board_semihost\n"
        "reset: la sp, stack_end; la t0, fault; csrw mtvec, t0; tail start\n"
        "board_instructions: csrr a0, minstret; ret\n"
        "board_semihost: slli zero, zero, 31; ebreak; srai zero, zero, 7; ret\n"
        ".option pop\n"
        ".popsection");
