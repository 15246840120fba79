/* Linux, Android and macOS. The counter is nanoseconds. */
#include <time.h>
#include <unistd.h>

static void platform_write(const char *text, size_t bytes) {
    while (bytes > 0) {
        ssize_t written = write(STDOUT_FILENO, text, bytes);
        if (written <= 0) _exit(1);
        text += written;
        bytes -= (size_t)written;
    }
}

static size_t platform_read(void *data, size_t bytes) {
    ssize_t got = read(STDIN_FILENO, data, bytes);
    return got > 0 ? (size_t)got : 0;
}

static uint64_t platform_counter(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static void platform_watchdog(uint32_t seconds) {
    alarm(seconds);
}

int main(int count, char **arguments) {
    /* A copy on another machine removes itself first, so that no way of ending leaves it there. */
    if (count > 1 && strcmp(arguments[1], "--remove-self") == 0) unlink(arguments[0]);
    serve();
    return 0;
}
