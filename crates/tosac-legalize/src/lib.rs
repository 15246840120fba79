//! The fluent graph builder, and the compositions of graph operators that more than one front end needs.
//!
//! An [`Emitter`] is a graph under construction, and each method of a [`Value`] adds to it. Operators whose
//! operands are constants are folded at once.
//!
//! It knows no file format and no target.
//!
//! ```
//! use tosac_ir::{DType, TensorType};
//! use tosac_legalize::{Budget, Emitter};
//!
//! let graph = Emitter::new(&Budget::for_file(0));
//! let x = graph.input(TensorType::new(DType::I32, [2, 3]))?;
//! let offsets = graph.iota(3, 0, 1)?.times(10)?;
//! assert_eq!(offsets.data().unwrap().ints(), [0, 10, 20]);
//! assert_eq!(x.plus(offsets)?.sum(1)?.shape(), [2, 1]);
//! # Ok::<(), tosac_legalize::Error>(())
//! ```

mod emitter;
mod error;
mod fixed_point;
mod indexing;
mod masks;
mod ordered;
mod padding;
mod passing;
mod products;
mod region;
mod stage;
mod transformer;
mod value;

pub use emitter::{Budget, Emitter};
pub use error::{Error, Lacking, Result};
pub use indexing::{checked_indices, element, every, flat_indices, sizes};
pub use masks::{coordinates, true_positions};
pub use ordered::{bisect, running_sum, take_from_rows, top_k, without_nans};
pub use padding::{crop, dilate_axis, spread_and_pad};
pub use passing::{Data, Passing, Slot};
pub use products::{batch_sums, dense_sums, totals};
pub use region::Constant;
pub use stage::{Cut, End, Learner, Question, RUN_NUMBER, Stage, Staging};
pub use transformer::{Attending, append_rows, decompose};
pub use value::{Term, Value, broadcast_shapes, resolve_axis};
