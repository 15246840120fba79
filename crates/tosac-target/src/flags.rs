//! What the C compiler is told.

/// Results must not depend on whether the C compiler likes to fuse a multiply and an add.
const COMMON_FLAGS: [&str; 3] = ["-O2", "-ffp-contract=off", "-fno-math-errno"];

/// Vector kernels arrive scheduled. These passes of gcc move their statements, which spills registers, or only
/// take time.
pub const GCC_VECTOR_FLAGS: [&str; 8] = [
    "-fno-tree-ter",
    "-fno-tree-pre",
    "-fno-code-hoisting",
    "-fno-tree-loop-im",
    "-fno-move-loop-invariants",
    "-fno-tree-pta",
    "-fno-tree-vectorize",
    "-fno-schedule-insns2",
];

/// Without it, gcc 12 and later build each integer constant of a vector loop anew in every round, from a
/// general register.
pub const GCC_X86_FLAG: &str = "-mtune-ctrl=^inter_unit_moves_to_vec";

pub fn flags(extra: &[&str]) -> Vec<String> {
    COMMON_FLAGS.iter().chain(extra).map(|&flag| flag.to_owned()).collect()
}
