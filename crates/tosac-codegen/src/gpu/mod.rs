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

use tosac_opt::kernel::{Anchor, Home, Kernel};
use tosac_target::{Gpu, Language, Target};

use crate::loops::Function;
use crate::lower::{Needs, Placed, Setting, lower};
use crate::plan::Dispatch;
use crate::{KernelSources, Variant};
use split::Argument;

/// Schedules a kernel for the adapter or, if it cannot be made to fit, for the CPU.
pub fn place(setting: Setting, kernel: &Kernel, gpu: &Gpu) -> Placed {
    let graph = setting.graph;
    let arguments = |needs: &Needs| -> Vec<Argument> {
        let tensors = needs.reads.iter().chain([&kernel.destination]).map(|&tensor| Argument {
            bytes: graph.edge(tensor).bytes(),
            writable: !matches!(graph.edge(tensor).home, Home::Input(_) | Home::Constant(_)),
            is_destination: tensor == kernel.destination,
        });
        let tables = Argument { bytes: needs.reserved.tables.len(), writable: false, is_destination: false };
        [tables].into_iter().chain(tensors).collect()
    };
    let split = || {
        if let Anchor::Routine(_) = kernel.anchor {
            return Err("its steps follow one another".to_owned());
        }
        let (function, needs) = lower(setting, &[kernel], Variant::default());
        Ok((split::split(&function, &arguments(&needs), gpu)?, needs))
    };
    match split() {
        Ok((pieces, needs)) => {
            let pieces = pieces.into_iter().map(|(function, dispatch)| (function, Some(dispatch))).collect();
            Placed { needs, pieces, fallback: None }
        }
        Err(reason) => {
            let target = &Target::on(gpu.serial());
            let (mut function, needs) = lower(Setting { target, ..setting }, &[kernel], Variant::default());
            function.resolve_multiply_adds(false);
            let windows = arguments(&needs).iter().zip(0..).map(|(it, number)| it.whole(number)).collect();
            let pieces = vec![(function, Some(Dispatch { threads: 1, windows }))];
            Placed { needs, pieces, fallback: Some(reason) }
        }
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
