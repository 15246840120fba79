//! Machine code from the loop IR, for x86-64 and AArch64.
//!
//! One back end serves both: `lower` turns a kernel into instructions on any number of registers, and `allocate`
//! gives out the real ones. An instruction set supplies only a [`machine::Selector`] and a [`machine::Encoder`].
//! The result is plain bytes. This crate runs nothing, and does no I/O.

mod allocate;
mod arm;
mod code;
mod lower;
mod machine;
mod x86;

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};
use tosac_codegen::Code;
use tosac_codegen::loops::Function;
use tosac_target::{Dot, Isa, PairOrder, Products, Target};

use crate::machine::{Encoder, Selector};

/// Kernels that run wherever their bytes are put, on a multiple of [`Self::ALIGNMENT`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineCode {
    pub bytes: Vec<u8>,
    pub kernels: Vec<Symbol>,
}

impl MachineCode {
    pub const ALIGNMENT: usize = code::MOST_BYTES;

    /// C that defines the kernels from these bytes, for a program that is built for another machine.
    pub fn to_c(&self) -> String {
        let mut text =
            format!("__asm__(\".pushsection .text\\n.balign {}\\ntosac_code:\\n\"\n", Self::ALIGNMENT);
        for line in self.bytes.chunks(64) {
            text += &format!("\".byte {}\\n\"\n", format!("{line:?}").trim_matches(['[', ']']));
        }
        let mut declarations = String::new();
        for Symbol { name, start, .. } in &self.kernels {
            text += &format!("\".globl {name}\\n.set {name}, tosac_code + {start}\\n\"\n");
            declarations += &format!("void {name}(void *const *, void *, int32_t, int32_t);\n");
        }
        text + "\".popsection\");\n" + &declarations
    }
}

/// Where a kernel's instructions are. Its constants come before them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub start: usize,
    pub end: usize,
}

/// Whether [`compile`] takes this target.
pub fn supports(target: &Target) -> bool {
    let is_in_order = |&lanes: &usize| {
        let order = |order: PairOrder| (0..lanes).map(move |lane| order.element(lanes, 1, lane));
        order(target.vectors.pair_order).eq(order(lower::PAIR_ORDER))
    };
    let widest = match target.isa {
        Isa::Avx2 => 8,
        Isa::Avx512 => 16,
        Isa::Neon => 4,
        _ => return false,
    };
    target.gpu.is_none()
        && target
            .vectors
            .lanes
            .iter()
            .all(|lanes| *lanes == 1 || (4..=widest).contains(lanes) && is_in_order(lanes))
}

/// Whether this process can call what [`compile`] makes for a target.
pub fn runs_here(target: &Target) -> bool {
    #[cfg(target_arch = "x86_64")]
    if !(is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("lzcnt")) {
        return false;
    }
    // Windows has other calling conventions.
    cfg!(unix) && supports(target) && target.runs_here()
}

/// The machine code of kernels, each with the C type that [`tosac_codegen::plan`] gives.
///
/// # Panics
/// Unless it [`supports`] the target.
pub fn compile(functions: &[Function], names: &[String], target: &Target) -> MachineCode {
    join(functions.iter().map(|function| compile_one(function, target)), names)
}

/// One kernel's part of that.
pub fn compile_one(function: &Function, target: &Target) -> Code {
    assert!(supports(target), "there is no machine code for {}", target.name);
    let (evex, multiplies) = (target.isa == Isa::Avx512, &target.multiplies);
    match target.isa {
        Isa::Neon => {
            let selector =
                arm::Arm::new(!multiplies.dots.is_empty(), multiplies.products == Products::Matrix);
            kernel(function, selector, arm::Assembler::default())
        }
        _ => {
            let vnni = evex || multiplies.dots_accumulate && multiplies.dots.contains(&Dot::U8);
            kernel(function, x86::X86::new(evex, vnni), x86::Assembler::new(evex))
        }
    }
}

/// Lays kernels end to end.
pub fn join(kernels: impl IntoIterator<Item = impl Borrow<Code>>, names: &[String]) -> MachineCode {
    let mut all = MachineCode::default();
    for (code, name) in kernels.into_iter().zip(names) {
        let ((bytes, entry), start) =
            (code.borrow(), all.bytes.len().next_multiple_of(MachineCode::ALIGNMENT));
        all.bytes.resize(start, 0);
        all.bytes.extend_from_slice(bytes);
        all.kernels.push(Symbol { name: name.clone(), start: start + entry, end: all.bytes.len() });
    }
    all
}

fn kernel<S: Selector>(
    function: &Function,
    mut selector: S,
    mut encoder: impl Encoder<Opcode = S::Opcode>,
) -> Code {
    lower::lower(function, &mut selector);
    let entry = allocate::allocate(selector.code(), &mut encoder);
    (std::mem::take(encoder.bytes()), entry)
}
