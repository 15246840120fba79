/* Input and output through a debugger or an emulator, for processors with no system.
 * The processor's own file follows, and supplies `semihost`. */

enum { SEMIHOST_OPEN = 1, SEMIHOST_WRITE = 5, SEMIHOST_READ = 6, SEMIHOST_EXIT = 0x20 };
enum { MODE_READ = 1, MODE_WRITE = 5, APPLICATION_EXIT = 0x20026 };

static uintptr_t semihost(uintptr_t operation, const uintptr_t *arguments);
static void report(const char *kind, uint64_t value);

static uintptr_t console_in, console_out;

static void platform_write(const char *text, size_t bytes) {
    while (bytes > 0) {
        size_t left = semihost(SEMIHOST_WRITE, (uintptr_t[]){console_out, (uintptr_t)text, bytes});
        if (left >= bytes) return;
        text += bytes - left;
        bytes = left;
    }
}

static size_t platform_read(void *data, size_t bytes) {
    size_t left = semihost(SEMIHOST_READ, (uintptr_t[]){console_in, (uintptr_t)data, bytes});
    return left < bytes ? bytes - left : 0;
}

static void platform_watchdog(uint32_t seconds) {
    (void)seconds;
}

static void finish(uintptr_t status) {
    for (;;) semihost(SEMIHOST_EXIT, (uintptr_t[]){APPLICATION_EXIT, status});
}

/* `cause` is the processor's own record of the fault. */
static void fault(uint64_t cause) {
    report("fault", cause);
    finish(1);
}

static void serve_over_semihosting(void) {
    console_in = semihost(SEMIHOST_OPEN, (uintptr_t[]){(uintptr_t)":tt", MODE_READ, 3});
    console_out = semihost(SEMIHOST_OPEN, (uintptr_t[]){(uintptr_t)":tt", MODE_WRITE, 3});
    serve();
    finish(0);
}
