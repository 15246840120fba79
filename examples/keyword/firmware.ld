/* The processor's toolchain.cmake defines flash_start and ram_start. */
ENTRY(reset)

SECTIONS {
    .text flash_start : { KEEP(*(.reset)) *(.text* .rodata* .srodata*) }
    data_in_flash = ALIGN(16);
    .stack ram_start (NOLOAD) : { . += 2048; stack_end = .; }
    .data : AT(data_in_flash) { data_start = .; *(.data* .sdata*) data_end = .; }
    .bss (NOLOAD) : AT(ADDR(.bss)) { *(.bss* .sbss* COMMON) ram_end = .; }
    flash_end = data_in_flash + SIZEOF(.data);
    /DISCARD/ : { *(.ARM.exidx* .eh_frame) }
}
