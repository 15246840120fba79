//! Toolchains, the cache, loading and worker threads.
//!
//! It knows no operator: it builds C and walks a plan.
