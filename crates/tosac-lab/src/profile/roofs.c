/* Measures a machine's peaks on ROOF_THREADS threads, in billions a second. The figures are float MACs,
 * integer MACs, and then for each level of memory its capacity (0 for main memory) and its bytes.
 *
 * All threads work at once, in bursts much shorter than a time slice. Each counts with one of its
 * fastest bursts, so that other work on the machine hardly lowers a figure. */
#define _POSIX_C_SOURCE 200809L
#include "model.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* KEEP hides a vector's value from the compiler, so that no operation is folded or hoisted. */
#if defined(__x86_64__)
#include <immintrin.h>
#define KEEP(v) __asm__ volatile("" : "+x"(v))
#elif defined(__aarch64__)
#include <arm_neon.h>
#define KEEP(v) __asm__ volatile("" : "+w"(v))
#else
#define KEEP(v) __asm__ volatile("" : "+m"(v))
#endif

/* DOT adds DEPTH products to each 32-bit lane of `sum`. */
#if defined(__AVX512VNNI__)
enum { WIDTH = 64, DEPTH = 4 };
#define DOT(sum, a, b) (ints) _mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b)
#elif defined(__AVXVNNI__)
enum { WIDTH = 32, DEPTH = 4 };
#define DOT(sum, a, b) (ints) _mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b)
#elif defined(__AVX2__)
/* The sums are left out, since other pipes can take them. */
enum { WIDTH = 32, DEPTH = 2 };
#define DOT(sum, a, b) (ints) _mm256_madd_epi16((__m256i)a, (__m256i)b)
#elif defined(__x86_64__)
enum { WIDTH = 16, DEPTH = 2 };
#define DOT(sum, a, b) sum + (ints)_mm_madd_epi16((__m128i)a, (__m128i)b)
#elif defined(__ARM_FEATURE_MATMUL_INT8)
enum { WIDTH = 16, DEPTH = 8 };
#define DOT(sum, a, b) (ints) vmmlaq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b)
#elif defined(__ARM_FEATURE_DOTPROD)
enum { WIDTH = 16, DEPTH = 4 };
#define DOT(sum, a, b) (ints) vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b)
#elif defined(__aarch64__)
enum { WIDTH = 16, DEPTH = 1 };
#define DOT(sum, a, b) (ints) vmlal_high_s16((int32x4_t)sum, (int16x8_t)a, (int16x8_t)b)
#else
enum { WIDTH = 16, DEPTH = 1 };
#define DOT(sum, a, b) sum + a * b
#endif

#if defined(__AVX512VNNI__)
#define FMA(sum, a, b) _mm512_fmadd_ps(a, b, sum)
#elif defined(__AVX2__) && defined(__FMA__)
#define FMA(sum, a, b) _mm256_fmadd_ps(a, b, sum)
#elif defined(__aarch64__)
#define FMA(sum, a, b) (floats) vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b)
#else
#define FMA(sum, a, b) sum + a * b
#endif

typedef float floats __attribute__((vector_size(WIDTH)));
typedef uint32_t ints __attribute__((vector_size(WIDTH)));

/* Independent sums hide the latency of a multiply-add. Arm's large cores have four pipes for them. */
#define TWELVE(X, s) X(s##0) X(s##1) X(s##2) X(s##3) X(s##4) X(s##5) X(s##6) X(s##7) X(s##8) X(s##9) X(s##10) X(s##11)
#if defined(__aarch64__)
#define EACH(X) TWELVE(X, s) TWELVE(X, t)
enum { SUMS = 24 };
#else
#define EACH(X) TWELVE(X, s)
enum { SUMS = 12 };
#endif
enum { LANES = WIDTH / 4, STEPS = 100000, BURSTS = 200, BURST_BYTES = 4 << 20 };
enum { MOST_BYTES = 256 << 20 };

/* One thread's part. A burst returns the amount of work that it did. */
typedef struct Share {
    double (*burst)(struct Share *);
    ints *buffer;
    size_t bytes, next_window;
    double rate;
} Share;

static double multiply_floats(Share *share) {
    (void)share;
    floats a = {0}, b = {0};
#define X(s) floats s = {0};
    EACH(X)
#undef X
    for (int step = 0; step < STEPS; step++) {
#define X(s) KEEP(a); s = FMA(s, a, b); KEEP(s);
        KEEP(b);
        EACH(X)
#undef X
    }
    return (double)STEPS * SUMS * LANES;
}

static double multiply_ints(Share *share) {
    (void)share;
    ints a = {0}, b = {0};
#define X(s) ints s = {0};
    EACH(X)
#undef X
    for (int step = 0; step < STEPS; step++) {
#define X(s) KEEP(a); s = DOT(s, a, b); KEEP(s);
        KEEP(b);
        EACH(X)
#undef X
    }
    return (double)STEPS * SUMS * LANES * DEPTH;
}

/* Reads the buffer, or the next window of a large one, as four streams, which keeps more requests in
 * flight than one. With `write`, the last stream is written instead. */
static inline double stream(Share *share, int write) {
    size_t bytes = share->bytes < BURST_BYTES ? share->bytes : BURST_BYTES;
    size_t window = share->next_window++ % (share->bytes / bytes);
    size_t length = bytes / sizeof(ints) / 4, passes = BURST_BYTES / bytes;
    volatile ints *a = share->buffer + window * 4 * length, *b = a + length, *c = b + length, *d = c + length;
    for (size_t pass = 0; pass < passes; pass++) {
        for (size_t i = 0; i < length; i += 2) {
            ints first = a[i] ^ b[i] ^ c[i], second = a[i + 1] ^ b[i + 1] ^ c[i + 1];
            if (write) {
                d[i] = first;
                d[i + 1] = second;
            } else {
                first ^= d[i];
                second ^= d[i + 1];
            }
            KEEP(first);
            KEEP(second);
        }
    }
    return (double)passes * bytes;
}

static double only_read(Share *share) { return stream(share, 0); }
static double read_and_write(Share *share) { return stream(share, 1); }

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int descending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a < b) - (a > b);
}

static void *run_bursts(void *argument) {
    Share *share = argument;
    double rates[BURSTS];
    for (int i = 0; i < BURSTS; i++) {
        double start = now_ns(), done = share->burst(share);
        rates[i] = done / (now_ns() - start);
    }
    /* The very fastest may have run while the other threads were starting, or had ended. */
    qsort(rates, BURSTS, sizeof *rates, descending);
    share->rate = rates[ROOF_THREADS == 1 ? 0 : BURSTS / 5];
    return NULL;
}

static double best_rate(double (*burst)(Share *), Share *shares) {
    pthread_t threads[ROOF_THREADS];
    double total = 0;
    for (int i = 0; i < ROOF_THREADS; i++) {
        shares[i].burst = burst;
        if (pthread_create(&threads[i], NULL, run_bursts, &shares[i])) exit(1);
    }
    for (int i = 0; i < ROOF_THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += shares[i].rate;
    }
    return total;
}

/* The bandwidth with a buffer of about `bytes` for each thread. */
static double bandwidth(Share *shares, size_t bytes) {
    bytes = bytes / 4096 * 4096 + 4096;
    for (int i = 0; i < ROOF_THREADS; i++) {
        void *buffer;
        if (posix_memalign(&buffer, 4096, bytes)) exit(1);
        shares[i] = (Share){.buffer = memset(buffer, 1, bytes), .bytes = bytes};
    }
    double reading = best_rate(only_read, shares), mixed = best_rate(read_and_write, shares);
    for (int i = 0; i < ROOF_THREADS; i++) free(shares[i].buffer);
    return reading > mixed ? reading : mixed;
}

/* The first word of one of Linux's files about a cache, or an empty one. */
static const char *cache_property(int index, const char *name) {
    static char text[96];
    snprintf(text, sizeof text, "/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, name);
    FILE *file = fopen(text, "r");
    if (!file || fscanf(file, "%95s", text) != 1) text[0] = 0;
    if (file) fclose(file);
    return text;
}

/* The sizes of the data caches, the smallest first. Where the system does not say, usual ones. */
static int cache_sizes(size_t *sizes) {
    static const size_t usual[] = {32 << 10, 512 << 10, 8 << 20};
    int count = 0;
    for (int index = 0; index < 8 && count < ROOF_LEVELS - 1; index++) {
        if (strcmp(cache_property(index, "type"), "Instruction") == 0) continue;
        sizes[count] = strtoul(cache_property(index, "size"), NULL, 10) << 10;
        if (sizes[count] > 0) count++;
    }
    if (count > 0) return count;
    memcpy(sizes, usual, sizeof usual);
    return sizeof usual / sizeof *usual;
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

void model_reset(void *arena) { (void)arena; }

int model_run(void *arena, double *figures) {
    static Share shares[ROOF_THREADS];
    size_t sizes[ROOF_LEVELS], capacity = 0;
    (void)arena;
    *figures++ = best_rate(multiply_floats, shares);
    *figures++ = best_rate(multiply_ints, shares);
    /* The first two caches belong to one core each, and any others are shared. Each buffer lies well
     * inside its level, and is too large for the one before. */
    for (int level = 0, count = cache_sizes(sizes); level < count; level++) {
        size_t smaller = capacity;
        capacity = level < 2 ? sizes[level] * ROOF_THREADS : sizes[level];
        *figures++ = (double)capacity;
        *figures++ = bandwidth(shares, (level < 2 ? capacity / 2 : least(4 * smaller, capacity / 2)) / ROOF_THREADS);
    }
    *figures++ = 0;
    *figures++ = bandwidth(shares, least(4 * capacity, MOST_BYTES) / ROOF_THREADS);
    return 0;
}
