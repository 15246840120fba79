//! What the legalization of one operator can see: its operands, its options and the graph.

use tosac_ir::{DType, Op, TensorType};
use tosac_legalize::{Emitter, Value, sizes};

use super::frame::Frame;
use super::options::OptionTable;
use super::quantization::Affine;
use super::{Operator, Reference, Result, Tensor, ensure, invalid, unsupported};
use crate::flatbuffer::Number;

#[derive(Clone, Copy)]
pub struct Context<'g> {
    pub frame: &'g Frame<'g>,
    pub graph: &'g Emitter,
    pub operator: &'g Operator<'g>,
}

/// Operands, by their position among the operator's inputs.
impl<'g> Context<'g> {
    pub fn is_micro(self) -> bool {
        self.frame.session.reference == Reference::Micro
    }

    /// Whether an optional input is present.
    pub fn has(self, position: usize) -> bool {
        matches!(self.operator.inputs.get(position), Some(Some(_)))
    }

    pub fn tensor_index(self, position: usize) -> Result<usize> {
        match self.operator.inputs.get(position) {
            Some(&Some(index)) => Ok(index),
            _ => invalid!("input {position} is missing"),
        }
    }

    /// What the file says about an input. For its shape, ask [`Self::input`].
    pub fn tensor(self, position: usize) -> Result<&'g Tensor<'g>> {
        Ok(&self.frame.subgraph.tensors[self.tensor_index(position)?])
    }

    /// What the file says about the first output.
    pub fn output(self) -> Result<&'g Tensor<'g>> {
        let Some(&index) = self.operator.outputs.first() else { invalid!("it has no output") };
        Ok(&self.frame.subgraph.tensors[index])
    }

    pub fn output_dtype(self) -> Result<DType> {
        self.output()?.element.dtype()
    }

    pub fn input(self, position: usize) -> Result<Value<'g>> {
        self.frame.read(self.tensor_index(position)?)
    }

    pub fn optional(self, position: usize) -> Result<Option<Value<'g>>> {
        self.has(position).then(|| self.input(position)).transpose()
    }

    pub fn inputs(self) -> Result<Vec<Value<'g>>> {
        (0..self.operator.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// Inputs 0 and 1, which must have one element type.
    pub fn pair(self) -> Result<(Value<'g>, Value<'g>)> {
        let (left, right) = (self.input(0)?, self.input(1)?);
        ensure!(left.dtype() == right.dtype(), "its inputs {} and {} differ in type", left.ty(), right.ty());
        Ok((left, right))
    }

    /// An input that must have one element, with rank 0.
    pub fn scalar_input(self, position: usize) -> Result<Value<'g>> {
        let value = self.input(position)?;
        ensure!(value.elements() == 1, "input {position} is {}; expected one element", value.ty());
        value.reshape(&[])
    }

    pub fn affine(self, position: usize) -> Result<Affine> {
        Affine::of(self.tensor(position)?)
    }

    pub fn output_affine(self) -> Result<Affine> {
        Affine::of(self.output()?)
    }

    /// Whether the first input is an integer of 8 or 16 bits that has a scale.
    pub fn is_quantized(self) -> Result<bool> {
        let tensor = self.tensor(0)?;
        let narrow = matches!(tensor.element.dtype()?, DType::I8 | DType::U8 | DType::I16);
        Ok(narrow && !tensor.quantization.scales.is_empty())
    }

    /// Gives an input that is a state tensor its value for later operators and later runs.
    pub fn store(self, position: usize, value: Value) -> Result<()> {
        let tensor = self.tensor(position)?;
        ensure!(
            tensor.is_variable,
            "input {position} ({tensor}) holds state, but is not marked as a variable"
        );
        let variable = self.frame.state(self.tensor_index(position)?)?;
        self.graph.push(Op::VariableWrite { variable }, &[value]).map(drop)
    }

    /// State that the file has no tensor for. It starts as zeros.
    pub fn private_state(self, name: &'static str, ty: TensorType) -> Result<State<'g>> {
        let Some(&output) = self.operator.outputs.first() else { invalid!("it has no output") };
        let variable = self.frame.variable((output, name), ty.clone(), 0)?;
        Ok(State { variable, value: self.graph.op(Op::VariableRead { variable, ty }, &[])? })
    }
}

/// Something that an operator keeps between runs.
pub struct State<'g> {
    variable: usize,
    /// What the last run left.
    pub value: Value<'g>,
}

impl State<'_> {
    pub fn store(&self, next: Value) -> Result<()> {
        self.value.graph.push(Op::VariableWrite { variable: self.variable }, &[next]).map(drop)
    }
}

/// Operands that must be known at compile time. `what` names them in errors.
impl<'g> Context<'g> {
    /// Whether the graph can end here, so that the next one knows a value.
    pub fn can_cut(self) -> bool {
        self.frame.session.learner.can_cut(self.graph)
    }

    /// `value` as a constant, if the graph can be cut to learn it.
    pub fn learnt(self, value: Value<'g>, what: &str) -> Result<Value<'g>> {
        if value.data().is_some() || !self.can_cut() {
            return Ok(value);
        }
        ensure!(value.elements() <= MAX_LIST, "{what} is {}, which is too long", value.ty());
        Ok(self.graph.constant(self.frame.session.learner.learn(value, what)?))
    }

    /// The shape that the file declares for the output, which an operand that is not known is taken to give.
    /// Where there are stages, an open shape is refused, so that the branch or loop around it is written out.
    pub fn assumed_shape(self, what: &str) -> Result<&'g [usize]> {
        let output = self.output()?;
        if self.frame.session.learner.has_stages() && output.shape_signature.contains(&-1) {
            unsupported!("{what} computed at run time");
        }
        Ok(&output.shape)
    }

    pub fn constant(self, position: usize, what: &str) -> Result<tosac_ir::Tensor> {
        match self.learnt(self.input(position)?, what)?.data() {
            Some(data) => Ok(data),
            None => unsupported!("{what} computed at run time"),
        }
    }

    pub fn ints(self, position: usize, what: &str) -> Result<Vec<i64>> {
        let data = self.constant(position, what)?;
        ensure!(data.dtype().is_integer(), "input {position} ({what}) is {}; expected integers", data.ty());
        ensure!(data.elements() <= MAX_LIST, "input {position} ({what}) is {}, which is too long", data.ty());
        Ok(data.ints())
    }

    pub fn int(self, position: usize, what: &str) -> Result<i64> {
        match self.ints(position, what)?[..] {
            [value] => Ok(value),
            ref values => invalid!("input {position} ({what}) has {} elements; expected one", values.len()),
        }
    }

    /// Exactly `count` integers that are not negative.
    pub fn sizes(self, position: usize, what: &str, count: usize) -> Result<Vec<usize>> {
        let values = self.ints(position, what)?;
        ensure!(
            values.len() == count,
            "input {position} ({what}) has {} elements; expected {count}",
            values.len()
        );
        sizes(&values, what)
    }

    /// An operand that decides the output's shape. If it cannot be learnt, it is taken to be
    /// `from_output` of the shape that the file declares, and the graph checks that.
    pub fn shape_operand(
        self,
        position: usize,
        what: &str,
        from_output: impl FnOnce(&[usize]) -> Option<Vec<usize>>,
    ) -> Result<Vec<usize>> {
        let operand = self.input(position)?;
        if operand.data().is_some() || self.can_cut() {
            return sizes(&self.ints(position, what)?, what);
        }
        let Some(assumed) =
            from_output(self.assumed_shape(what)?).filter(|list| list.len() == operand.elements())
        else {
            unsupported!("{what} computed at run time, for an output whose shape is not declared");
        };
        let expected =
            self.graph.generate(operand.dtype(), &operand.shape(), |index| assumed[index] as i64)?;
        operand
            .equal(expected)?
            .assert(format!("expected {what} of {assumed:?}, which the model was compiled for"))?;
        Ok(assumed)
    }

    /// A number with one element that is the extent of the output's `axis`, on the same terms.
    pub fn static_count(self, count: Value<'g>, axis: usize, what: &str) -> Result<usize> {
        if let Some(data) = self.learnt(count, what)?.data() {
            return Ok(sizes(&data.ints(), what)?[0]);
        }
        let Some(&declared) = self.assumed_shape(what)?.get(axis) else {
            unsupported!("{what} computed at run time, for an output whose shape is not declared");
        };
        count
            .equal(declared as i64)?
            .assert(format!("expected {what} of {declared}, which the model was compiled for"))?;
        Ok(declared)
    }
}

/// The most integers that an operand which lists shapes, axes or sizes may hold.
const MAX_LIST: usize = 1 << 16;

/// Options, by their names in [`super::options`].
impl<'g> Context<'g> {
    fn reading(self, name: &str) -> OptionTable<'g> {
        self.frame.options_read.update(|read| read | 1 << self.operator.options.position(name));
        self.operator.options
    }

    pub fn option<T: Number>(self, name: &str) -> Result<T> {
        self.reading(name).number(name)
    }

    pub fn flag(self, name: &str) -> Result<bool> {
        self.option(name)
    }

    pub fn option_bytes(self, name: &str) -> Result<&'g [u8]> {
        Ok(self.reading(name).vector::<u8>(name)?.bytes())
    }

    pub fn option_floats(self, name: &str) -> Result<Vec<f32>> {
        Ok(self.reading(name).vector(name)?.to_vec())
    }

    pub fn option_list<T: Number + Into<i64>>(self, name: &str) -> Result<Vec<i64>> {
        let list = self.reading(name).vector::<T>(name)?.iter();
        ensure!(list.len() <= MAX_LIST, "its {name} has {} elements, which is too long", list.len());
        Ok(list.map(Into::into).collect())
    }

    /// Options such as strides, which must be at least 1.
    pub fn positive<const N: usize>(self, names: [&str; N], what: &str) -> Result<[usize; N]> {
        let mut values = [0; N];
        for (value, name) in values.iter_mut().zip(names) {
            let found: i32 = self.option(name)?;
            ensure!(found > 0, "it has a {what} of {found}; expected at least 1");
            *value = found as usize;
        }
        Ok(values)
    }
}
