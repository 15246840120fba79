//! What a runtime needs to know to run compiled kernels: which to call, in what order, on which memory.
//!
//! Every kernel has the C type
//! `void (void *const *arguments, void *scratch, int32_t begin, int32_t end)`
//! and computes the tasks `begin..end`. Tasks write disjoint memory, so any split gives the same bits.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The order of calls and the memory that they use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// One run of the model.
    pub steps: Vec<Step>,
    /// Puts the state at its initial value. Runs once on a new arena, and on every reset.
    pub reset: Vec<Step>,
    /// The C name of each kernel, indexed by [`Call::kernel`].
    pub kernels: Vec<String>,
    /// What each call computes, indexed by [`Call::layer`].
    pub layers: Vec<Layer>,
    /// Activations and state.
    pub arena_bytes: usize,
    /// Working memory that each thread needs for itself. Nothing in it lasts between calls.
    pub scratch_bytes: usize,
    /// Alignment of the arena, the scratch and the constants. Inputs and outputs are dense row-major
    /// arrays that need only their element's alignment, and are never read or written past their end.
    pub alignment: usize,
    /// Whether measurement chose the schedules.
    pub tuned: bool,
}

/// A node of the plan's tree. A condition is one byte, true when it is not zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Call(Call),
    If {
        condition: Address,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// Runs `test`, stops unless the condition holds, runs `body`, and repeats.
    While {
        test: Vec<Step>,
        condition: Address,
        body: Vec<Step>,
    },
    /// Ends the run with an error unless the condition holds.
    Assert {
        condition: Address,
        message: String,
    },
}

/// One kernel, applied to its arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub kernel: usize,
    pub arguments: Vec<Address>,
    /// The number of independent pieces of about equal cost.
    pub tasks: usize,
    /// A rough single-thread time for all tasks, to decide whether sharing them out pays.
    pub estimated_ns: u64,
    pub layer: usize,
    /// For a GPU target.
    pub dispatch: Option<Dispatch>,
}

/// How a call meets a GPU's buffers. Each of its tasks is a workgroup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dispatch {
    pub threads: usize,
    /// What the kernel binds or, if its layer falls back to the CPU, every argument in order.
    pub windows: Vec<Portion>,
}

/// The part of an argument that a call uses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Portion {
    /// A position in [`Call::arguments`], and the number of the binding.
    pub argument: usize,
    /// From the argument's address.
    pub start: usize,
    /// A multiple of [`Self::UNIT`], as the size of every buffer must be.
    pub bytes: usize,
}

impl Portion {
    /// The widest access of a shader.
    pub const UNIT: usize = 16;
}

impl Address {
    /// Whether kernels write to the memory that it is in.
    pub fn is_writable(self) -> bool {
        matches!(self, Self::Output(_) | Self::Arena(_))
    }
}

/// Where an argument lives: a model input or output by position, or a byte offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    Input(usize),
    Output(usize),
    Arena(usize),
    Constant(usize),
}

/// A call in the terms of the user's model, for profiles and errors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layer {
    /// The schedule, such as `contraction` or `map`.
    pub schedule: String,
    /// The source operators fused into the call, the main one first.
    pub sources: Vec<SourceOperator>,
    /// Types of the activations read, such as `i8[1,96,96,3]`.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub macs: u64,
    /// The multiplications that it does, which some algorithms make fewer than `macs`.
    #[serde(default)]
    pub multiplications: u64,
    /// Whether the arithmetic is floating point.
    pub float: bool,
    /// Whether it runs on the scalar core, because the target's vectors cannot hold its values.
    pub scalar: bool,
    /// Why it runs on the CPU, although the target is a GPU.
    pub fallback: Option<String>,
    /// Activations and constants read and written, as stored.
    pub bytes: u64,
}

impl Layer {
    /// What to call it in a message.
    pub fn name(&self) -> String {
        match self.sources.first().cloned() {
            Some(SourceOperator { index, operator, name }) => {
                tosac_ir::Origin { index, operator, name }.to_string()
            }
            None => format!("a {} kernel", self.schedule),
        }
    }
}

/// An operator of the model file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceOperator {
    pub index: usize,
    pub operator: String,
    pub name: String,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(at) => write!(f, "input {at}"),
            Self::Output(at) => write!(f, "output {at}"),
            Self::Arena(offset) => write!(f, "arena+{offset}"),
            Self::Constant(offset) => write!(f, "constants+{offset}"),
        }
    }
}

impl Plan {
    /// The kernel that each layer calls.
    pub fn kernels_of_layers(&self) -> Vec<usize> {
        let mut kernels = vec![0; self.layers.len()];
        self.calls().into_iter().for_each(|call| kernels[call.layer] = call.kernel);
        kernels
    }

    /// The calls of a run and of a reset, in no particular order.
    pub fn calls(&self) -> Vec<&Call> {
        let (mut calls, mut pending) = (Vec::new(), vec![&self.steps, &self.reset]);
        while let Some(steps) = pending.pop() {
            for step in steps {
                match step {
                    Step::Call(call) => calls.push(call),
                    Step::If { then: first, otherwise: second, .. }
                    | Step::While { test: first, body: second, .. } => pending.extend([first, second]),
                    Step::Assert { .. } => {}
                }
            }
        }
        calls
    }

    fn print(&self, f: &mut fmt::Formatter<'_>, heading: &str, steps: &[Step], indent: &str) -> fmt::Result {
        writeln!(f, "{indent}{heading}")?;
        let indent = format!("{indent}  ");
        for step in steps {
            match step {
                Step::Call(call) => {
                    let arguments: Vec<String> = call.arguments.iter().map(Address::to_string).collect();
                    let unit = match (&call.dispatch, &self.layers[call.layer].fallback) {
                        (None, _) => "tasks".to_owned(),
                        (Some(_), Some(_)) => "tasks on the CPU".to_owned(),
                        (Some(dispatch), None) => format!("workgroups of {}", dispatch.threads),
                    };
                    let (name, arguments) = (&self.kernels[call.kernel], arguments.join(", "));
                    writeln!(f, "{indent}{name}({arguments}) in {} {unit}", call.tasks)?;
                }
                Step::Assert { condition, message } => writeln!(f, "{indent}assert {condition} {message:?}")?,
                Step::If { condition, then, otherwise } => {
                    self.print(f, &format!("if {condition}"), then, &indent)?;
                    self.print(f, "else", otherwise, &indent)?;
                }
                Step::While { test, condition, body } => {
                    self.print(f, "loop", test, &indent)?;
                    self.print(f, &format!("while {condition}"), body, &indent)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "arena of {} bytes", self.arena_bytes)?;
        if !self.reset.is_empty() {
            self.print(f, "reset", &self.reset, "")?;
        }
        self.print(f, "run", &self.steps, "")
    }
}
