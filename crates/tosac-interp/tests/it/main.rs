mod operators;
mod random;
