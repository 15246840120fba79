//! Seeded random modules with their inputs and right answers, for testing whatever else runs or rewrites graphs.
//!
//! ```
//! use tosac_interp::Interpreter;
//! use tosac_interp::random::{Case, Options};
//!
//! let case = Case::generate(7, &Options::default());
//! let mut subject = Interpreter::new(case.module.clone())?;
//! for run in &case.runs {
//!     run.check(&subject.run(&run.inputs)?)?;
//! }
//! # Ok::<(), tosac_ir::Error>(())
//! ```
//!
//! Integer results must be equal. Float results must lie within a bound that is derived from the operators that
//! made them. A float decides an integer (by a cast, a comparison or `argmax`) or is rounded to a whole number only
//! if it comes from data movement and IEEE operations, which must then be rounded one by one.
//! `format!("{:#}", case.module)` parses back, for keeping a failure as a test.

mod control;
mod data;
mod elementwise;
mod generator;
mod layout;
mod network;
mod ordered;
mod tolerance;
mod window;

use tosac_ir::{DType, Module, Result, Tensor, bail, ensure};

use crate::Interpreter;
use generator::Generator;

/// What kind of graph to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Any operators on any types and shapes, feeding one another where they fit.
    Operators,
    /// Layers as converters write them: convolutions with their rescale and clamp, pools, residual adds and so on.
    Network,
    /// A network, then operators on its tensors.
    Mixed,
    /// Mostly operators that go step by step, which the other styles lack: sorts, suppression and so on.
    Ordered,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub style: Style,
    /// The element types to draw from. `bool`, `i8` and `i32` appear regardless, as do the wider results of
    /// `i16` operators. Without a float type here, a module has no floats.
    pub dtypes: Vec<DType>,
    /// Operators or layers; most are several nodes.
    pub steps: usize,
    /// The largest height or width of an input.
    pub max_extent: usize,
    /// The largest channel count, or last extent, of an input or a layer.
    pub max_channels: usize,
    /// Whether to use `cond_if`, `while_loop`, `assert` and variables.
    pub control_flow: bool,
}

impl Default for Options {
    fn default() -> Self {
        let dtypes = DType::ALL.into_iter().filter(|&dtype| dtype != DType::Shape).collect();
        Self { style: Style::Mixed, dtypes, steps: 8, max_extent: 12, max_channels: 40, control_flow: true }
    }
}

impl Options {
    /// The same without floats.
    pub fn integer_only(mut self) -> Self {
        self.dtypes.retain(|dtype| !dtype.is_float());
        self
    }
}

/// A module, and runs to make in order on one instance of it: several if it has state.
#[derive(Clone, Debug)]
pub struct Case {
    pub module: Module,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub inputs: Vec<Tensor>,
    /// The interpreter's outputs.
    pub expected: Vec<Tensor>,
    /// For each output, how far each element may be off.
    bounds: Vec<Vec<f64>>,
}

impl Case {
    pub fn generate(seed: u64, options: &Options) -> Self {
        let (module, inputs) = Generator::generate(seed, options).expect("the generator builds valid graphs");
        let mut interpreter = Interpreter::new(module.clone()).expect("the generator builds valid modules");
        let runs =
            inputs.into_iter().map(|inputs| Run::record(&mut interpreter, inputs)).collect::<Result<_>>();
        Self { module, runs: runs.expect("generated inputs pass every assertion") }
    }
}

impl Run {
    fn record(interpreter: &mut Interpreter, inputs: Vec<Tensor>) -> Result<Self> {
        let mut values = vec![None; interpreter.module().graph.value_count()];
        let expected =
            interpreter.run_observed(&inputs, &mut |id, value| values[id.index()] = Some(value.clone()))?;
        let values: Vec<Tensor> = values.into_iter().flatten().collect();
        Ok(Self { inputs, expected, bounds: tolerance::of_outputs(&interpreter.module().graph, &values)? })
    }

    /// Compares outputs with the expected ones, and describes the first that is wrong.
    pub fn check(&self, outputs: &[Tensor]) -> Result<()> {
        ensure!(
            outputs.len() == self.expected.len(),
            "{} outputs; expected {}",
            outputs.len(),
            self.expected.len()
        );
        for (index, ((found, expected), bounds)) in
            outputs.iter().zip(&self.expected).zip(&self.bounds).enumerate()
        {
            let ty = expected.ty();
            ensure!(found.ty() == ty, "output {index} is {}; expected {ty}", found.ty());
            let is_wrong =
                |&at: &usize| !tolerance::accepts(ty.dtype, found.get(at), expected.get(at), bounds[at]);
            if let [first, others @ ..] = &(0..ty.elements()).filter(is_wrong).collect::<Vec<_>>()[..] {
                let place: Vec<usize> =
                    ty.strides().iter().zip(&ty.shape).map(|(step, n)| first / step % n).collect();
                bail!(
                    "output {index} ({ty}) has {} at {place:?}; expected {} ± {:.1e}; {} more are wrong",
                    found.get(*first),
                    expected.get(*first),
                    bounds[*first],
                    others.len(),
                );
            }
        }
        Ok(())
    }
}
