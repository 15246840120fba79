/* The memory functions, for a runner without a C library. They move eight bytes at a time where they can,
 * so that counts are near those of a real library. Built with -ffreestanding, which keeps the compiler from
 * turning these loops into calls of themselves. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t __attribute__((may_alias)) word;

static void copy_forward(unsigned char *to, const unsigned char *from, size_t bytes) {
    size_t at = 0;
    if (((uintptr_t)to | (uintptr_t)from) % sizeof(word) == 0) {
        for (; at + sizeof(word) <= bytes; at += sizeof(word)) *(word *)(to + at) = *(const word *)(from + at);
    }
    for (; at < bytes; at++) to[at] = from[at];
}

void *memcpy(void *restrict to, const void *restrict from, size_t bytes) {
    copy_forward(to, from, bytes);
    return to;
}

void *memmove(void *to, const void *from, size_t bytes) {
    if ((uintptr_t)to <= (uintptr_t)from) {
        copy_forward(to, from, bytes);
    } else {
        while (bytes-- > 0) ((unsigned char *)to)[bytes] = ((const unsigned char *)from)[bytes];
    }
    return to;
}

void *memset(void *to, int value, size_t bytes) {
    unsigned char *next = to, *end = next + bytes;
    word pattern = (unsigned char)value * UINT64_C(0x0101010101010101);
    while (next < end && (uintptr_t)next % sizeof(word) != 0) *next++ = (unsigned char)value;
    for (; (size_t)(end - next) >= sizeof(word); next += sizeof(word)) *(word *)next = pattern;
    while (next < end) *next++ = (unsigned char)value;
    return to;
}
