mod file;
mod graph;
mod rules;
mod tensor;
