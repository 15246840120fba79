/* What the runner needs from the system under it. Each platform file supplies these. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Sends all of the text to the launcher. */
static void platform_write(const char *text, size_t bytes);
/* Waits for bytes from the launcher, and returns how many came: 0 once it has gone. */
static size_t platform_read(void *data, size_t bytes);
/* The time, or a count of the work done so far. It never wraps. */
static uint64_t platform_counter(void);
/* Where the system can, ends the program if it is not called again in time. 0 turns that off. */
static void platform_watchdog(uint32_t seconds);

/* Answers requests until there are no more. */
static void serve(void);
