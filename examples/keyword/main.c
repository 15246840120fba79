/* Listens, and names the keyword in the last second of sound, twice a second. */
#include "board.h"
#include "classifier.h"
#include "front_end.h"

/* The front end makes one row of features from a window of sound. The classifier takes the latest rows. */
enum {
    WINDOW = FRONT_END_INPUT0_ELEMENTS,
    STEP = 320,
    CHANNELS = FRONT_END_OUTPUT0_ELEMENTS,
    FEATURES = CLASSIFIER_INPUT0_ELEMENTS,
    ROWS_PER_ANSWER = 25,
};

static const char *const KEYWORDS[] = {"silence", "unknown", "yes", "no"};

_Static_assert(WINDOW >= STEP && FEATURES % CHANNELS == 0, "the two models do not fit each other");
_Static_assert(sizeof KEYWORDS / sizeof *KEYWORDS == CLASSIFIER_OUTPUT0_ELEMENTS, "name each class in KEYWORDS");

static _Alignas(FRONT_END_ARENA_ALIGNMENT) unsigned char front_end_arena[FRONT_END_ARENA_BYTES];
static _Alignas(CLASSIFIER_ARENA_ALIGNMENT) unsigned char classifier_arena[CLASSIFIER_ARENA_BYTES];
static int16_t window[WINDOW];
static int8_t features[FEATURES];

static void print_figure(const char *name, uint32_t value, const char *unit) {
    char text[11] = "", *first = text + 10;
    do *--first = (char)('0' + value % 10);
    while (value /= 10);
    board_print(name);
    board_print(first);
    board_print(unit);
}

/* Adds the window's row to the features, and returns the instructions that it took. */
static uint32_t add_row(void) {
    __builtin_memmove(features, features + CHANNELS, FEATURES - CHANNELS);
    uint32_t before = board_instructions();
    if (front_end_run(front_end_arena, window, features + FEATURES - CHANNELS)) board_stop("the front end failed");
    return board_instructions() - before;
}

/* Prints the likeliest keyword, and returns the instructions that it took to find. */
static uint32_t classify(void) {
    int8_t scores[CLASSIFIER_OUTPUT0_ELEMENTS];
    uint32_t before = board_instructions();
    if (classifier_run(classifier_arena, features, scores)) board_stop("the classifier failed");
    uint32_t spent = board_instructions() - before;

    int best = 0;
    for (int at = 1; at < CLASSIFIER_OUTPUT0_ELEMENTS; at++) {
        if (scores[at] > scores[best]) best = at;
    }
    board_print("heard       ");
    board_print(KEYWORDS[best]);
    print_figure(" (", (uint32_t)(scores[best] - CLASSIFIER_OUTPUT0_ZERO_POINT), " of 256)\n");
    return spent;
}

int main(void) {
    front_end_reset(front_end_arena);
    classifier_reset(classifier_arena);
    uint32_t for_row = 0, for_answer = 0, rows_missing = FEATURES / CHANNELS;
    for (size_t fresh = WINDOW; board_listen(window + WINDOW - fresh, fresh); fresh = STEP) {
        for_row = add_row();
        __builtin_memmove(window, window + STEP, (WINDOW - STEP) * sizeof *window);
        if (--rows_missing == 0) {
            for_answer = classify();
            rows_missing = ROWS_PER_ANSWER;
        }
    }
    if (for_answer == 0) board_stop("the sound is shorter than the classifier's input");
    print_figure("front end   ", for_row, " instructions for a row\n");
    print_figure("classifier  ", for_answer, " instructions for an answer\n");
    print_figure("flash       ", (uint32_t)(flash_end - flash_start), " bytes\n");
    print_figure("RAM         ", (uint32_t)(ram_end - ram_start), " bytes, with the stack\n");
    return 0;
}
