//! Reads ONNX models and legalizes them into the graph IR.
//!
//! A [`Model`] is read once, and legalized for each set of input shapes. [`Model::legalize`] gives one graph.
//! Where an extent depends on data there is none, and [`Model::stage`] gives the graph in parts.
//!
//! It knows no target, and runs nothing.

mod context;
mod element;
mod external;
mod item;
mod layout;
mod model;
mod ops;
mod proto;
mod read;
mod stage;
mod table;
mod walk;

pub use element::Element;
pub use model::{Container, Extent, Metadata, Model, Port};
pub use prost::bytes::Bytes;
pub use read::{OPSETS, is_onnx};
pub use stage::{Options, Rest};
pub use table::operators;
pub use tosac_legalize::{Data, Error};
use tosac_legalize::{Result, ensure, invalid, unsupported};
