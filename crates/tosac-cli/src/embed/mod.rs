//! A model as C for someone else's program: its text, its library and the memory that it takes.

pub mod self_test;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use object::{Object, ObjectSection, SectionKind};
use tosac_codegen::Program;
use tosac_runtime::{LAST_FLAGS, Toolchain, WorkFolder};
use tosac_target::Target;

use crate::data;
use crate::table::thousands;

/// Bytes of flash and RAM. The caller's inputs, outputs and stack are not counted.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// Unknown until the C is built.
    code: Option<u64>,
    constants: u64,
    arena: u64,
    statics: u64,
}

impl fmt::Display for Footprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [constants, arena, statics] = [self.constants, self.arena, self.statics].map(thousands);
        match self.code {
            Some(code) => {
                let (total, code) = (thousands(code + self.constants), thousands(code));
                writeln!(formatter, "flash  {total} bytes: {code} of code and {constants} of constants")?;
            }
            None => writeln!(
                formatter,
                "flash  {constants} bytes of constants, and the code (--emit lib measures it)"
            )?,
        }
        let total = thousands(self.arena + self.statics);
        write!(
            formatter,
            "RAM    {total} bytes: {arena} of arena and {statics} of statics, beside inputs and outputs"
        )
    }
}

pub struct Bundle {
    name: String,
    pub source: String,
    pub header: String,
    /// Makes the source a library of CMake's.
    pub cmake: String,
    pub footprint: Footprint,
}

fn cmake(target: &Target, name: &str, needs_mathematics: bool) -> String {
    // A firmware's processor and calling convention are its toolchain file's to choose.
    let is_ours = |flag: &&str| !(target.machine.is_microcontroller() && flag.starts_with("-m"));
    let flags: Vec<&str> =
        target.c_flags.iter().map(String::as_str).filter(is_ours).chain(LAST_FLAGS).collect();
    include_str!("library.cmake")
        .replace("@TARGET@", &target.name)
        .replace("@FLAGS@", &flags.join(" "))
        .replace("@GCC_FLAGS@", &target.gcc_flags.join(" "))
        .replace("@LIBRARIES@", if needs_mathematics { "m" } else { "" })
        .replace("@NAME@", name)
}

impl Bundle {
    pub fn new(program: &Program, name: &str) -> Result<Self> {
        let text = program.standalone(name)?;
        let arena = program.plan.arena_bytes as u64;
        let footprint =
            Footprint { code: None, constants: program.constants.len() as u64, arena, statics: 0 };
        let cmake = cmake(program.target(), name, text.needs_mathematics());
        Ok(Self { name: name.to_owned(), source: text.source, header: text.header, cmake, footprint })
    }

    pub fn assembly(&self, toolchain: &Toolchain) -> Result<Vec<u8>> {
        let folder = WorkFolder::new()?;
        data::read(&self.compile(toolchain, &["-S"], &folder, "s")?, u64::MAX)
    }

    /// A static library, and what it takes once built.
    pub fn library(&self, toolchain: &Toolchain) -> Result<(Vec<u8>, Footprint)> {
        let folder = WorkFolder::new()?;
        // Code for a system with shared libraries can then go into one.
        let mode: &[&str] =
            if toolchain.target.machine.is_microcontroller() { &["-c"] } else { &["-c", "-fPIC"] };
        let object = self.compile(toolchain, mode, &folder, "o")?;
        let library = folder.path().join("library.a");
        toolchain.archive(&object, &library)?;
        Ok((
            data::read(&library, u64::MAX)?,
            self.measure(&data::read(&object, u64::MAX)?).context("cannot read the built object")?,
        ))
    }

    fn compile(
        &self,
        toolchain: &Toolchain,
        mode: &[&str],
        folder: &WorkFolder,
        extension: &str,
    ) -> Result<PathBuf> {
        let file = |extension| folder.path().join(&self.name).with_extension(extension);
        data::write(&file("h"), self.header.as_bytes())?;
        data::write(&file("c"), self.source.as_bytes())?;
        toolchain.compile(folder, mode, &file("c"), &file(extension))?;
        Ok(file(extension))
    }

    fn measure(&self, object: &[u8]) -> Result<Footprint> {
        let object = object::File::parse(object)?;
        let total = |kinds: &[SectionKind]| -> u64 {
            object
                .sections()
                .filter(|section| kinds.contains(&section.kind()))
                .map(|section| section.size())
                .sum()
        };
        Ok(Footprint {
            code: Some(total(&[SectionKind::Text])),
            constants: total(&[SectionKind::ReadOnlyData, SectionKind::ReadOnlyString, SectionKind::Data]),
            statics: total(&[SectionKind::Data, SectionKind::UninitializedData]),
            ..self.footprint
        })
    }
}
