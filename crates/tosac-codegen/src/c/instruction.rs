//! Each [`Instruction`] in portable C, which is also its definition.

use tosac_opt::expr::{Kind, Op};
use tosac_target::Dot;

use super::helper::{Helper, Library};
use crate::loops::{Instruction, Type};

pub fn portable(library: &mut Library, instruction: Instruction) -> String {
    let mut dot = || library.need(Helper::Dot(Dot::I8, 1));
    let each_lane = |value: String| format!("for (int i = 0; i < 4; i++) {value};\nreturn a;");
    match instruction {
        Instruction::Unpack { odd } => {
            let shift = 8 * usize::from(odd);
            format!(
                "return (i32)((uint16_t)(int8_t)(a >> {shift}) | (u32)(int8_t)(a >> {}) << 16);",
                shift + 16
            )
        }
        Instruction::DotAcross => each_lane(format!("a = {}(a, b[i], c[i])", dot())),
        Instruction::DotLane(lane) => each_lane(format!("a[i] = {}(a[i], b[{lane}], c[i])", dot())),
        Instruction::DotMatrix => each_lane(format!(
            "a[i] = {0}({0}(a[i], b[i & 2], c[i % 2 * 2]), b[i | 1], c[i % 2 * 2 + 1])",
            dot()
        )),
        Instruction::FmaLane(lane) => {
            let fma = library.need(Helper::Apply(Op::Fma, Type { kind: Kind::F32, lanes: 1 }));
            each_lane(format!("a[i] = {fma}(b[{lane}], c[i], a[i])"))
        }
        Instruction::MulLong { part, lane } => {
            let half = |name: char, at: &str| format!("(int16_t)({name}[{at} / 2] >> {at} % 2 * 16)");
            let own = format!("({} + i)", 4 * part);
            let activation = half('b', &lane.map_or(own.clone(), |lane| lane.to_string()));
            each_lane(format!("a[i] = (i32)((u32)a[i] + (u32)({activation} * {}))", half('c', &own)))
        }
    }
}
