//! When each thread worked on each call of one run.

use std::ops::Range;

/// One run. Times are nanoseconds from its start.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub total_ns: u64,
    /// In the order that they ran. A call inside a loop appears once for each turn.
    pub calls: Vec<CallProfile>,
    /// Empty unless the model was compiled with probes around its loops.
    pub loops: Vec<LoopProfile>,
}

/// One loop inside a layer's kernel, summed over a run.
#[derive(Clone, Debug)]
pub struct LoopProfile {
    pub layer: usize,
    pub name: String,
    pub entries: u64,
    pub total_ns: u64,
}

/// One call, as the calling thread saw it: from handing out the tasks until the last was done.
#[derive(Clone, Debug)]
pub struct CallProfile {
    /// Indexes the plan's layers.
    pub layer: usize,
    /// Indexes the plan's kernels.
    pub kernel: usize,
    pub tasks: usize,
    pub start_ns: u64,
    pub end_ns: u64,
    /// In the order of their tasks. A thread may have none, or several.
    pub spans: Vec<Span>,
}

/// A range of a call's tasks on one thread. Thread 0 is the caller's.
#[derive(Clone, Debug)]
pub struct Span {
    pub thread: usize,
    pub tasks: Range<usize>,
    pub start_ns: u64,
    pub end_ns: u64,
}
