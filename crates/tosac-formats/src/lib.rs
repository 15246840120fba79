//! Model files in and out: TFLite, TOSA flatbuffers and MLIR text.
//!
//! It knows no target, and no later stage knows a file format.

mod flatbuffer;
pub mod mlir;
pub mod tflite;
pub mod tosa;
