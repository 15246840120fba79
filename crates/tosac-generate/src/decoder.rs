//! From tokens to the logits of the next one. The cache keeps what the last call read, and the next reuses it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use tosac::{DType, Instance, Model, Tensor};

use crate::cache::Past;
use crate::graph::{File, Role, Step};
use crate::{Error, Result};

/// The tokens of a prompt that one run reads.
const CHUNK: usize = 64;
/// Fewer tokens than this are quicker one by one than as a padded chunk.
const LEAST_FOR_CHUNK: usize = 8;

/// An instance of a step, with its buffers.
struct Runner {
    step: Step,
    instance: Instance,
    /// The inputs other than the cache.
    numbers: Vec<Tensor>,
    /// Where the mask has its ones.
    visible: Range<usize>,
    outputs: Vec<Tensor>,
}

impl Runner {
    fn new(file: &File, step: Step, model: &Model) -> Result<Self> {
        let inputs =
            model.inputs().iter().zip(&file.roles).filter(|(_, role)| !matches!(role, Role::Past(..)));
        Ok(Self {
            step,
            instance: model.instance()?,
            numbers: inputs.map(|(info, _)| Tensor::zeros(info.ty.clone())).collect(),
            visible: 0..0,
            outputs: model.outputs().iter().map(|info| Tensor::zeros(info.ty.clone())).collect(),
        })
    }

    /// Adds `tokens` to a cache that holds `past` others. A chunk that they do not fill is padded at its end.
    fn run(&mut self, file: &File, cache: &mut [Past], past: usize, tokens: &[u32]) -> Result<()> {
        let (shift, visible) = (file.shift(self.step, past), file.visible(self.step, past));
        let (mut numbers, mut pasts) = (self.numbers.iter_mut(), cache.iter());
        let mut inputs = Vec::with_capacity(file.roles.len());
        for role in &file.roles {
            if let Role::Past(..) = role {
                inputs.push(pasts.next().expect("each past has its memory").shifted(shift));
                continue;
            }
            let tensor = numbers.next().expect("each other input has its tensor");
            match role {
                Role::Tokens => fill(tensor, 0..tokens.len(), |index| tokens[index] as usize),
                Role::Positions => fill(tensor, 0..self.step.tokens, |index| past + index),
                _ => {
                    fill(tensor, self.visible.clone(), |_| 0);
                    fill(tensor, visible.clone(), |_| 1);
                }
            }
            inputs.push(tensor.bytes());
        }
        self.visible = visible;
        self.instance
            .run_into(&inputs, &mut self.outputs.iter_mut().map(Tensor::bytes_mut).collect::<Vec<_>>())?;
        for (memory, new) in cache.iter_mut().zip(&self.outputs) {
            memory.write(past..past + tokens.len(), new.bytes());
        }
        Ok(())
    }
}

fn fill(tensor: &mut Tensor, indices: Range<usize>, value: impl Fn(usize) -> usize) {
    if tensor.dtype() == DType::I32 {
        let elements: &mut [i32] = tensor.as_mut_slice();
        indices.for_each(|index| elements[index] = value(index) as i32);
    } else {
        let elements: &mut [i64] = tensor.as_mut_slice();
        indices.for_each(|index| elements[index] = value(index) as i64);
    }
}

pub struct Decoder {
    file: File,
    models: HashMap<Step, Model>,
    /// The last instance that read a chunk, and the last that read a single token.
    runners: [Option<Runner>; 2],
    cache: Vec<Past>,
    /// The tokens that are in the cache.
    cached: Vec<u32>,
    vocabulary: usize,
}

impl Decoder {
    /// Compiles the step that every reply needs, and with it packs the weights.
    pub fn new(file: File) -> Result<Self> {
        let step = file.step(1, 0);
        let model = file.compile(step)?;
        let vocabulary = model.outputs().last().expect("it has logits").ty.elements();
        let past = |role: &Role| if let Role::Past(ty, _) = role { Some(Past::new(ty)) } else { None };
        let cache = file.roles.iter().filter_map(past).collect::<Result<_>>()?;
        Ok(Self {
            file,
            models: [(step, model)].into(),
            runners: [None, None],
            cache,
            cached: Vec::new(),
            vocabulary,
        })
    }

    pub fn context(&self) -> usize {
        self.file.context
    }

    /// How many of `tokens` need not be read again. The last always is, for its logits.
    pub fn reusable(&self, tokens: &[u32]) -> usize {
        let before_last = &tokens[..tokens.len().saturating_sub(1)];
        self.cached.iter().zip(before_last).take_while(|(held, token)| held == token).count()
    }

    /// The step that goes on from `past` of `length` tokens, and how many it reads.
    fn next_step(&self, past: usize, length: usize) -> (Step, usize) {
        let before_last = length - 1 - past;
        if before_last >= LEAST_FOR_CHUNK && past + CHUNK < self.context() {
            (self.file.step(CHUNK, past), before_last.min(CHUNK))
        } else {
            (self.file.step(1, past), 1)
        }
    }

    fn check(&self, tokens: &[u32]) -> Result<()> {
        let (length, context, vocabulary) = (tokens.len(), self.context(), self.vocabulary);
        let fault = match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => format!("the prompt has the token {token}, but the model knows only {vocabulary}"),
            None if length == 0 => "the prompt is empty".to_owned(),
            None if length > context => {
                format!("the prompt has {length} tokens, but the context holds {context}")
            }
            None => return Ok(()),
        };
        Err(Error::Input(fault))
    }

    /// Compiles all that is needed to read `prompt`, and then up to `more` tokens one by one.
    pub fn prepare(&mut self, prompt: &[u32], more: usize) -> Result<()> {
        self.check(prompt)?;
        let (mut past, end) = (self.reusable(prompt), prompt.len().saturating_add(more).min(self.context()));
        while past < end {
            let (step, count) = self.next_step(past, prompt.len().max(past + 1));
            self.compile(step)?;
            // One step serves every past up to its capacity.
            past = if past < prompt.len() { past + count } else { step.capacity + 1 };
        }
        Ok(())
    }

    /// Compiles the step that a long prompt starts with.
    pub fn prepare_first_chunk(&mut self) -> Result<()> {
        self.compile(self.next_step(0, self.context()).0)
    }

    fn compile(&mut self, step: Step) -> Result<()> {
        if let Entry::Vacant(entry) = self.models.entry(step) {
            entry.insert(self.file.compile(step)?);
        }
        Ok(())
    }

    /// The logits of the token that follows `tokens`. They do not depend on what the cache held.
    pub fn logits(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        self.check(tokens)?;
        self.cached.truncate(self.reusable(tokens));
        while let past = self.cached.len()
            && past < tokens.len()
        {
            let (step, count) = self.next_step(past, tokens.len());
            self.compile(step)?;
            let runner = match &mut self.runners[usize::from(step.tokens == 1)] {
                Some(runner) if runner.step == step => runner,
                other => other.insert(Runner::new(&self.file, step, &self.models[&step])?),
            };
            runner.run(&self.file, &mut self.cache, past, &tokens[past..][..count])?;
            self.cached.extend(&tokens[past..][..count]);
        }
        let last = self.runners[1].as_ref().expect("the last token is read alone");
        Ok(last.outputs[self.cache.len()].as_slice())
    }
}
