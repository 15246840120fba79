//! The largest things that a graph may hold. Readers refuse a file that is past them before they allocate.

/// Dimensions of one tensor.
pub const MAX_RANK: usize = 16;
/// Elements of one tensor, so that any index fits an `i32`. Also bounds every extent, stride and padding.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;
/// Bytes of one tensor, as stored.
pub const MAX_BYTES: usize = i32::MAX as usize;
/// Depth of `cond_if` and `while_loop` regions inside one another.
pub const MAX_NESTING: usize = 16;
/// Nodes of one graph, counting those of its regions.
pub const MAX_NODES: usize = 1 << 20;
