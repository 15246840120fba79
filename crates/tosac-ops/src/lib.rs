//! Element-wise functions composed from graph operators.
//!
//! It knows no file format and no target.
