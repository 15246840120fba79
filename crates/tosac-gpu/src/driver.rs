//! What wgpu and OpenCL are asked to do.
#![cfg_attr(not(feature = "drivers"), allow(dead_code))]

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use tosac_codegen::KernelSources;
use tosac_target::Gpu;

use crate::Result;

/// Positions in a buffer are signed 32-bit numbers.
pub const MOST_BINDING_BYTES: u64 = (1 << 31) - 256;

/// The kinds of adapter, the most wanted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Discrete,
    Integrated,
    Other,
    /// A driver that runs shaders on the CPU.
    Software,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Description {
    pub name: String,
    /// Such as `Vulkan`, with the driver's name and version.
    pub driver: String,
    pub class: Class,
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}; {})", self.name, self.driver, format!("{:?}", self.class).to_lowercase())
    }
}

pub type Opened = (Gpu, Arc<dyn Device>);

/// An adapter that a driver has listed.
pub struct Found {
    pub description: Description,
    pub open: Box<dyn FnOnce() -> Result<Opened>>,
}

/// Part of a buffer. An instance's own buffers are numbered first, and then those of the constants.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub buffer: usize,
    pub start: usize,
    pub bytes: usize,
}

/// One kernel, applied to its buffers.
pub struct Dispatch {
    pub kernel: usize,
    pub groups: usize,
    pub threads: usize,
    pub bindings: Vec<Binding>,
}

pub struct Binding {
    pub number: usize,
    pub writable: bool,
    pub slice: Slice,
}

/// What a device builds once for all of a model's instances.
pub struct Parts<'a> {
    pub sources: &'a KernelSources,
    pub names: &'a [String],
    pub dispatches: &'a [Dispatch],
    /// Each is a multiple of 16 bytes.
    pub constants: Vec<&'a [u8]>,
}

#[derive(Clone, Copy)]
pub enum Command {
    /// By position in [`Parts::dispatches`].
    Dispatch(usize),
    Read(Slice),
}

/// Gets the number of a [`Command::Read`] among the reads of its submission, and the bytes.
pub type Deliver<'a> = &'a mut dyn FnMut(usize, &[u8]);

pub trait Device: Send + Sync {
    fn build(&self, parts: &Parts) -> Result<Box<dyn Module>>;

    fn is_lost(&self) -> bool;

    /// Makes the device fail as if it had been unplugged, where the driver can.
    fn destroy(&self) {}
}

pub trait Module: Send + Sync {
    /// An instance with zeroed buffers of these sizes, each a multiple of 16 bytes.
    fn instance(&self, buffers: &[usize], dispatches: &[Dispatch]) -> Result<Box<dyn Instance>>;
}

pub trait Instance: Send + Sync {
    /// Takes effect before the next submission. It may spoil the rest of the last word.
    fn write(&mut self, slice: Slice, bytes: &[u8]) -> Result<()>;

    /// Runs the commands in order, and waits for them. If `timed`, gives each dispatch's span, in nanoseconds of the
    /// device's clock.
    fn submit(&mut self, commands: &[Command], timed: bool, deliver: Deliver) -> Result<Vec<Range<u64>>>;
}
