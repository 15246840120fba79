//! The C compiler, flags and linker for each kind of machine.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tosac_codegen::KernelSources;
use tosac_target::{Machine, Target};

use crate::compiler::LEAST_GCC;
use crate::cross::{Cross, Library};
use crate::{Build, Compiler, Error, Family, Result, WorkFolder, split_words};

/// Come after the user's flags, which must not change a result. They also tell the source to set no option itself.
pub const LAST_FLAGS: [&str; 4] =
    ["-fno-fast-math", "-fno-math-errno", "-ffp-contract=off", "-DTOSAC_OWN_FLAGS"];

/// For a machine without a C library, these stand in for the two headers that models use.
const HEADERS: [(&str, &str); 2] =
    [("string.h", include_str!("include/string.h")), ("math.h", include_str!("include/math.h"))];

/// What the user says about the toolchain.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub cc: Option<String>,
    /// Words with a shell's quoting.
    pub cflags: String,
}

/// What builds C for one target.
#[derive(Clone, Debug)]
pub struct Toolchain {
    pub target: Target,
    pub compiler: Compiler,
    /// The target's flags, then the user's.
    pub flags: Vec<String>,
    /// What the compiler needs to build for a machine other than its own.
    cross_flags: Vec<String>,
    /// The compiler that brings the C library, where that is another one.
    library_owner: Option<Compiler>,
}

impl Toolchain {
    pub fn new(target: Target, choices: impl Into<Choices>) -> Result<Self> {
        let (machine, choices) = (target.machine, choices.into());
        let compiler = match &choices.cc {
            Some(command) => Compiler::new(command)?,
            None if machine.is_native() => Compiler::for_host(None)?,
            None => Cross::of(machine).usual_compiler()?,
        };
        if let Some(least) = least_gcc(&target).filter(|&least| compiler.is_gcc_before(least)) {
            let (found, name) = (compiler.version(), &target.name);
            let reason = format!("it is {found}, and {name} needs gcc {least} or later, or clang");
            return Err(Error::BadCompiler { command: compiler.command(), reason });
        }
        let own = if compiler.is_zig() { for_zig(&target) } else { target.c_flags.clone() };
        let for_gcc = target.gcc_flags.iter().filter(|_| compiler.family() == Family::Gcc);
        let users = split_words(&choices.cflags)?;
        // gcc picks the wrong C library if it is given an option such as `-mfloat-abi=` twice.
        let is_replaced = |flag: &&String| {
            let option = flag.find('=').filter(|_| flag.starts_with("-m")).map(|end| &flag[..=end]);
            option.is_some_and(|option| users.iter().any(|flag| flag.starts_with(option)))
        };
        let kept = own.iter().chain(for_gcc).filter(|flag| !is_replaced(flag));
        let flags = kept.chain(&users).cloned().chain(LAST_FLAGS.map(String::from)).collect();
        let mut toolchain = Self { target, compiler, flags, cross_flags: Vec::new(), library_owner: None };
        if toolchain.compiler.family() == Family::Clang && !machine.is_native() {
            toolchain.aim_clang()?;
        }
        Ok(toolchain)
    }

    fn aim_clang(&mut self) -> Result<()> {
        let cross = Cross::of(self.target.machine);
        // Runners are linked statically, which zig cannot do with glibc.
        let is_zig_on_arm = self.target.machine == Machine::Aarch64 && self.compiler.is_zig();
        let triple = if is_zig_on_arm { "aarch64-linux-musl" } else { cross.triple };
        // A vendor's or an Android build of clang is aimed already.
        let architecture = triple.split('-').next().unwrap_or_default();
        if self.compiler.ask("-dumpmachine")?.starts_with(architecture) {
            return Ok(());
        }
        self.cross_flags.push(format!("--target={triple}"));
        self.library_owner =
            self.target.machine.is_microcontroller().then(|| cross.own_compiler()).transpose()?;
        if let Some(gcc) = self.library_owner.as_ref().filter(|_| cross.library == Library::OfGcc) {
            let headers = PathBuf::from(gcc.ask("-print-file-name=libc.a")?).with_file_name("../include");
            self.cross_flags.extend([
                "-isystem".into(),
                headers.display().to_string(),
                "-fshort-enums".into(),
            ]);
        }
        Ok(())
    }

    /// Text that changes whenever what it builds may, for cache keys.
    pub fn identity(&self) -> String {
        format!("{:?}", (self.compiler.identity(), &self.flags, &self.cross_flags))
    }

    /// The build of kernels that this process loads.
    pub fn build<'a>(&'a self, KernelSources { prelude, kernels }: &'a KernelSources) -> Build<'a> {
        Build { compiler: &self.compiler, flags: &self.flags, prelude, kernels }
    }

    /// Compiles a file. `mode` starts with `-c` or `-S`. The folder may get more files.
    pub fn compile(&self, folder: &WorkFolder, mode: &[&str], source: &Path, output: &Path) -> Result<()> {
        let mut arguments: Vec<OsString> =
            self.cross_flags.iter().chain(&self.flags).map(Into::into).collect();
        if Cross::of(self.target.machine).library == Library::Missing {
            let folder = folder.path().join("include");
            fs::create_dir_all(&folder).map_err(Error::io(format!("make {}", folder.display())))?;
            for (name, text) in HEADERS {
                fs::write(folder.join(name), text).map_err(Error::io(format!("write {name}")))?;
            }
            let alone =
                if self.compiler.family() == Family::Clang { "-nostdlibinc" } else { "-ffreestanding" };
            arguments.extend([alone.into(), "-isystem".into(), folder.into()]);
        }
        if self.target.machine == Machine::Hexagon {
            // Its code is loaded into a phone's DSP wherever there is room.
            arguments.push("-fPIC".into());
        }
        arguments.extend(mode.iter().map(Into::into).chain([source.into(), "-o".into(), output.into()]));
        self.compiler.run(folder, arguments)
    }

    /// Links a program. `arguments` are its objects, libraries and linker options.
    pub fn link(&self, folder: &WorkFolder, arguments: &[OsString], output: &Path) -> Result<()> {
        let mut words: Vec<OsString> = Vec::new();
        let for_linker =
            |flag: &&String| ["-m", "-Wl,", "-L", "-l"].iter().any(|start| flag.starts_with(start));
        match &self.library_owner {
            Some(_) => words.extend(
                self.flags.iter().filter(for_linker).filter(|flag| *flag != "-mllvm").map(Into::into),
            ),
            None => words.extend(self.cross_flags.iter().chain(&self.flags).map(Into::into)),
        }
        if self.library_owner.is_none() && !self.cross_flags.is_empty() {
            words.push("-fuse-ld=lld".into());
        }
        words.extend(arguments.iter().cloned().chain(["-o".into(), output.into()]));
        self.library_owner.as_ref().unwrap_or(&self.compiler).run(folder, words)
    }

    /// Makes a static library of one object.
    pub fn archive(&self, object: &Path, output: &Path) -> Result<()> {
        let owner = self.library_owner.as_ref().unwrap_or(&self.compiler);
        let program = owner.ask("-print-prog-name=ar").unwrap_or_else(|_| "ar".into());
        let done = Command::new(&program).arg("rcs").args([output, object]).output();
        let done = done.map_err(Error::io(format!("start `{program}`")))?;
        let log = String::from_utf8_lossy(&done.stderr).into_owned();
        let failure = Error::Compile { command: program, status: done.status.to_string(), log };
        if done.status.success() { Ok(()) } else { Err(failure) }
    }
}

/// Code without vectors is C99, which any version builds.
fn least_gcc(target: &Target) -> Option<u32> {
    let is_newer = |flag: &String| flag.contains("i8mm") || flag.contains("cortex-m55");
    if target.c_flags.iter().any(|flag| flag == "-mavxvnni") {
        return Some(11);
    }
    if target.c_flags.iter().any(is_newer) {
        return Some(10);
    }
    target.vectors.lanes.iter().any(|&lanes| lanes > 1).then_some(LEAST_GCC)
}

/// The target's flags for `zig cc`, which builds for the processor that it runs on unless it is given another.
fn for_zig(target: &Target) -> Vec<String> {
    let mut flags = target.c_flags.clone();
    let arm = flags.iter().position(|flag| flag.starts_with("-march=armv")).map(|at| flags.remove(at));
    let processor = match arm {
        // `armv8.2-a+dotprod` is `generic+v8_2a+dotprod`.
        Some(flag) => flag.replace("-march=arm", "generic+").replace('.', "_").replace("-a", "a"),
        // Before 0.15, the flags alone leave the 512-bit encodings off.
        None if flags.iter().any(|flag| flag == "-mavx512f") => "x86_64_v4".to_owned(),
        None => "baseline".to_owned(),
    };
    flags.insert(0, format!("-mcpu={processor}"));
    flags
}
