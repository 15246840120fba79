/* Scalar twins of the AVX-512 and VNNI intrinsics that tosac emits, to test that target on AVX2. */
typedef long long twin_m512i __attribute__((vector_size(64)));
typedef float twin_m512 __attribute__((vector_size(64)));
#define __m512i twin_m512i
#define __m512 twin_m512

/* Inlined, these loops can take gcc minutes for one kernel. */
#undef TOSAC_INLINE
#define TOSAC_INLINE static __attribute__((noinline, unused))

/* A register, seen as lanes of every type. */
typedef union {
  __m128i m128i;
  __m256i m256i;
  __m512i twin;
  __m512 floats;
  int8_t s8[64];
  uint8_t u8[64];
  int16_t s16[32];
  uint16_t u16[32];
  int32_t s32[16];
  uint32_t u32[16];
  int64_t s64[8];
  uint64_t u64[8];
  float f32[16];
} twin_lanes;

/* Gives `member` of a register whose first `count` lanes of `type` are `value`, an expression of the lane `i`
   and of the operands `A`, `B` and `C`. */
#define TWIN(member, type, count, value, a, b, c) __extension__({ \
    __typeof__(a) twin_a = (a); __typeof__(b) twin_b = (b); __typeof__(c) twin_c = (c); \
    twin_lanes A, B, C, R; \
    __builtin_memcpy(&A, &twin_a, sizeof twin_a); \
    __builtin_memcpy(&B, &twin_b, sizeof twin_b); \
    __builtin_memcpy(&C, &twin_c, sizeof twin_c); \
    for (int i = 0; i < (count); i++) R.type[i] = (value); \
    R.member; })
#define TWIN_PICK(a, test, b) ((a) test (b) ? (a) : (b))
#define TWIN_PAIR(i, k) ((uint32_t)(B.s16[2 * (i) + (k)] * C.s16[2 * (i) + (k)]))
#define TWIN_QUAD(i, k) ((uint32_t)(B.u8[4 * (i) + (k)] * C.s8[4 * (i) + (k)]))
#define TWIN_DPWSSD(member, count, a, b, c) TWIN(member, u32, count, A.u32[i] + TWIN_PAIR(i, 0) + TWIN_PAIR(i, 1), a, b, c)
#define TWIN_DPBUSD(member, count, a, b, c) \
  TWIN(member, u32, count, A.u32[i] + TWIN_QUAD(i, 0) + TWIN_QUAD(i, 1) + TWIN_QUAD(i, 2) + TWIN_QUAD(i, 3), a, b, c)
#define TWIN_PACKED (i & 4 ? B : A).s32[i / 8 * 4 + i % 4]
#define TWIN_ROUND(x, mode) ((mode) == 8 ? __builtin_rintf(x) : (mode) == 9 ? __builtin_floorf(x) : __builtin_ceilf(x))

TOSAC_INLINE int32_t twin_word(const char *p) {
  int32_t word;
  __builtin_memcpy(&word, p, 4);
  return word;
}

/* clang's own header has some of these names as macros. */
#undef _mm_dpwssd_epi32
#undef _mm_dpbusd_epi32
#undef _mm256_dpwssd_epi32
#undef _mm256_dpbusd_epi32
#undef _mm512_dpwssd_epi32
#undef _mm512_dpbusd_epi32
#undef _mm512_roundscale_ps
#undef _mm512_cvtps_ph
#undef _mm512_i32gather_epi32

#define _mm_dpwssd_epi32(a, b, c) TWIN_DPWSSD(m128i, 4, a, b, c)
#define _mm_dpbusd_epi32(a, b, c) TWIN_DPBUSD(m128i, 4, a, b, c)
#define _mm256_dpwssd_epi32(a, b, c) TWIN_DPWSSD(m256i, 8, a, b, c)
#define _mm256_dpbusd_epi32(a, b, c) TWIN_DPBUSD(m256i, 8, a, b, c)
#define _mm512_dpwssd_epi32(a, b, c) TWIN_DPWSSD(twin, 16, a, b, c)
#define _mm512_dpbusd_epi32(a, b, c) TWIN_DPBUSD(twin, 16, a, b, c)
#define _mm512_min_epi16(a, b) TWIN(twin, s16, 32, TWIN_PICK(A.s16[i], <, B.s16[i]), a, b, 0)
#define _mm512_min_epi32(a, b) TWIN(twin, s32, 16, TWIN_PICK(A.s32[i], <, B.s32[i]), a, b, 0)
#define _mm512_min_ps(a, b) TWIN(floats, f32, 16, TWIN_PICK(A.f32[i], <, B.f32[i]), a, b, 0)
#define _mm512_max_epi16(a, b) TWIN(twin, s16, 32, TWIN_PICK(A.s16[i], >, B.s16[i]), a, b, 0)
#define _mm512_max_epi32(a, b) TWIN(twin, s32, 16, TWIN_PICK(A.s32[i], >, B.s32[i]), a, b, 0)
#define _mm512_max_ps(a, b) TWIN(floats, f32, 16, TWIN_PICK(A.f32[i], >, B.f32[i]), a, b, 0)
#define _mm512_set1_epi16(a) TWIN(twin, s16, 32, a, 0, 0, 0)
#define _mm512_fmadd_ps(a, b, c) TWIN(floats, f32, 16, __builtin_fmaf(A.f32[i], B.f32[i], C.f32[i]), a, b, c)
#define _mm512_sqrt_ps(a) TWIN(floats, f32, 16, __builtin_sqrtf(A.f32[i]), a, 0, 0)
#define _mm512_roundscale_ps(a, mode) TWIN(floats, f32, 16, TWIN_ROUND(A.f32[i], mode), a, 0, 0)
#define _mm512_cvtps_ph(a, mode) TWIN(m256i, u16, 16, _cvtss_sh(A.f32[i], mode), a, 0, 0)
#define _mm512_cvtph_ps(a) TWIN(floats, f32, 16, _cvtsh_ss(A.u16[i]), a, 0, 0)
#define _mm512_cvtepi8_epi32(a) TWIN(twin, s32, 16, A.s8[i], a, 0, 0)
#define _mm512_cvtepu8_epi32(a) TWIN(twin, s32, 16, A.u8[i], a, 0, 0)
#define _mm512_cvtepi16_epi32(a) TWIN(twin, s32, 16, A.s16[i], a, 0, 0)
#define _mm512_cvtepu16_epi32(a) TWIN(twin, s32, 16, A.u16[i], a, 0, 0)
#define _mm512_cvtepi8_epi16(a) TWIN(twin, s16, 32, A.s8[i], a, 0, 0)
#define _mm512_cvtepi16_epi8(a) TWIN(m256i, u8, 32, (uint8_t)A.u16[i], a, 0, 0)
#define _mm512_cvtepi32_epi16(a) TWIN(m256i, u16, 16, (uint16_t)A.u32[i], a, 0, 0)
#define _mm512_cvtsepi32_epi16(a) TWIN(m256i, s16, 16, clip(A.s32[i], -32768, 32767), a, 0, 0)
#define _mm512_packs_epi32(a, b) TWIN(twin, s16, 32, clip(TWIN_PACKED, -32768, 32767), a, b, 0)
#define _mm512_packus_epi32(a, b) TWIN(twin, u16, 32, clip(TWIN_PACKED, 0, 65535), a, b, 0)
#define _mm512_unpacklo_epi16(a, b) TWIN(twin, s16, 32, (i & 1 ? B : A).s16[i / 8 * 8 + i % 8 / 2], a, b, 0)
#define _mm512_unpackhi_epi16(a, b) TWIN(twin, s16, 32, (i & 1 ? B : A).s16[i / 8 * 8 + i % 8 / 2 + 4], a, b, 0)
#define _mm512_mul_epi32(a, b) TWIN(twin, s64, 8, (int64_t)A.s32[2 * i] * B.s32[2 * i], a, b, 0)
#define _mm512_srli_epi64(a, bits) TWIN(twin, u64, 8, A.u64[i] >> (bits), a, 0, 0)
#define _mm512_slli_epi64(a, bits) TWIN(twin, u64, 8, A.u64[i] << (bits), a, 0, 0)
#define _mm512_mask_blend_epi32(mask, a, b) TWIN(twin, s32, 16, ((mask) >> i & 1 ? B : A).s32[i], a, b, 0)
#define _mm512_i32gather_epi32(a, p, scale) TWIN(twin, s32, 16, twin_word((p) + (ptrdiff_t)A.s32[i] * (scale)), a, 0, 0)
