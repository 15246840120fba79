//! Tensors in and out of files.

mod archive;
pub mod card;
mod files;
pub mod image;
pub mod labels;
pub mod npy;
pub mod outputs;
pub mod samples;
pub mod state;
mod text;
pub mod truth;

pub use files::{make_folder, read, write, write_together};
