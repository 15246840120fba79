/* Draws a 1 and classifies it. */
#include <stdio.h>

#include "digits.h"

enum { SIDE = 28 };

static _Alignas(DIGITS_ARENA_ALIGNMENT) unsigned char arena[DIGITS_ARENA_BYTES];

int main(void) {
    int8_t picture[DIGITS_INPUT0_ELEMENTS], scores[DIGITS_OUTPUT0_ELEMENTS];
    for (int at = 0; at < DIGITS_INPUT0_ELEMENTS; at++) {
        int x = at % SIDE, y = at / SIDE;
        picture[at] = x >= 13 && x < 16 && y >= 5 && y < 23 ? INT8_MAX : INT8_MIN;
    }

    digits_reset(arena);
    if (digits_run(arena, picture, scores) != 0) return 1;

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_ELEMENTS; digit++) {
        if (scores[digit] > scores[best]) best = digit;
    }
    printf("it is a %d\n", best);
    return 0;
}
