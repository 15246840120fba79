mod deferred;
mod operators;
mod random;
