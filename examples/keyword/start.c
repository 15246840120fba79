/* All the C library that integer models need. A vendor's SDK takes the place of this file. */
#include "board.h"

int main(void);

void *memmove(void *to, const void *from, size_t bytes) {
    char *target = to;
    const char *source = from;
    if ((uintptr_t)to < (uintptr_t)from) {
        while (bytes--) *target++ = *source++;
    } else {
        while (bytes--) target[bytes] = source[bytes];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t bytes) __attribute__((alias("memmove")));

void *memset(void *to, int value, size_t bytes) {
    while (bytes--) ((char *)to)[bytes] = (char)value;
    return to;
}

void start(void) {
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(data_end, 0, (size_t)(ram_end - data_end));
    board_stop(main() == 0 ? NULL : "main failed");
}
