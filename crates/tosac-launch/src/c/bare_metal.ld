/* For a runner with no system under it. The launcher defines TOSAC_FLASH, TOSAC_CODE and TOSAC_RAM for an
 * emulator. For a board, give its addresses with --cflags '-Wl,--defsym=TOSAC_FLASH=0x08000000'. */
ENTRY(tosac_start)

SECTIONS {
    .vectors (DEFINED(TOSAC_FLASH) ? TOSAC_FLASH : 0) : { KEEP(*(.vectors)) }
    .text (DEFINED(TOSAC_CODE) ? TOSAC_CODE : ALIGN(128)) : { *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) *(.got .got.plt) }
    tosac_data_image = ALIGN(16);

    /* The stack comes first, so that it overflows into nothing. */
    .stack (DEFINED(TOSAC_RAM) ? TOSAC_RAM : 0x20000000) (NOLOAD) : { KEEP(*(.stack)) }
    tosac_stack_end = .;
    .data ALIGN(16) : AT(DEFINED(TOSAC_LOADED_IN_PLACE) ? ADDR(.data) : tosac_data_image) {
        tosac_data = .;
        *(.data .data.* .sdata .sdata.*)
        tosac_data_end = .;
    }
    .bss (NOLOAD) : AT(ADDR(.bss)) {
        tosac_bss = .;
        *(.bss .bss.* .sbss .sbss.* COMMON)
        tosac_bss_end = .;
    }
    .tbss : { *(.tbss) }

    /DISCARD/ : { *(.ARM.exidx*) *(.eh_frame*) *(.note*) }
}
