//! `tosac doctor`: which targets work here. It finds out by running a small model on each.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use tosac::{DType, INTERPRETER, Options, Tensor, TensorType};
use tosac_ir::{Builder, Module, Op};
use tosac_launch::Device;
use tosac_runtime::{Cache, Toolchain};
use tosac_target::Target;

use crate::exit::Outcome;
use crate::model::BackendName;
use crate::output;
use crate::table::{Table, thousands};

#[derive(clap::Args)]
pub struct Arguments {
    /// The backend to try for this machine's own targets
    #[arg(long, value_enum)]
    backend: Option<BackendName>,
    /// The C compiler to try for this machine's own targets
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// Try only this target, and print its finding
    #[arg(long, hide = true)]
    only: Option<String>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Finding {
    target: String,
    works: bool,
    /// What runs it, or what is missing.
    detail: String,
}

#[derive(serde::Serialize)]
struct Listed {
    target: String,
    /// What `--adapter` takes.
    number: usize,
    #[serde(flatten)]
    description: tosac_gpu::Description,
}

/// Why a target has none is in its finding.
fn adapters() -> Vec<Listed> {
    let of_target = |Target { name, gpu, .. }: Target| {
        let found = gpu.and_then(|gpu| tosac_gpu::adapters(gpu.language).ok()).unwrap_or_default();
        (0..).zip(found).map(move |(number, description)| Listed {
            target: name.clone(),
            number,
            description,
        })
    };
    Target::gpus().into_iter().flat_map(of_target).collect()
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let host = Target::host().name;
    let examine = |target: Target| {
        let cc = arguments.cc.iter().filter(|_| target.machine.is_native());
        let backend = arguments.backend.into_iter().filter(|_| target.machine.is_native()).map(Into::into);
        let options = backend.fold(Options::new().target(&target.name), Options::backend);
        let result = try_target(&target, &cc.fold(options, Options::cc));
        let (works, detail) = (result.is_ok(), result.unwrap_or_else(|error| format!("{error:#}")));
        Finding { target: target.name, works, detail }
    };
    if let Some(target) = arguments.only.as_deref().and_then(Target::by_name) {
        return output::print_json(&examine(target)).map(|()| Outcome::Success);
    }
    let mut findings =
        vec![Finding { target: INTERPRETER.into(), works: true, detail: "needs nothing".into() }];
    findings.extend(
        Target::named().map(|it| if it.gpu.is_some() { examine_apart(it.name) } else { examine(it) }),
    );
    let adapters = adapters();
    let cache = match Cache::for_user(None) {
        Ok(cache) => {
            let [used, limit] = [cache.used_bytes(), cache.limit_bytes()].map(|bytes| thousands(bytes >> 20));
            format!("{}, {used} of {limit} MB", cache.folder().display())
        }
        Err(reason) => format!("none, so the C backend and tuning keep nothing: {reason}"),
    };

    if arguments.json {
        output::print_json(
            &json!({ "host": host, "targets": findings, "adapters": adapters, "cache": cache }),
        )?;
    } else {
        let mut table = Table::new(["target", "works", ""]);
        for Finding { target, works, detail } in &findings {
            table.row([
                target.as_str(),
                if *works { "yes" } else { "no" },
                &detail.lines().take(2).collect::<Vec<_>>().join(" "),
            ]);
        }
        let mut listing = Table::new(["target", ">adapter", ""]);
        for Listed { target, number, description } in &adapters {
            listing.row([target.clone(), number.to_string(), description.to_string()]);
        }
        let listing = if adapters.is_empty() { String::new() } else { format!("{listing}\n") };
        output::print(format!("{table}\n{listing}host   {host}\ncache  {cache}"))?;
    }
    let host_works = findings.iter().any(|finding| finding.target == host && finding.works);
    Ok(if host_works { Outcome::Success } else { Outcome::Finding })
}

/// A GPU's driver may end the process that calls it, as PoCL does without a linker.
fn examine_apart(target: String) -> Finding {
    let ask = || {
        let words = crate::own_command()?;
        let done = Command::new(&words[0]).args(&words[1..]).args(["doctor", "--only", &target]).output()?;
        let complaint = String::from_utf8_lossy(&done.stderr);
        ensure!(done.status.success(), "the driver stopped ({}):\n{}", done.status, complaint.trim());
        // A driver may print before the finding does.
        let printed = String::from_utf8_lossy(&done.stdout);
        Ok(serde_json::from_str(&printed[printed.rfind("{\n").unwrap_or(0)..])?)
    };
    ask().unwrap_or_else(|error| Finding {
        target: target.clone(),
        works: false,
        detail: format!("{error:#}"),
    })
}

/// Doubles some numbers on the target, and says what built and ran that.
fn try_target(target: &Target, options: &Options) -> Result<String> {
    let ty = TensorType::new(DType::I32, [64]);
    let mut builder = Builder::new();
    let input = builder.input(ty.clone())?;
    let doubled = builder.op(Op::Add, &[input, input])?;
    let model = tosac::graph::compile(&Module::new(builder.finish(&[doubled])), options)?;
    let outputs = model.instance()?.run(&[Tensor::from_ints(ty, 0..64)])?;
    ensure!(outputs[0].ints().into_iter().eq((0..128).step_by(2)), "the test model gave wrong results");

    if let Some(adapter) = model.adapter() {
        return Ok(adapter.to_owned());
    }
    if model.device().0 == Device::Local
        && tosac::generate::backend(target, options)? == tosac::Backend::Native
    {
        return Ok("native".to_owned());
    }
    let toolchain = Toolchain::new(target.clone(), options)?;
    let emulated = if model.device().0 == Device::Qemu { ", under qemu" } else { "" };
    Ok(format!("{}{emulated}", toolchain.compiler.version()))
}
