//! Graph rewrites, range analysis and the kernel graph.
//!
//! It knows no file format, no loop and no instruction.
