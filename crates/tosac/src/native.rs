//! Compiling for this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tosac_codegen::{Built, Program, Shelf, Shelved};
use tosac_ir::Module;
use tosac_runtime::{Executable, Library};
use tosac_target::Target;

use crate::backend::Maker;
use crate::code::{Code, Compiled};
use crate::device::Probes;
use crate::interface::Interface;
use crate::program::{with_shelf, with_variants};
use crate::{Options, Result, tune};

/// One of a session's graphs as machine code, and its kernels on the shelf. It has no state, and is not tuned.
pub(crate) fn compile_with(
    shelf: &Shelf,
    module: &Module,
    target: &Target,
    options: &Options,
) -> Result<(Compiled, Vec<Arc<Built>>)> {
    let Shelved { plan, constants, code, kernels } = with_shelf(shelf, module, target, options)?;
    let (library, interface) =
        (Library::from_code(&tosac_native::join(code, &plan.kernels))?, Interface::of(module));
    let (inputs, outputs) = interface.sizes();
    let code = Code::Native(Arc::new(Executable::new(library, plan, constants, inputs, outputs)?));
    let (interface, target) = (Arc::new(interface), target.name.clone());
    Ok((Compiled { interface, code, target, threads: options.threads, cached: false }, kernels))
}

pub(crate) fn compile(
    module: &Module,
    interface: Interface,
    maker: &Maker,
    options: &Options,
) -> Result<Compiled> {
    // Progress is reported exactly when the C compiler or the tuner has work.
    let had_work = Arc::new(AtomicBool::new(false));
    let (noticed, report) = (Arc::clone(&had_work), options.progress.clone());
    let options = &options.clone().on_progress(move |done, steps| {
        noticed.store(true, Ordering::Relaxed);
        report.0(done, steps);
    });

    let target = maker.target();
    let mut program = with_variants(module, target, options, Probes::None, &[])?;
    let mut draft = maker.draft(&program);
    if let Some(winners) = tune::winners(module, &program, &draft, maker, options)? {
        program = with_variants(module, target, options, Probes::None, &winners)?;
        (program.plan.tuned, draft) = (true, maker.draft(&program));
    }
    let (Program { plan, constants, .. }, (inputs, outputs)) = (program, interface.sizes());
    let executable = Executable::new(draft.load(options)?, plan, constants, inputs, outputs)?;
    Ok(Compiled {
        interface: Arc::new(interface),
        code: Code::Native(Arc::new(executable)),
        target: target.name.clone(),
        threads: options.threads,
        cached: matches!(maker, Maker::C(_)) && !had_work.load(Ordering::Relaxed),
    })
}
