//! What the legalization of one operator can see: its operands, its attributes and the graph.
//!
//! Each operand and attribute that is looked at is ticked off. One that is left over may change the meaning, so
//! the operator is then refused.

use std::cell::{Cell, RefCell};

use tosac_ir::{DType, Tensor};
use tosac_legalize::{Emitter, Value, sizes};

use crate::item::{Data, Item, Scaling};
use crate::model::{Attribute, Graph, Node};
use crate::walk::Frame;
use crate::{Element, Result, ensure, invalid, unsupported};

/// The most elements of an operand that must be known when compiling.
const MAX_KNOWN: usize = 1 << 20;

pub struct Ticks {
    inputs: RefCell<Vec<bool>>,
    attributes: Cell<u64>,
}

impl Ticks {
    pub fn new(node: &Node) -> Self {
        Self { inputs: RefCell::new(vec![false; node.inputs.len()]), attributes: Cell::new(0) }
    }
}

#[derive(Clone, Copy)]
pub struct Context<'g> {
    pub frame: &'g Frame<'g>,
    pub graph: &'g Emitter,
    pub node: &'g Node,
    pub items: &'g [Item<Value<'g>>],
    pub ticks: &'g Ticks,
}

/// Operands, by position.
impl<'g> Context<'g> {
    pub fn check_nothing_is_left(self) -> Result<()> {
        if let Some(position) =
            (0..self.items.len()).find(|&at| self.has(at) && !self.ticks.inputs.borrow()[at])
        {
            unsupported!("input {position}");
        }
        for (at, (name, attribute)) in self.node.attributes.iter().enumerate() {
            if self.ticks.attributes.get() >> at & 1 == 0 && self.frame.resolve(attribute).is_some() {
                unsupported!("the attribute {name:?}");
            }
        }
        Ok(())
    }

    pub fn has(self, position: usize) -> bool {
        !matches!(self.items.get(position), None | Some(Item::Data(Data::Absent)))
    }

    /// Whether the model names this optional output.
    pub fn wants(self, position: usize) -> bool {
        self.node.outputs.get(position).is_some_and(|name| !name.is_empty())
    }

    pub fn item(self, position: usize) -> Item<Value<'g>> {
        if let Some(tick) = self.ticks.inputs.borrow_mut().get_mut(position) {
            *tick = true;
        }
        self.items.get(position).cloned().unwrap_or(Item::ABSENT)
    }

    pub fn items_from(self, first: usize) -> Vec<Item<Value<'g>>> {
        (first..self.items.len()).map(|position| self.item(position)).collect()
    }

    pub fn input(self, position: usize) -> Result<Value<'g>> {
        self.item(position).tensor().map_err(|error| error.at(format!("input {position}")))
    }

    pub fn optional(self, position: usize) -> Result<Option<Value<'g>>> {
        self.has(position).then(|| self.input(position)).transpose()
    }

    /// All of them, and at least one.
    pub fn inputs(self) -> Result<Vec<Value<'g>>> {
        (0..self.items.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// An input as it is held, whatever its elements stand for, and their type.
    pub fn stored(self, position: usize) -> Result<(Value<'g>, Element)> {
        match self.item(position) {
            Item::Narrow(value, element) => Ok((value, element)),
            _ => self.input(position).map(|value| (value, Element::of(value.dtype()))),
        }
    }

    pub fn shape(self, position: usize) -> Result<Vec<usize>> {
        match self.item(position) {
            Item::Narrow(value, _) | Item::Scaled(value, _) => Ok(value.shape()),
            _ => Ok(self.input(position)?.shape()),
        }
    }

    /// An input that has just been dequantized, as it was before.
    pub fn scaled(self, position: usize) -> Option<(Value<'g>, Scaling)> {
        if let Item::Scaled(steps, scaling) = self.item(position) { Some((steps, scaling)) } else { None }
    }

    /// An input that must have one element, with rank 0.
    pub fn scalar(self, position: usize) -> Result<Value<'g>> {
        let value = self.input(position)?;
        ensure!(value.elements() == 1, "input {position} is {}; expected one element", value.ty());
        value.reshape(&[])
    }

    pub fn sequence(self, position: usize) -> Result<Vec<Value<'g>>> {
        match self.item(position).data()? {
            Data::Sequence(values) => Ok(values),
            _ => invalid!("input {position} is not a sequence"),
        }
    }
}

/// Values that must be known when compiling. The graph is cut to learn one that is not. `what` names it in errors.
impl Context<'_> {
    pub fn learn(self, value: Value, what: &str) -> Result<Tensor> {
        ensure!(value.elements() <= MAX_KNOWN, "{what} of {} is too long", value.ty());
        self.frame.session.learner.learn(value, what)
    }

    pub fn learn_int(self, value: Value, what: &str) -> Result<i64> {
        ensure!(value.elements() == 1, "{what} is {}; expected one element", value.ty());
        Ok(self.learn(value, what)?.get(0).as_int())
    }

    pub fn known(self, position: usize, what: &str) -> Result<Tensor> {
        self.learn(self.input(position)?, what)
    }

    pub fn known_int(self, position: usize, what: &str) -> Result<i64> {
        self.learn_int(self.input(position)?, what)
    }

    pub fn known_size(self, position: usize, what: &str) -> Result<usize> {
        Ok(sizes(&[self.known_int(position, what)?], what)?[0])
    }

    pub fn known_ints(self, position: usize, what: &str) -> Result<Vec<i64>> {
        let data = self.known(position, what)?;
        ensure!(data.dtype().is_integer(), "input {position} ({what}) is {}; expected integers", data.ty());
        Ok(data.ints())
    }

    /// Integers that early opsets give as an attribute, and later ones as an input.
    pub fn listed(self, name: &str, position: usize) -> Result<Option<Vec<i64>>> {
        if self.has(position) { self.known_ints(position, name).map(Some) } else { self.ints(name) }
    }
}

macro_rules! attribute_getters {
    ($($name:ident: $variant:ident($it:ident) => $value:expr, $type:ty, $expected:literal;)*) => {$(
        pub fn $name(self, name: &str) -> Result<Option<$type>> {
            match self.attribute(name) {
                Some(Attribute::$variant($it)) => Ok(Some($value)),
                Some(_) => invalid!("the attribute {name:?} is not {}", $expected),
                None => Ok(None),
            }
        }
    )*};
}

/// Attributes, by name.
impl<'g> Context<'g> {
    pub fn attribute(self, name: &str) -> Option<&'g Attribute> {
        let at = self.node.attributes.iter().position(|(own, _)| own == name)?;
        self.ticks.attributes.set(self.ticks.attributes.get() | 1 << at);
        self.frame.resolve(&self.node.attributes[at].1)
    }

    /// Ticks off attributes that cannot change the result.
    pub fn ignore(self, names: &[&str]) {
        for name in names {
            self.attribute(name);
        }
    }

    attribute_getters! {
        optional_int: Int(it) => *it, i64, "an integer";
        optional_float: Float(it) => f64::from(*it), f64, "a float";
        optional_text: Text(it) => it.as_str(), &'g str, "a string";
        ints: Ints(it) => it.clone(), Vec<i64>, "a list of integers";
        floats: Floats(it) => it.iter().map(|&it| it.into()).collect(), Vec<f64>, "a list of floats";
        texts: Texts(it) => it.as_slice(), &'g [String], "a list of strings";
        optional_subgraph: Graph(it) => &**it, &'g Graph, "a graph";
    }

    pub fn int(self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn float(self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    /// An integer of at least 1.
    pub fn count(self, name: &str, default: Option<usize>) -> Result<usize> {
        let count = required(self.optional_int(name)?.or(default.map(|it| it as i64)), name)?;
        ensure!(count > 0, "the attribute {name:?} is {count}; expected at least 1");
        Ok(sizes(&[count], name)?[0])
    }

    /// One of `choices`, the first of which is the default.
    pub fn choice(self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let text = self.optional_text(name)?.filter(|text| !text.is_empty()).unwrap_or(choices[0]);
        match choices.iter().find(|&&choice| choice == text) {
            Some(choice) => Ok(choice),
            None => unsupported!("the {name} {text:?}"),
        }
    }

    pub fn dtype(self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.map(|code| Element(code).dtype()).transpose()
    }

    pub fn subgraph(self, name: &str) -> Result<&'g Graph> {
        required(self.optional_subgraph(name)?, name)
    }
}

pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    match value {
        Some(value) => Ok(value),
        None => invalid!("{name:?} is missing"),
    }
}
