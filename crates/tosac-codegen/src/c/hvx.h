#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define TOSAC_PIN(accumulator)

typedef HVX_Vector HVX;
/* A load through a plain vector pointer ignores the low bits of the address. */
typedef long hvx_unaligned __attribute__((vector_size(128), aligned(1), may_alias));
typedef long hvx_aligned __attribute__((vector_size(128), aligned(128), may_alias));

/* Touches only the aligned vectors that hold the wanted bytes, so it cannot reach another page. */
TOSAC_INLINE HVX hvx_load_first(const char *p, int bytes) {
  HVX first = *(const hvx_aligned *)((uintptr_t)p & ~127u);
  HVX last = *(const hvx_aligned *)(((uintptr_t)p + bytes - 1) & ~127u);
  return Q6_V_valign_VVR(last, first, (int)(uintptr_t)p);
}

TOSAC_INLINE void hvx_store_first(char *p, HVX v, int bytes) {
  int start = (int)((uintptr_t)p & 127), end = start + bytes;
  HVX turned = Q6_V_vlalign_VVR(v, v, start);
  HVX_VectorPred inside = Q6_Q_and_QQn(Q6_Q_vsetq2_R(end < 128 ? end : 128), Q6_Q_vsetq_R(start));
  Q6_vmem_QRIV(inside, (HVX *)(p - start), turned);
  if (end > 128) Q6_vmem_QRIV(Q6_Q_vsetq_R(end), (HVX *)(p - start + 128), turned);
}

/* The entries of a table of 256 bytes. Each instruction matches 32 of the indices. */
TOSAC_INLINE HVX hvx_look_up(const char *p, HVX indices) {
  HVX low = Q6_Vb_vshuff_Vb(*(const hvx_unaligned *)p), high = Q6_Vb_vshuff_Vb(*(const hvx_unaligned *)(p + 128));
  HVX found = Q6_Vb_vlut32_VbVbI(indices, low, 0);
  found = Q6_Vb_vlut32or_VbVbVbI(found, indices, low, 1);
  found = Q6_Vb_vlut32or_VbVbVbI(found, indices, low, 2);
  found = Q6_Vb_vlut32or_VbVbVbI(found, indices, low, 3);
  found = Q6_Vb_vlut32or_VbVbVbI(found, indices, high, 4);
  found = Q6_Vb_vlut32or_VbVbVbI(found, indices, high, 5);
  found = Q6_Vb_vlut32or_VbVbVbI(found, indices, high, 6);
  found = Q6_Vb_vlut32or_VbVbVbI(found, indices, high, 7);
  return Q6_V_vand_VV(found, Q6_V_vsplat_R(255));
}
