//! Finding a tt-metal checkout, and starting its profiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use tosac_track::child::{is_plain_word, quoted};

const MODULE: &str = "tools/tracy/__main__.py";
/// A wrapper of the module that announces its own removal. It is used only where the module is absent.
const SCRIPT: &str = "tools/tracy/profile_this.py";

/// A tt-metal source tree that has a profiler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout(PathBuf);

impl Checkout {
    /// The checkout on `PYTHONPATH`, or else the one around the working directory.
    pub fn find() -> Result<Option<Checkout>> {
        let entries = python_path();
        let here = std::env::current_dir()?;
        let is_named =
            |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().ends_with("tt-metal"));
        let on_path = entries.iter().flat_map(|entry| entry.ancestors().take(2)).filter(is_named);
        let candidates: Vec<&Path> = on_path.chain(here.ancestors()).filter(|path| path.is_dir()).collect();
        if let Some(root) =
            candidates.iter().find(|root| root.join(MODULE).is_file() || root.join(SCRIPT).is_file())
        {
            return Ok(Some(Checkout(std::path::absolute(root)?)));
        }
        // Timing this machine's processor instead would give a number that looks like the device's.
        match candidates.into_iter().find(is_named) {
            Some(root) => bail!("{} looks like a tt-metal checkout, but has no {MODULE}", root.display()),
            None => Ok(None),
        }
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The command that profiles `pytest TARGET` under `name`.
    ///
    /// The profiler joins its arguments and hands them to a shell, so they are made safe for that.
    pub(super) fn command(&self, name: &str, target: &str) -> Result<Command> {
        let safe = |c: char| if is_plain_word(c.encode_utf8(&mut [0; 4])) && c != '/' { c } else { '_' };
        let name: String = name.trim_start_matches('-').chars().map(safe).collect();
        let name = if name.is_empty() { "profile" } else { &name };
        let mut command = Command::new("python3");
        if self.0.join(MODULE).is_file() {
            command.args([
                "-m",
                "tracy",
                "-v",
                "-r",
                "-p",
                "-n",
                name,
                "-m",
                &format!("pytest {}", quoted(target)),
            ]);
        } else {
            // The script puts another shell in between, whose quoting differs from version to version.
            ensure!(
                !target.contains(|c: char| c.is_control() || "'\"`$\\;&|<>".contains(c)),
                "{SCRIPT} cannot be given {target:?} safely; give the case a plainer id"
            );
            let target = if is_plain_word(target) { target.to_owned() } else { format!("\"{target}\"") };
            command = Command::new(self.0.join(SCRIPT));
            command.args(["-n", name, "-c", &format!("pytest {target}")]);
        }
        let search = python_path().into_iter().chain([self.0.join("tools")]);
        command.env("PYTHONPATH", std::env::join_paths(search)?).env("TT_METAL_DEVICE_PROFILER", "1");
        Ok(command)
    }
}

fn python_path() -> Vec<PathBuf> {
    std::env::var_os("PYTHONPATH").map(|paths| std::env::split_paths(&paths).collect()).unwrap_or_default()
}

/// The report that the profiler says it wrote.
pub(super) fn report_path(output: &str) -> Option<PathBuf> {
    let line = output.split_once("OPs csv generated at: ")?.1.lines().next()?;
    Some(line[..line.rfind(".csv")? + ".csv".len()].trim().into())
}
