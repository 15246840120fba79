//! The loop IR as shaders.
//!
//! `split` fits a kernel to the adapter's limits. `words` and `quads` leave only 32-bit values and whole words of
//! memory, which every adapter has. `print` then writes the same statements in either language.

mod halves;
mod integers;
mod opencl;
mod print;
mod quads;
mod split;
mod wgsl;
mod words;

use tosac_opt::kernel::{Anchor, Home, Kernel, KernelGraph};
use tosac_target::{Gpu, Language, Target};

use crate::KernelSources;
use crate::link::Placed;
use crate::loops::Function;
use crate::plan::Dispatch;
use crate::schedule::{Scheduled, routine, schedule_threads};
use split::Argument;

/// Schedules a kernel for the adapter or, if it cannot be made to fit, for the CPU.
pub fn place(graph: &KernelGraph, kernel: &Kernel, target: &Target, gpu: &Gpu) -> Placed {
    let arguments = |scheduled: &Scheduled| -> Vec<Argument> {
        let tensors = scheduled.reads.iter().chain([&kernel.destination]).map(|&tensor| Argument {
            bytes: graph.edge(tensor).bytes(),
            writable: !matches!(graph.edge(tensor).home, Home::Input(_) | Home::Constant(_)),
            is_destination: tensor == kernel.destination,
        });
        let data = Argument { bytes: scheduled.data.len(), writable: false, is_destination: false };
        [data].into_iter().chain(tensors).collect()
    };
    let on_cpu = |(function, scheduled): (Function, Scheduled), reason: String| {
        let windows = arguments(&scheduled).iter().zip(0..).map(|(it, number)| it.whole(number)).collect();
        let pieces = vec![(function, Some(Dispatch { threads: 1, windows }))];
        Placed { scheduled, pieces, fallback: Some(reason) }
    };
    if let Anchor::Routine(it) = &kernel.anchor {
        return on_cpu(routine::schedule(graph, kernel, it, target), "its steps follow one another".into());
    }
    let (function, scheduled) = schedule_threads(graph, kernel, target, gpu);
    match split::split(&function, &arguments(&scheduled), gpu) {
        Ok(pieces) => {
            let pieces = pieces.into_iter().map(|(function, dispatch)| (function, Some(dispatch))).collect();
            Placed { scheduled, pieces, fallback: None }
        }
        Err(reason) => on_cpu(schedule_threads(graph, kernel, target, &gpu.serial()), reason),
    }
}

/// Prints the functions that are shaders. In WGSL, each is a module once it follows the prelude.
pub fn shaders(functions: &[Function], names: &[String], gpu: &Gpu) -> KernelSources {
    let syntax: &dyn print::Syntax = match gpu.language {
        Language::Wgsl => &wgsl::Wgsl(gpu),
        Language::OpenCl => &opencl::OpenCl,
    };
    let print = |(function, name): (&Function, &String)| {
        if function.bindings.is_empty() {
            return String::new();
        }
        let mut lowered = words::lower(function);
        quads::join(&mut lowered);
        print::kernel(&lowered, name, syntax)
    };
    let kernels: Vec<String> = functions.iter().zip(names).map(print).collect();
    KernelSources { prelude: print::prelude(&kernels, syntax), kernels }
}
