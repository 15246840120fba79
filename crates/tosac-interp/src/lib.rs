//! Each operator as the specification states it.
//!
//! It is the oracle for generated code, so it stays plain and knows no optimisation.
