//! Load, compile and run neural networks.
//!
//! This is the only stable crate.
