/* What the firmware needs from a board. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In emulator.c. On a real board these are its serial port and its microphone, at 16 kHz. */
void board_print(const char *text);
bool board_listen(int16_t *samples, size_t count); /* False once the sound has ended. */
_Noreturn void board_stop(const char *error);      /* NULL if all went well. */

/* In each processor's folder. */
uint32_t board_instructions(void); /* It wraps around. */
uintptr_t board_semihost(uintptr_t operation, const uintptr_t *arguments);

/* In start.c. The processor jumps here once it has a stack. */
_Noreturn void start(void);

/* The linker script gives these their addresses. */
extern char flash_start[], flash_end[], ram_start[], ram_end[], stack_end[];
extern char data_in_flash[], data_start[], data_end[];
