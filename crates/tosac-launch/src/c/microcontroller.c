/* The stack and the variables of a program that runs from flash. The processor's own file follows. */

#ifndef TOSAC_STACK_BYTES
#define TOSAC_STACK_BYTES 8192
#endif
#define TOSAC_MEASURES_STACK

/* The linker script places these. */
extern uint32_t tosac_data_image[], tosac_data[], tosac_data_end[], tosac_bss[], tosac_bss_end[];
__attribute__((section(".stack"), aligned(16))) uint32_t tosac_stack[TOSAC_STACK_BYTES / 4];

static void prepare_memory(void) {
    memcpy(tosac_data, tosac_data_image, (uintptr_t)tosac_data_end - (uintptr_t)tosac_data);
    memset(tosac_bss, 0, (uintptr_t)tosac_bss_end - (uintptr_t)tosac_bss);
}
