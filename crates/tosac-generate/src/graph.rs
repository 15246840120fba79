//! From a decoder's ONNX file to the graph of one step, which reads the cache in place and gives only its new rows.

use std::error::Error as StdError;
use std::ops::Range;
use std::path::PathBuf;

use tosac::{DType, Model, Options, TensorType};
use tosac_ir::{Builder, Graph, Module, Op, ValueId};
use tosac_onnx::{Extent, Port};

use crate::config::{self, Config};
use crate::{Error, Result};

/// The least past that a graph with [`Attention::Padded`] is compiled for.
const LEAST_CAPACITY: usize = 256;

/// What is wrong with the file.
type Fault = Box<dyn StdError>;

/// How a graph of fixed shapes serves a past of any length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attention {
    /// `GroupQueryAttention` counts the ones of the mask and reads that many rows, so one graph serves all lengths.
    Counted,
    /// The file joins the past and the new rows, and reads them all. The past is padded on the left, as in a batch of
    /// unequal prompts, up to a capacity that doubles.
    Padded,
}

/// What an input of the file takes.
pub enum Role {
    Tokens,
    Mask,
    Positions,
    /// Has the type for the whole context, and the position of the output that continues it.
    Past(TensorType, usize),
}

/// What one compiled graph is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    pub tokens: usize,
    /// The rows of each past that it is given.
    pub capacity: usize,
}

pub struct File {
    pub path: PathBuf,
    pub attention: Attention,
    /// One for each input.
    pub roles: Vec<Role>,
    /// The most tokens that a prompt and its reply may have together.
    pub context: usize,
    logits: usize,
    model: tosac_onnx::Model,
    options: Options,
}

impl File {
    /// Reads the file, for a context of at most `context` tokens.
    pub fn open(path: PathBuf, config: &Config, options: &Options, context: usize) -> Result<Self> {
        let model = tosac::graph::read_onnx(&path)?;
        let (file, in_file) = (&model, |fault: Fault| Error::in_file(&path, fault));
        let is_counted = file.operator_counts().iter().any(|it| it.0 == "com.microsoft.GroupQueryAttention");
        let attention = if is_counted { Attention::Counted } else { Attention::Padded };
        let role = |port| role(file, port, &config.decoder);
        let mut roles: Vec<Role> = file.inputs().map(role).collect::<Result<_, _>>().map_err(in_file)?;
        check_roles(&roles, attention, &config.decoder.inputs).map_err(in_file)?;
        let logits = output(file, &config.decoder.outputs.logits).map_err(in_file)?;

        let mut pasts: Vec<&mut TensorType> = roles
            .iter_mut()
            .filter_map(|it| if let Role::Past(ty, _) = it { Some(ty) } else { None })
            .collect();
        let context =
            pasts.iter().map(|ty| tosac_ir::limits::MAX_BYTES / ty.bytes()).fold(context, usize::min);
        for ty in &mut pasts {
            let axis = row_axis(ty);
            ty.shape[axis] = context;
        }
        Ok(Self { path, attention, roles, context, logits, model, options: options.clone() })
    }

    /// The step that puts `tokens` after `past` others. They must fit the context.
    pub fn step(&self, tokens: usize, past: usize) -> Step {
        let capacity = match self.attention {
            Attention::Counted => self.context,
            Attention::Padded => past.next_power_of_two().max(LEAST_CAPACITY).min(self.context - tokens),
        };
        Step { tokens, capacity }
    }

    /// The row at which a step expects the first of `past` tokens.
    pub fn shift(&self, step: Step, past: usize) -> usize {
        if self.attention == Attention::Padded { step.capacity - past } else { 0 }
    }

    /// Where the mask has ones.
    pub fn visible(&self, step: Step, past: usize) -> Range<usize> {
        let shift = self.shift(step, past);
        shift..shift + past + step.tokens
    }

    /// Its inputs are the file's, with each past as long as the context. Its outputs are the new rows of each past
    /// and then, if it takes a single token, the logits as `f32`.
    pub fn compile(&self, step: Step) -> Result<Model> {
        let in_file = |fault: Fault| Error::in_file(&self.path, fault);
        let check = || self.model.check_unchanged().map_err(|error| in_file(error.into()));
        check()?;
        let module = self.module(step).map_err(in_file)?;
        let model = tosac::graph::compile(&module, &self.options).map_err(|error| match error.kind() {
            tosac::ErrorKind::Model => in_file(error.into()),
            _ => error.into(),
        });
        check().and(model)
    }

    fn shape(&self, role: &Role, Step { tokens, capacity }: Step) -> Vec<usize> {
        match role {
            Role::Tokens | Role::Positions => vec![1, tokens],
            Role::Mask if self.attention == Attention::Padded => vec![1, capacity + tokens],
            Role::Mask => vec![1, capacity],
            Role::Past(ty, _) => with_rows(ty, capacity),
        }
    }

    fn module(&self, step: Step) -> Result<Module, Fault> {
        let file = &self.model;
        let shape = |(port, role): (&Port, _)| (port.name.clone(), self.shape(role, step));
        let shapes = file.inputs().zip(&self.roles).map(shape).collect();
        let whole = file.legalize(&tosac_onnx::Options { shapes, seed: 0 })?;

        let mut builder = Builder::new();
        let mut inputs = Vec::new();
        for (role, ty) in self.roles.iter().zip(whole.graph.types(whole.graph.inputs())) {
            inputs.push(match role {
                Role::Past(ty, _) => {
                    let past = builder.input(ty.clone())?;
                    builder.slice_axis(past, row_axis(ty), 0, step.capacity)?
                }
                _ => builder.input(ty)?,
            });
        }
        let results = builder.inline(&whole.graph, &inputs)?;

        let (mut outputs, mut ports) = (Vec::new(), Vec::new());
        for role in &self.roles {
            let Role::Past(ty, position) = role else { continue };
            let port = &whole.outputs[*position];
            let rows = self.new_rows(&mut builder, results[*position], ty, step);
            outputs.push(rows.map_err(|fault| format!("output {:?} {fault}", port.name))?);
            ports.push(port.clone());
        }
        if step.tokens == 1 {
            let ty = builder.ty(results[self.logits]);
            if !ty.dtype.is_float() || ty.elements() == 0 || ty.shape.last() != Some(&ty.elements()) {
                return Err(format!("the logits of one token are {ty}; expected one row of floats").into());
            }
            outputs.push(builder.cast(results[self.logits], DType::F32)?);
            ports.push(whole.outputs[self.logits].clone());
        }
        Ok(Module { graph: builder.finish(&outputs).pruned(), outputs: ports, ..whole })
    }

    /// What `present` has and its past has not.
    fn new_rows(
        &self,
        builder: &mut Builder,
        present: ValueId,
        past: &TensorType,
        step: Step,
    ) -> Result<ValueId, Fault> {
        let with_rows = |rows| TensorType::new(past.dtype, with_rows(past, rows));
        let expected = with_rows(self.shape(&Role::Mask, step)[1]);
        if *builder.ty(present) != expected {
            return Err(format!("is {}; expected {expected}", builder.ty(present)).into());
        }
        Ok(match self.attention {
            Attention::Padded => builder.slice_axis(present, row_axis(past), step.capacity, step.tokens)?,
            Attention::Counted => {
                let rows = scattered(builder.graph(), present).ok_or("does not come from an attention")?;
                builder.reshape(rows, &with_rows(step.tokens).shape)?
            }
        })
    }
}

/// The rows that were scattered into a tensor to give `value`.
fn scattered(graph: &Graph, mut value: ValueId) -> Option<ValueId> {
    loop {
        let node = graph.node(graph.producer(value)?);
        match node.op {
            Op::Reshape => value = node.inputs[0],
            Op::Scatter => return Some(node.inputs[2]),
            _ => return None,
        }
    }
}

fn row_axis(past: &TensorType) -> usize {
    past.rank() - 2
}

fn with_rows(past: &TensorType, rows: usize) -> Vec<usize> {
    let mut shape = past.shape.clone();
    shape[row_axis(past)] = rows;
    shape
}

fn output(file: &tosac_onnx::Model, name: &str) -> Result<usize, Fault> {
    let position = file.outputs().iter().position(|port| port.name == name);
    position.ok_or_else(|| format!("there is no output {name:?}, which genai_config.json names").into())
}

/// A past gets a single row.
fn role(file: &tosac_onnx::Model, port: &Port, decoder: &config::Decoder) -> Result<Role, Fault> {
    let dtype = port.element.dtype()?;
    if let Some(present) = decoder.present_for(&port.name) {
        let ty = past_shape(port, decoder).map(|shape| TensorType::new(dtype, shape));
        let ty = ty.filter(|ty| ty.check().is_ok() && ty.elements() > 0);
        let ty = ty.ok_or_else(|| format!("input {port} is not [batch, heads, tokens, head size]"))?;
        return Ok(Role::Past(ty, output(file, &present)?));
    }
    let role = match &port.name {
        name if *name == decoder.inputs.input_ids => Role::Tokens,
        name if *name == decoder.inputs.attention_mask => Role::Mask,
        name if *name == decoder.inputs.position_ids => Role::Positions,
        _ => return Err(format!("input {port} is none of the tokens, mask, positions and cache").into()),
    };
    if !matches!(dtype, DType::I32 | DType::I64) {
        return Err(format!("input {port} is neither i32 nor i64").into());
    }
    Ok(role)
}

/// The shape for one token. Keys and values that share a tensor are an axis in front.
fn past_shape(port: &Port, decoder: &config::Decoder) -> Option<Vec<usize>> {
    let fixed = |extent: &Extent| if let Extent::Fixed(extent) = extent { Some(*extent) } else { None };
    let [outer @ .., _batch, heads, _tokens, size] = &port.shape.as_ref()?[..] else { return None };
    let inner =
        [Some(1), fixed(heads).or(decoder.num_key_value_heads), Some(1), fixed(size).or(decoder.head_size)];
    outer.iter().map(fixed).chain(inner).collect()
}

fn check_roles(roles: &[Role], attention: Attention, names: &config::Inputs) -> Result<(), Fault> {
    let lacks = |is_it: fn(&Role) -> bool| !roles.iter().any(is_it);
    let name = if lacks(|role| matches!(role, Role::Tokens)) {
        &names.input_ids
    } else if lacks(|role| matches!(role, Role::Past(..))) {
        return Err("no input is a past key or value; export the decoder with its cache".into());
    } else if lacks(|role| matches!(role, Role::Mask)) {
        &names.attention_mask
    } else if attention == Attention::Padded && lacks(|role| matches!(role, Role::Positions)) {
        &names.position_ids
    } else {
        return Ok(());
    };
    Err(format!("there is no input {name:?}; export the decoder with it").into())
}
