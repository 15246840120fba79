mod graph;
mod rules;
mod tensor;
