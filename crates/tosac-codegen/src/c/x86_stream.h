/* Writes whole 16-byte pieces past the cache, where the address allows it. */
#define TOSAC_STREAM x86_stream
#define TOSAC_END_STREAM() _mm_sfence()
TOSAC_INLINE void x86_stream(char *p, const char *from, int bytes) {
  if ((uintptr_t)p % 16 != 0) {
    __builtin_memcpy(p, from, bytes);
    return;
  }
#pragma GCC unroll 4
  for (int i = 0; i < bytes; i += 16) _mm_stream_si128((__m128i *)(p + i), _mm_loadu_si128((const __m128i *)(from + i)));
}
