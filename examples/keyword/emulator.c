/* A board made of semihosting calls. Its microphone is a WAV file on the emulator's standard input. */
#include "board.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20, BY_APPLICATION = 0x20026 };
enum stream { INPUT, OUTPUT, ERRORS };

/* Returns how many of the bytes were moved. */
static size_t transfer(enum stream stream, const void *data, size_t bytes) {
    static uintptr_t handles[3];
    if (!handles[stream]) handles[stream] = board_semihost(OPEN, (uintptr_t[]){(uintptr_t)":tt", 4 * stream + 1, 3});
    size_t left = board_semihost(stream == INPUT ? READ : WRITE, (uintptr_t[]){handles[stream], (uintptr_t)data, bytes});
    return left < bytes ? bytes - left : 0;
}

static void write_text(enum stream stream, const char *text) {
    while (*text) transfer(stream, text++, 1);
}

static bool read_all(void *data, size_t bytes) {
    for (size_t done = 0, moved; done < bytes; done += moved) {
        if (!(moved = transfer(INPUT, (char *)data + done, bytes - done))) return false;
    }
    return true;
}

#define TAG(a, b, c, d) (a | b << 8 | c << 16 | (uint32_t)d << 24)

/* Reads up to the samples, and returns how many bytes of them there are. */
static uint32_t read_header(void) {
    uint32_t riff[3], chunk[2], format[4] = {0};
    bool is_wav = read_all(riff, sizeof riff) && riff[2] == TAG('W', 'A', 'V', 'E');
    while (is_wav && (is_wav = read_all(chunk, sizeof chunk)) && chunk[0] != TAG('d', 'a', 't', 'a')) {
        for (uint32_t at = 0; is_wav && at < chunk[1] + chunk[1] % 2; at++) {
            char unused, *kept = (char *)format;
            is_wav = read_all(chunk[0] == TAG('f', 'm', 't', ' ') && at < sizeof format ? kept + at : &unused, 1);
        }
    }
    uint32_t channels = format[0] >> 16, rate = format[1], bits = format[3] >> 16;
    if (!is_wav || channels != 1 || rate != 16000 || bits != 16) {
        board_stop("the sound must be a WAV file of one 16-bit channel at 16 kHz");
    }
    return chunk[1];
}

bool board_listen(int16_t *samples, size_t count) {
    static bool has_begun;
    static uint32_t left;
    if (!has_begun) left = read_header() / sizeof *samples;
    has_begun = true;
    if (left < count) return false;
    left -= count;
    return read_all(samples, count * sizeof *samples);
}

void board_print(const char *text) {
    write_text(OUTPUT, text);
}

void board_stop(const char *error) {
    if (error) {
        write_text(ERRORS, "error: ");
        write_text(ERRORS, error);
        write_text(ERRORS, "\n");
    }
    for (;;) board_semihost(EXIT, (uintptr_t[]){BY_APPLICATION, error != NULL});
}
