//! How tensors cross from one graph into another.

use std::collections::HashMap;

use tosac_ir::{Tensor, ValueId};

use crate::{Emitter, Value};

/// What a model takes or gives under one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Data<T> {
    Tensor(T),
    Sequence(Vec<T>),
    /// An optional that holds nothing.
    Absent,
}

impl<T> Data<T> {
    pub fn tensors(&self) -> &[T] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(tensors) => tensors,
            Self::Absent => &[],
        }
    }

    pub fn map<U>(&self, mut change: impl FnMut(&T) -> U) -> Data<U> {
        match self {
            Self::Tensor(tensor) => Data::Tensor(change(tensor)),
            Self::Sequence(tensors) => Data::Sequence(tensors.iter().map(change).collect()),
            Self::Absent => Data::Absent,
        }
    }
}

/// A tensor that belongs to no graph: a constant, or one of a list that is passed at run time.
#[derive(Clone, Debug)]
pub enum Slot {
    Constant(Tensor),
    Passed(usize),
}

impl Slot {
    /// The same tensor in a graph that has been given `passed`.
    pub fn enter<'r>(&self, graph: &'r Emitter, passed: &[Value<'r>]) -> Value<'r> {
        match self {
            Self::Constant(data) => graph.constant(data.clone()),
            Self::Passed(index) => passed[*index],
        }
    }
}

/// Values on their way into another graph. Constants are copied, so that they can be weights and shapes there.
#[derive(Default)]
pub struct Passing<'g> {
    pub values: Vec<Value<'g>>,
    positions: HashMap<ValueId, usize>,
}

impl<'g> Passing<'g> {
    pub fn slot(&mut self, value: Value<'g>) -> Slot {
        if let Some(data) = value.data() {
            return Slot::Constant(data);
        }
        Slot::Passed(*self.positions.entry(value.id).or_insert_with(|| {
            self.values.push(value);
            self.values.len() - 1
        }))
    }
}
