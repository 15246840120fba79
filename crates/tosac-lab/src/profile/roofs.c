/* Measures a machine's peaks: `roofs THREADS BYTES...` prints billions of float MACs, of integer MACs,
 * and of bytes moved within each size of buffer (for each thread), a second.
 *
 * All threads work at once, in bursts much shorter than a time slice. Each counts with one of its
 * fastest bursts, so that other work on the machine hardly lowers a figure. */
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
#elif defined(__AVX2__)
enum { WIDTH = 32, DEPTH = 2 };
#define DOT(sum, a, b) sum + (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b)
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

typedef float floats __attribute__((vector_size(WIDTH)));
typedef uint32_t ints __attribute__((vector_size(WIDTH)));

/* Twelve independent sums hide the latency of every current core's multiply-add. */
#define EACH(X) X(s0) X(s1) X(s2) X(s3) X(s4) X(s5) X(s6) X(s7) X(s8) X(s9) X(s10) X(s11)
enum { SUMS = 12, LANES = WIDTH / 4, STEPS = 100000, BURSTS = 200, BURST_BYTES = 4 << 20, MOST_THREADS = 256 };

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
#define X(s) KEEP(a); s += a * b; KEEP(s);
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
    share->rate = rates[BURSTS / 5];
    return NULL;
}

static double best_rate(double (*burst)(Share *), Share *shares, int count) {
    pthread_t threads[MOST_THREADS];
    double total = 0;
    for (int i = 0; i < count; i++) {
        shares[i].burst = burst;
        if (pthread_create(&threads[i], NULL, run_bursts, &shares[i])) exit(1);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        total += shares[i].rate;
    }
    return total;
}

int main(int count, char **arguments) {
    static Share shares[MOST_THREADS];
    int threads = count > 1 ? atoi(arguments[1]) : 0;
    if (threads < 1 || threads > MOST_THREADS) return 2;
    printf("%.1f\n", best_rate(multiply_floats, shares, threads));
    printf("%.1f\n", best_rate(multiply_ints, shares, threads));
    for (int level = 2; level < count; level++) {
        size_t bytes = strtoull(arguments[level], NULL, 10) / 4096 * 4096 + 4096;
        for (int i = 0; i < threads; i++) {
            shares[i] = (Share){.buffer = aligned_alloc(4096, bytes), .bytes = bytes};
            if (!shares[i].buffer) return 1;
            memset(shares[i].buffer, 1, bytes);
        }
        double reading = best_rate(only_read, shares, threads), mixed = best_rate(read_and_write, shares, threads);
        printf("%.1f\n", reading > mixed ? reading : mixed);
        for (int i = 0; i < threads; i++) free(shares[i].buffer);
    }
    return 0;
}
