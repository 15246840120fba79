//! Kernels and their dispatch plan as files, for a host program of the user's own.

use serde_json::{Value, json};
use tosac_codegen::Program;
use tosac_codegen::plan::{Address, Plan, Portion, Step};
use tosac_target::Language;

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Wgsl,
    SpirV,
    Msl,
    OpenCl,
}

impl Format {
    /// What the program must be compiled to.
    pub fn language(self) -> Language {
        if self == Self::OpenCl { Language::OpenCl } else { Language::Wgsl }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Wgsl => "wgsl",
            Self::SpirV => "spv",
            Self::Msl => "metal",
            Self::OpenCl => "cl",
        }
    }

    fn translate(self, text: String) -> Result<Vec<u8>> {
        match self {
            Self::Wgsl | Self::OpenCl => Ok(text.into_bytes()),
            #[cfg(feature = "drivers")]
            Self::SpirV => crate::translate::spirv(&text),
            #[cfg(feature = "drivers")]
            Self::Msl => crate::translate::msl(&text),
            #[cfg(not(feature = "drivers"))]
            _ => Err(crate::Error::NotBuilt),
        }
    }
}

/// Files by their names: one for each kernel, `constants.bin` and `plan.json`, which starts with the fields of `header`.
pub fn export(program: &Program, format: Format, mut header: Value) -> Result<Vec<(String, Vec<u8>)>> {
    let (plan, shaders) = (&program.plan, program.shaders().expect("the program is for a GPU"));
    let mut files = Vec::new();
    for (number, (name, text)) in plan.kernels.iter().zip(&shaders.kernels).enumerate() {
        files.push(if text.is_empty() {
            let source = program.kernel_source(number);
            (format!("{name}.c"), (source.prelude + &source.kernels[0]).into_bytes())
        } else {
            (
                format!("{name}.{}", format.extension()),
                format.translate(format!("{}\n{text}", shaders.prelude))?,
            )
        });
    }
    let names: Vec<&str> = files.iter().map(|file| &*file.0).collect();
    header["arena_bytes"] = plan.arena_bytes.max(1).next_multiple_of(Portion::UNIT).into();
    header["reset"] = steps(plan, &names, &plan.reset);
    header["run"] = steps(plan, &names, &plan.steps);
    files.push(("plan.json".to_owned(), format!("{header:#}\n").into_bytes()));
    files.push(("constants.bin".to_owned(), program.constants.to_vec()));
    Ok(files)
}

fn place(address: Address, start: usize) -> Value {
    let (buffer, offset) = match address {
        Address::Input(number) => (format!("input{number}"), 0),
        Address::Output(number) => (format!("output{number}"), 0),
        Address::Arena(offset) => ("arena".to_owned(), offset),
        Address::Constant(offset) => ("constants".to_owned(), offset),
    };
    json!({ "buffer": buffer, "offset": offset + start })
}

fn steps(plan: &Plan, files: &[&str], all: &[Step]) -> Value {
    let inside = |block: &[Step]| steps(plan, files, block);
    let step = |step: &Step| match step {
        Step::Call(call) => {
            let dispatch = call.dispatch.as_ref().expect("the plan is for a GPU");
            let binding = |window: &Portion| {
                let address = call.arguments[window.argument];
                let mut binding = place(address, window.start);
                binding["binding"] = window.argument.into();
                binding["bytes"] = window.bytes.into();
                binding["writable"] = address.is_writable().into();
                binding
            };
            json!({
                "step": if plan.layers[call.layer].fallback.is_some() { "cpu" } else { "dispatch" },
                "kernel": plan.kernels[call.kernel],
                "file": files[call.kernel],
                "workgroups": call.tasks,
                "threads": dispatch.threads,
                "bindings": dispatch.windows.iter().map(binding).collect::<Value>(),
                "operators": plan.layers[call.layer].sources,
            })
        }
        Step::If { condition, then, otherwise } => {
            json!({ "step": "if", "condition": place(*condition, 0), "then": inside(then), "else": inside(otherwise) })
        }
        Step::While { test, condition, body } => {
            json!({ "step": "while", "test": inside(test), "condition": place(*condition, 0), "body": inside(body) })
        }
        Step::Assert { condition, message } => {
            json!({ "step": "assert", "condition": place(*condition, 0), "message": message })
        }
    };
    all.iter().map(step).collect()
}
