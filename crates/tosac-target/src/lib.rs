//! Target descriptions, as data.
//!
//! It generates no code and starts no program.
