//! AVX-512 code as real instructions on any x86 machine, through the emulator of `../shared/tools/avx512`.

use std::error::Error;
use std::fs;
use std::process::Command;

use tosac::device::Probes;
use tosac::generate::generate;
use tosac::{Options, Tensor};
use tosac_interp::random::Case;
use tosac_runtime::{Toolchain, WorkFolder};
use tosac_target::Target;

const EMULATOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/tools/avx512/run.sh");

const PRELUDE: &str = r#"#include "model.h"
#define BUFFER static __attribute__((aligned(MODEL_ARENA_ALIGNMENT))) unsigned char
BUFFER arena[MODEL_ARENA_BYTES];
void say(const char *);
static void show(const unsigned char *bytes, int count) {
    for (int i = 0; i < count; i++) say((char[]){'a' + bytes[i] / 16, 'a' + bytes[i] % 16, 0});
    say(".\n");
}
"#;

/// A program that makes the case's runs, and prints each output on a line.
fn driver(case: &Case) -> String {
    let mut text = format!("{PRELUDE}int main(void) {{\nmodel_reset(arena);\n");
    for run in &case.runs {
        let (mut buffers, mut arguments, mut shown) = (String::new(), String::new(), String::new());
        for (number, input) in run.inputs.iter().enumerate() {
            let bytes: String = input.bytes().iter().map(|byte| format!("{byte},")).collect();
            buffers += &format!("BUFFER input{number}[] = {{{bytes}0}};\n");
            arguments += &format!(", (void *)input{number}");
        }
        for (number, ty) in case.module.graph.types(case.module.graph.outputs()).iter().enumerate() {
            buffers += &format!("BUFFER output{number}[{}];\n", ty.bytes() + 1);
            arguments += &format!(", (void *)output{number}");
            shown += &format!("show(output{number}, {});\n", ty.bytes());
        }
        text += &format!("{{\n{buffers}if (model_run(arena{arguments})) return 1;\n{shown}}}\n");
    }
    text + "}\n"
}

pub fn check(case: &Case) -> Result<(), Box<dyn Error>> {
    // Bochs 2.7 gets gathers wrong that are indexed by the upper sixteen registers.
    let upper: String = (16..32).map(|register| format!(" -ffixed-xmm{register}")).collect();
    let options = Options::new().cc("gcc").cflags(format!("-fno-stack-protector{upper}"));
    let text = generate(&case.module, &Target::x86_avx512(), &options, Probes::None)?.standalone("model")?;
    let folder = WorkFolder::new()?;
    let [header, source, object, main] =
        ["model.h", "model.c", "model.o", "main.c"].map(|name| folder.path().join(name));
    fs::write(header, text.header)?;
    fs::write(&source, text.source)?;
    fs::write(&main, driver(case))?;
    Toolchain::new(Target::x86_avx512(), &options)?.compile(&folder, &["-c"], &source, &object)?;

    let done = Command::new(EMULATOR).args([main, object]).output()?;
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    let printed = String::from_utf8(done.stdout)?;
    let mut lines = printed.lines();
    for run in &case.runs {
        let mut outputs = Vec::new();
        for ty in case.module.graph.types(case.module.graph.outputs()) {
            let (digits, _) =
                lines.next().ok_or("the run stopped")?.split_once('.').ok_or("a line is cut")?;
            let byte = |pair: &[u8]| (pair[0] - b'a') << 4 | (pair[1] - b'a');
            outputs.push(Tensor::from_slice(ty, &digits.as_bytes().chunks(2).map(byte).collect::<Vec<_>>()));
        }
        run.check(&outputs)?;
    }
    Ok(())
}
