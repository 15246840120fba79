//! Finding and calling a C compiler.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::{Error, Result, WorkFolder};

/// Tried in this order when the user names no compiler. The `ziglang` Python package installs `python-zig`.
const HOST_COMPILERS: [&str; 9] =
    ["cc", "gcc", "clang", "clang-21", "clang-20", "clang-19", "clang-18", "zig cc", "python-zig cc"];

/// Tried after those: a compiler that the program around this library has brought along.
static FALLBACK: OnceLock<String> = OnceLock::new();

/// The first gcc with `__builtin_convertvector`, which all vector code uses.
pub(crate) const LEAST_GCC: u32 = 9;

/// The most lines of a compiler's complaint that an error repeats.
const LOG_LINES: usize = 30;

/// Which flags a compiler understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Gcc,
    Clang,
}

/// A C compiler that has answered `--version`.
#[derive(Clone, Debug)]
pub struct Compiler {
    /// The program and its leading arguments, such as `ccache gcc`.
    words: Vec<String>,
    version: String,
}

impl Compiler {
    /// The compiler for this machine: the one named, else `$CC`, else the first usual one that works.
    pub fn for_host(named: Option<&str>) -> Result<Self> {
        let from_environment = std::env::var("CC").ok().filter(|command| !command.trim().is_empty());
        match named.or(from_environment.as_deref()) {
            Some(command) => Self::new(command),
            None => {
                let fallback = FALLBACK.get().map(String::as_str);
                Self::first_of(&[&HOST_COMPILERS, fallback.as_slice()].concat(), "gcc or clang")
            }
        }
    }

    /// Names the host's compiler of last resort, for the rest of the process.
    pub fn set_fallback(command: String) {
        FALLBACK.get_or_init(|| command);
    }

    /// The first of the commands that works. The error advises installing `packages`.
    pub fn first_of(commands: &[&str], packages: &'static str) -> Result<Self> {
        let mut working = commands.iter().filter_map(|command| Self::new(command).ok());
        // An old `cc` often has a newer compiler beside it.
        let found = working.next().map(|first| {
            if first.is_gcc_before(LEAST_GCC) {
                working.find(|next| !next.is_gcc_before(LEAST_GCC))
            } else {
                None
            }
            .unwrap_or(first)
        });
        found.ok_or_else(|| Error::NoCompiler { tried: commands.join(", "), packages })
    }

    /// A compiler from its path, or from a command line with a shell's quoting.
    pub fn new(command: &str) -> Result<Self> {
        let bad = |reason: String| Error::BadCompiler { command: command.to_owned(), reason };
        let words =
            if Path::new(command).is_file() { vec![command.to_owned()] } else { split_words(command)? };
        let Some((program, leading)) = words.split_first() else {
            return Err(bad("the command is empty".into()));
        };
        let answer = Command::new(program).args(leading).arg("--version").stdin(Stdio::null()).output();
        let answer = answer.map_err(|error| bad(error.to_string()))?;
        if !answer.status.success() {
            return Err(bad(format!("--version ended with {}", answer.status)));
        }
        Ok(Self { words, version: String::from_utf8_lossy(&answer.stdout).into_owned() })
    }

    /// The command line that starts it.
    pub fn command(&self) -> String {
        self.words.join(" ")
    }

    /// The first line of its `--version`.
    pub fn version(&self) -> &str {
        self.version.lines().next().unwrap_or_default()
    }

    pub fn family(&self) -> Family {
        if self.version.contains("clang") { Family::Clang } else { Family::Gcc }
    }

    /// Whether it is `zig cc`: clang, with other names for processors and systems.
    pub fn is_zig(&self) -> bool {
        let names_zig = |word: &String| word.rsplit('/').next().is_some_and(|name| name.contains("zig"));
        self.family() == Family::Clang
            && (self.version.contains("ziglang") || self.words.iter().any(names_zig))
    }

    pub fn is_gcc_before(&self, major: u32) -> bool {
        self.version.contains("Free Software Foundation")
            && gcc_major(self.version()).is_some_and(|own| own < major)
    }

    /// Text that changes when the compiler does, for cache keys.
    pub fn identity(&self) -> String {
        format!("{:?} {}", self.words, self.version)
    }

    /// What it prints for a flag such as `-dumpmachine`.
    pub fn ask(&self, flag: &str) -> Result<String> {
        self.finish(self.start().arg(flag)).map(|answer| answer.trim().to_owned())
    }

    /// Runs it on files in `folder`.
    pub fn run(
        &self,
        folder: &WorkFolder,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<()> {
        let mut command = self.start();
        folder.adopt(&mut command);
        self.finish(command.args(arguments)).map(drop)
    }

    fn start(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).stdin(Stdio::null());
        command
    }

    /// Gives what it printed. A failure carries the start of its complaint.
    fn finish(&self, command: &mut Command) -> Result<String> {
        let done = command.output().map_err(Error::io(format!("start `{}`", self.command())))?;
        if done.status.success() {
            return Ok(String::from_utf8_lossy(&done.stdout).into_owned());
        }
        let log = String::from_utf8_lossy(&done.stderr);
        Err(Error::Compile {
            command: self.command(),
            status: done.status.to_string(),
            log: log.lines().take(LOG_LINES).collect::<Vec<_>>().join("\n"),
        })
    }
}

/// The version follows the packager's note, as in `gcc (Debian 8.3.0-6) 8.3.0`.
fn gcc_major(line: &str) -> Option<u32> {
    line.split(") ").skip(1).find_map(|rest| rest.split('.').next()?.parse().ok())
}

/// Splits flags or a command as a shell would, without running one.
pub fn split_words(text: &str) -> Result<Vec<String>> {
    shlex::split(text).ok_or_else(|| Error::Quoting(text.to_owned()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_of_gcc_are_read() {
        for (line, major) in [
            ("gcc (Debian 12.2.0-14+deb12u1) 12.2.0", 12),
            ("cc (GCC) 8.5.0 20210514 (Red Hat 8.5.0-22)", 8),
            ("arm-none-eabi-gcc (Arm GNU Toolchain 13.2.rel1 (Build arm-13.7)) 13.2.1 20231009", 13),
        ] {
            assert_eq!(super::gcc_major(line), Some(major));
        }
    }
}
