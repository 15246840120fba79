//! Types, the operator table, the graph and its verifier.
//!
//! It knows no file format and no target.
