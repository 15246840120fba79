mod cache;
mod execution;
