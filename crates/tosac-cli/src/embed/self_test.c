/* Runs the model on known inputs and checks its outputs. Written by `tosac compile --self-test`.
 *
 * A board defines these when it builds this file:
 *   TOSAC_LOG(text)  prints part of a line. The default is stdout.
 *   TOSAC_CLOCK()    reads a counter that goes up. The default is clock().
 *   TOSAC_NO_MAIN    leaves out main(): call @name@_self_test(), which returns the number of failures. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "@name@.h"

#ifndef TOSAC_LOG
#include <stdio.h>
#define TOSAC_LOG(text) fputs(text, stdout)
#endif
#ifndef TOSAC_CLOCK
#include <time.h>
#define TOSAC_CLOCK() clock()
#endif

@data@

enum kind { INTEGER, F32, F16, BF16 };

static void log_number(const char *before, uint32_t number, const char *after) {
    char digits[11] = {0};
    int first = 10;
    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number != 0);
    TOSAC_LOG(before);
    TOSAC_LOG(digits + first);
    TOSAC_LOG(after);
}

static float to_float(const unsigned char *element, enum kind kind) {
    uint32_t bits = 0;
    float value;
    memcpy(&bits, element, kind == F32 ? 4 : 2);
    if (kind == BF16) bits <<= 16;
    if (kind == F16) {
        uint32_t top_exponent = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
        bits = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | top_exponent;
    }
    memcpy(&value, &bits, 4);
    return kind == F16 ? value * 0x1p112f : value;
}

static int agrees(const unsigned char *got, const unsigned char *want, size_t size, enum kind kind, float allowed) {
    if (memcmp(got, want, size) == 0) return 1;
    if (kind == INTEGER) return 0;
    float x = to_float(got, kind), y = to_float(want, kind);
    return (x != x && y != y) || (x - y <= allowed && y - x <= allowed);
}

static int check(uint32_t output, const void *got, const void *want, size_t count, size_t size, enum kind kind,
                 float allowed) {
    for (size_t at = 0; at < count; at++) {
        if (!agrees((const unsigned char *)got + at * size, (const unsigned char *)want + at * size, size, kind, allowed)) {
            log_number("@name@: output ", output, "");
            log_number(" is wrong at element ", (uint32_t)at, "\n");
            return 1;
        }
    }
    return 0;
}

#define CHECK(output, got, want, count, kind, allowed) \
    failures += check(output, got, want, count, sizeof *got, kind, allowed)

#define RUN(call)                                                                  \
    do {                                                                           \
        uint32_t start = (uint32_t)TOSAC_CLOCK();                                  \
        int status = call;                                                         \
        log_number("@name@: ran in ", (uint32_t)TOSAC_CLOCK() - start, " ticks\n"); \
        if (status != 0) log_number("@name@: status ", (uint32_t)status, "\n");     \
        failures += status != 0;                                                   \
    } while (0)

int @name@_self_test(void);

int @name@_self_test(void) {
    static unsigned char memory[@NAME@_ARENA_BYTES + @NAME@_ARENA_ALIGNMENT];
    void *arena = memory + -(uintptr_t)memory % @NAME@_ARENA_ALIGNMENT;
    int failures = 0;

    @name@_reset(arena);
@steps@
    TOSAC_LOG(failures == 0 ? "@name@: passed\n" : "@name@: FAILED\n");
    return failures;
}

#ifndef TOSAC_NO_MAIN
int main(void) {
    return @name@_self_test() != 0;
}
#endif
