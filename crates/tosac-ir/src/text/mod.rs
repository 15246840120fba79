//! The IR's own text, for people and for tests. It is not a file format, and may change.
//!
//! ```
//! let graph: tosac_ir::Graph = "graph(%x: i32[2]) { %y = add %x, i32[1](5)  return %y }".parse()?;
//! assert_eq!(graph.to_string(), "graph(%arg0: i32[2]) {\n  %0 = add %arg0, i32[1](5) : i32[2]\n  return %0\n}\n");
//! # Ok::<(), tosac_ir::Error>(())
//! ```
//!
//! A tensor is its type and then its elements in brackets, or one element for all. Small constants stand where
//! they are used. `{}` shortens large ones; `{:#}` prints all, so that the text parses back. Result types may be
//! left out, as may attributes that are `false` or `nan_mode = propagate`. A module lists its variables first, as
//! `variable "name" i32[2]`, with or without elements. `//` starts a comment.

mod parse;
mod print;
