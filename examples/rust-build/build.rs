//! Has the `tosac` command build the model as a static library, and passes on the header's numbers.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const MODEL: &str = "../digits/digits.tflite";

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let mut tosac = Command::new(env::var("TOSAC").unwrap_or("tosac".into()));
    tosac.args(["compile", MODEL, "--target", "generic", "--emit", "lib", "--name", "digits", "-o"]);
    if !tosac.arg(&folder).status()?.success() {
        return Err("tosac could not compile the model".into());
    }

    let header = fs::read_to_string(folder.join("digits.h"))?;
    let constant = |line: &str| {
        let (name, value) = line.strip_prefix("#define DIGITS_")?.split_once(' ')?;
        Some(format!("pub const {name}: usize = {};\n", value.parse::<usize>().ok()?))
    };
    fs::write(folder.join("digits.rs"), header.lines().filter_map(constant).collect::<String>())?;

    println!("cargo::rerun-if-changed={MODEL}");
    println!("cargo::rerun-if-env-changed=TOSAC");
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static=digits");
    Ok(())
}
