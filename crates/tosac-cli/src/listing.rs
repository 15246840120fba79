//! Machine code as text, in the GNU assembler's syntax. Decoders that tosac did not write read it from its bytes.

use std::collections::BTreeSet;
use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind, SymbolResolver, SymbolResult};
use tosac_native::{MachineCode, Symbol};
use tosac_target::Machine;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

/// An instruction or some constants, with the place that it refers to.
struct Line {
    at: usize,
    text: String,
    refers_to: Option<usize>,
}

fn label(at: usize) -> String {
    format!(".L{at:x}")
}

/// Each kernel under its name, after its constants.
pub fn listing(code: &MachineCode, machine: Machine) -> String {
    let (mut text, mut done) = (String::from("\t.text\n"), 0usize);
    for Symbol { name, start, end } in &code.kernels {
        let decode = if machine == Machine::Aarch64 { arm } else { x86 };
        let instructions = decode(&code.bytes[*start..*end], *start);
        let labels: BTreeSet<usize> = instructions.iter().filter_map(|line| line.refers_to).collect();
        let print = |text: &mut String, lines: &[Line]| {
            for line in lines {
                let label = if labels.contains(&line.at) { label(line.at) + ":\n" } else { String::new() };
                let _ = writeln!(text, "{label}\t{}", line.text);
            }
        };
        let constants = |at: usize| {
            let words = code.bytes[at..at + 16].as_chunks().0.iter();
            let words: Vec<String> =
                words.map(|&word| format!("{:#010x}", u32::from_le_bytes(word))).collect();
            Line { at, text: format!(".long {}", words.join(", ")), refers_to: None }
        };
        let _ = writeln!(text, "\n\t.balign {}", MachineCode::ALIGNMENT);
        let first = done.next_multiple_of(MachineCode::ALIGNMENT);
        print(&mut text, &(first..*start).step_by(16).map(constants).collect::<Vec<_>>());
        let _ = writeln!(text, "{name}:");
        print(&mut text, &instructions);
        let _ = writeln!(text, "\t.size {name}, .-{name}");
        done = *end;
    }
    text
}

fn reference(instruction: &iced_x86::Instruction) -> Option<u64> {
    match instruction.op0_kind() {
        OpKind::NearBranch64 => Some(instruction.near_branch64()),
        _ => instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address()),
    }
}

struct Labels;

impl SymbolResolver for Labels {
    fn symbol(
        &mut self,
        instruction: &iced_x86::Instruction,
        _: u32,
        operand: Option<u32>,
        at: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let is_place = matches!(instruction.op_kind(operand?), OpKind::Memory | OpKind::NearBranch64);
        (is_place && reference(instruction) == Some(at))
            .then(|| SymbolResult::with_string(at, label(at as usize)))
    }
}

fn x86(bytes: &[u8], start: usize) -> Vec<Line> {
    let mut formatter = GasFormatter::with_options(Some(Box::new(Labels)), None);
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_uppercase_hex(false);
    let line = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        Line { at: instruction.ip() as usize, text, refers_to: reference(&instruction).map(|at| at as usize) }
    };
    Decoder::with_ip(64, bytes, start as u64, DecoderOptions::NONE).into_iter().map(line).collect()
}

fn arm(bytes: &[u8], start: usize) -> Vec<Line> {
    let line = |(at, bytes): (usize, &[u8; 4])| {
        let word = u32::from_le_bytes(*bytes);
        let (text, refers_to) = match InstDecoder::default().decode(&mut U8Reader::new(bytes)) {
            // The decoder is older than this instruction.
            _ if word & 0xffe0_fc00 == 0x4e80_a400 => {
                let [d, n, m] = [0, 5, 16].map(|field| word >> field & 31);
                (format!("smmla v{d}.4s, v{n}.16b, v{m}.16b"), None)
            }
            Err(_) => (format!(".inst {word:#010x}"), None),
            Ok(instruction) => {
                match instruction.operands.iter().find(|it| matches!(it, Operand::PCOffset(_))) {
                    Some(relative @ Operand::PCOffset(distance)) => {
                        let place = at.wrapping_add_signed(*distance as isize);
                        (instruction.to_string().replace(&relative.to_string(), &label(place)), Some(place))
                    }
                    _ => (instruction.to_string(), None),
                }
            }
        };
        Line { at, text, refers_to }
    };
    (start..).step_by(4).zip(bytes.as_chunks().0).map(line).collect()
}
