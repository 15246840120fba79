//! Cortex-M: the DSP instructions, and Helium.
//!
//! Every helper keeps its portable spelling beside the fast one. Firmware is often tested on a desktop, and
//! `-mfloat-abi=soft` turns Helium off.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_target::{Dot, Target};

use super::helper::{Dialect, Helper, Library, operands};
use super::neon::packed;
use super::portable;
use crate::loops::{Format, Instruction, Type};

pub const DSP: Dialect = Dialect { header: dsp_header, spell: dsp };
pub const HELIUM: Dialect = Dialect { header: helium_header, spell: helium };

const HAS_DSP: &str = "defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)";
const HAS_HELIUM: &str = "defined(__ARM_FEATURE_MVE)";
/// With gcc 12, predicated loads and stores lose elements.
const HAS_PREDICATES: &str = "defined(__ARM_FEATURE_MVE) && defined(__clang__)";
const HAS_HELIUM_FLOATS: &str = "defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2";

/// gcc 12 believes that a widening load or a narrowing store touches only its first element, and moves other
/// accesses past it. It cannot once it has lost track of the address.
const HIDE_ADDRESS: &str = "#if !defined(__clang__)\n__asm__(\"\" : \"+r\"(p));\n#endif\n";

fn dsp_header(target: &Target) -> String {
    format!("{}{}", portable::slow_without(HAS_DSP, target), include_str!("cortex_m.h"))
}

fn helium_header(target: &Target) -> String {
    format!(
        "{}#if {HAS_HELIUM}\n#include <arm_mve.h>\n#endif\n{}",
        portable::slow_without(HAS_HELIUM, target),
        include_str!("cortex_m.h")
    )
}

/// Assembly, because the compilers' intrinsics have neither `smmulr` nor the rotation of `sxtb16`, and gcc
/// does not find `ssat` before a narrow store.
fn dsp(library: &mut Library, helper: Helper) -> Option<String> {
    let (text, inputs) = match helper {
        Helper::Store {
            storage: storage @ (DType::I8 | DType::U8),
            ty: Type { lanes: 1, .. },
            clamps: true,
            ..
        } => {
            let (Range(least, most), sign) =
                (Range::stored(storage), if storage.is_signed() { 's' } else { 'u' });
            let body = format!(
                "if (low == {least} && high == {most}) {{\n  \
                 __asm__(\"{sign}sat %0, #8, %1\" : \"=r\"(a) : \"r\"(a));\n  *p = (char)a;\n  return;\n}}\n{}",
                portable::spell(library, helper)
            );
            return Some(portable::unless(library, helper, HAS_DSP, &body));
        }
        Helper::Dot(Dot::I16, 1) => ("smlad %0, %2, %3, %1", 3),
        Helper::Instruction(Instruction::Unpack { odd: false }) => ("sxtb16 %0, %1", 1),
        Helper::Instruction(Instruction::Unpack { odd: true }) => ("sxtb16 %0, %1, ror #8", 1),
        Helper::Apply(Op::MulHighRounded, Type { lanes: 1, .. }) => ("smmulr %0, %1, %2", 2),
        Helper::Apply(Op::Clz, Type { kind: Kind::I32, lanes: 1 }) => ("clz %0, %1", 1),
        _ => return None,
    };
    let inputs: Vec<String> = ('a'..).take(inputs).map(|name| format!("\"r\"({name})")).collect();
    let body = format!("i32 r;\n__asm__(\"{text}\" : \"=r\"(r) : {});\nreturn r;", inputs.join(", "));
    Some(portable::unless(library, helper, HAS_DSP, &body))
}

fn helium(library: &mut Library, helper: Helper) -> Option<String> {
    let body = match helper {
        Helper::Instruction(Instruction::DotAcross) => {
            "return vmladavaq_s8(a, (int8x16_t)b, (int8x16_t)c);".to_owned()
        }
        Helper::Apply(Op::Fma, Type { lanes: 4, .. }) => {
            let body = "return (f32x4)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);";
            return Some(portable::unless(library, helper, HAS_HELIUM_FLOATS, body));
        }
        Helper::Apply(Op::Select | Op::Bitcast(_), _) => return None,
        Helper::Apply(op, ty @ Type { kind: Kind::F32, lanes: 4 }) => on_the_scalar_unit(library, op, ty),
        // gcc 12 gets the predicate wrong when it compares two constant vectors.
        Helper::Apply(Op::Equal | Op::Less | Op::LessEqual, Type { kind: Kind::I32, lanes: 4 }) => {
            format!("__asm__(\"\" : \"+w\"(a));\n{}", portable::spell(library, helper))
        }
        Helper::Apply(op, Type { kind: Kind::I32, lanes: 4 }) => format!("return (i32x4){};", operation(op)?),
        Helper::Packed(op @ (Op::Min | Op::Max), dtype, 4) => format!("return (i32x4){};", packed(op, dtype)),
        Helper::Load { storage, format, lanes: 4, count } => {
            let hidden = if format.bytes(storage) < 4 && count == 4 { HIDE_ADDRESS } else { "" };
            format!("{hidden}return ({}){};", helper.result()?, load(storage, format, count)?)
        }
        Helper::Gather { storage, lanes: 4 } => {
            let (size, sign, element) = access(storage)?;
            let scaled = if size == 'b' { "" } else { "_shifted" };
            let value =
                format!("vldr{size}q_gather{scaled}_offset_{sign}32((const {element} *)p, (uint32x4_t)a)");
            format!("return ({}){value};", helper.result()?)
        }
        Helper::Store { storage, ty: ty @ Type { lanes: 4, .. }, parts, count, clamps } => {
            store(storage, ty.kind, parts, count, clamps)?
        }
        _ => return dsp(library, helper),
    };
    let partial = match helper {
        Helper::Load { count, .. } => count < 4,
        Helper::Store { count, parts, .. } => count < 4 * parts,
        _ => false,
    };
    Some(portable::unless(library, helper, if partial { HAS_PREDICATES } else { HAS_HELIUM }, &body))
}

/// Helium's floats flush subnormals, so only fused multiply-adds use them. The empty `asm` keeps the C
/// compiler from making a vector instruction of the four scalar ones.
fn on_the_scalar_unit(library: &mut Library, op: Op, ty: Type) -> String {
    let (kind, each) = (op.result(ty.kind), library.need(Helper::Apply(op, Type { lanes: 1, ..ty })));
    let register = if kind == Kind::F32 { 't' } else { 'r' };
    let lanes: Vec<String> = ('a'..).take(operands(op, ty).len()).map(|name| format!("{name}[i]")).collect();
    let opaque =
        if kind == Kind::I64 { String::new() } else { format!("  __asm__(\"\" : \"+{register}\"(lane));\n") };
    format!(
        "{} r = {{0}};\nfor (int i = 0; i < 4; i++) {{\n  {kind} lane = {each}({});\n{opaque}  r[i] = lane;\n}}\nreturn r;",
        Type { kind, ..ty },
        lanes.join(", ")
    )
}

fn operation(op: Op) -> Option<String> {
    let name = match op {
        Op::Min => "vminq",
        Op::Max => "vmaxq",
        Op::MulHigh => "vmulhq",
        Op::MulQ31 => "vqrdmulhq",
        Op::ShlRounded => "vrshlq",
        Op::Clz => return Some("vclzq_s32((int32x4_t)a)".to_owned()),
        _ => return None,
    };
    Some(format!("{name}_s32((int32x4_t)a, (int32x4_t)b)"))
}

/// How the intrinsics name an element in memory: its size, its sign and its C type.
fn access(storage: DType) -> Option<(char, char, &'static str)> {
    let sign = if storage.is_signed() { 's' } else { 'u' };
    match storage.size() {
        1 => Some(('b', sign, portable::element(storage))),
        2 => Some(('h', sign, portable::element(storage))),
        4 => Some(('w', 's', "int32_t")),
        _ => None,
    }
}

/// The suffix and the last argument of an access to `count` of `whole` elements, each of `bits`.
fn predicate(suffix: &'static str, count: usize, whole: usize) -> (&'static str, String) {
    if count >= whole { ("", String::new()) } else { (suffix, format!(", vctp{}q({count})", 128 / whole)) }
}

fn load(storage: DType, format: Format, count: usize) -> Option<String> {
    match format {
        // Only bytes may be loaded from any address.
        Format::Word => {
            let (suffix, mask) = predicate("_z", 4 * count, 16);
            Some(format!("vldrbq{suffix}_s8((const int8_t *)p{mask})"))
        }
        Format::Element => {
            let ((size, sign, element), (suffix, mask)) = (access(storage)?, predicate("_z", count, 4));
            Some(format!("vldr{size}q{suffix}_{sign}32((const {element} *)p{mask})"))
        }
        _ => None,
    }
}

fn store(storage: DType, kind: Kind, parts: usize, count: usize, clamps: bool) -> Option<String> {
    if kind != Kind::I32 && storage != DType::F32 {
        return None;
    }
    if storage.size() == 4 {
        // Packed words may lie at any address.
        let (suffix, mask) = predicate("_p", 4 * count, 16);
        return Some(format!("vstrbq{suffix}_s8((int8_t *)p, (int8x16_t)a{mask});"));
    }
    let (size, sign, element) = access(storage)?;
    let vector = if sign == 's' { "int32x4_t" } else { "uint32x4_t" };
    let part = |(first, name): (usize, char)| {
        let value = match clamps {
            true => format!("vminq_s32(vmaxq_s32((int32x4_t){name}, vdupq_n_s32(low)), vdupq_n_s32(high))"),
            false => name.to_string(),
        };
        let (suffix, mask) = predicate("_p", count.saturating_sub(first), 4);
        format!("vstr{size}q{suffix}_{sign}32(({element} *)p + {first}, ({vector}){value}{mask});")
    };
    let stores: Vec<String> = [(0, 'a'), (4, 'b')].into_iter().take(parts).map(part).collect();
    Some(format!("{HIDE_ADDRESS}{}", stores.join("\n")))
}
