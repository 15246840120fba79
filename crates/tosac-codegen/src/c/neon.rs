//! NEON on 64-bit Arm, with the dotprod and i8mm extensions.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_target::{Dot, Products, Target};

use super::helper::{Dialect, Helper, Library};
use super::portable;
use crate::loops::{Format, Instruction, Type};

pub const DIALECT: Dialect = Dialect { header, spell };

const DOTPROD: &str = "defined(__ARM_FEATURE_DOTPROD)";
const I8MM: &str = "defined(__ARM_FEATURE_MATMUL_INT8)";

fn header(target: &Target) -> String {
    let needs = match target.multiplies.products {
        Products::Matrix => format!("{DOTPROD} && {I8MM}"),
        _ if target.multiplies.dots.is_empty() => "defined(__aarch64__)".to_owned(),
        _ => DOTPROD.to_owned(),
    };
    let warning = portable::slow_without(&needs, target);
    format!(
        "{warning}#include <arm_neon.h>\n#define TOSAC_PIN(accumulator) __asm__(\"\" : \"+w\"(accumulator))\n"
    )
}

fn spell(library: &mut Library, helper: Helper) -> Option<String> {
    if helper == Helper::Any(4) {
        return Some("return vminvq_s32((int32x4_t)a);".to_owned());
    }
    if let Helper::Store { storage, ty, parts, count, clamps } = helper {
        return store(storage, ty, parts, count, clamps);
    }
    let result = helper.result().filter(|ty| ty.lanes == 4 && ty.kind != Kind::I64)?;
    let mut extension = |condition: &str, value: String| {
        Some(portable::unless(library, helper, condition, &format!("return ({result}){value};")))
    };
    let value = match helper {
        Helper::Apply(op, ty) => operation(op, ty.kind)?,
        Helper::Load { storage, format, count: 4, .. } => return widening_load(storage, format),
        Helper::Packed(op @ (Op::Min | Op::Max), dtype, _) => packed(op, dtype),
        Helper::InterleaveBytes { part, .. } => format!("vzip{}q_s8((int8x16_t)a, (int8x16_t)b)", part + 1),
        Helper::Interleave { part, .. } => format!("vzip{}q_s16((int16x8_t)a, (int16x8_t)b)", part + 1),
        Helper::Dot(Dot::I8, _) => {
            return extension(DOTPROD, "vdotq_s32((int32x4_t)a, (int8x16_t)c, (int8x16_t)b)".to_owned());
        }
        Helper::Instruction(Instruction::DotLane(lane)) => {
            return extension(
                DOTPROD,
                format!("vdotq_laneq_s32((int32x4_t)a, (int8x16_t)c, (int8x16_t)b, {lane})"),
            );
        }
        Helper::Instruction(Instruction::DotMatrix) => {
            return extension(I8MM, "vmmlaq_s32((int32x4_t)a, (int8x16_t)b, (int8x16_t)c)".to_owned());
        }
        Helper::Instruction(Instruction::FmaLane(lane)) => {
            format!("vfmaq_laneq_f32((float32x4_t)a, (float32x4_t)c, (float32x4_t)b, {lane})")
        }
        Helper::Instruction(Instruction::MulLong { part, lane }) => {
            let half = |name: char| match part {
                0 => format!("vget_low_s16((int16x8_t){name})"),
                _ => format!("(int16x8_t){name}"),
            };
            let (name, weights) = (["vmlal", "vmlal_high"][part], half('c'));
            match lane {
                Some(lane) => format!("{name}_laneq_s16((int32x4_t)a, {weights}, (int16x8_t)b, {lane})"),
                None => format!("{name}_s16((int32x4_t)a, {weights}, {})", half('b')),
            }
        }
        _ => return None,
    };
    Some(format!("return ({result}){value};"))
}

fn operation(op: Op, kind: Kind) -> Option<String> {
    let ints = |name: &str| format!("{name}_s32((int32x4_t)a, (int32x4_t)b)");
    let float = |name: &str| format!("{name}_f32((float32x4_t)a)");
    Some(match (op, kind) {
        (_, Kind::I64) => return None,
        (Op::Min, Kind::I32) => ints("vminq"),
        (Op::Max, Kind::I32) => ints("vmaxq"),
        (Op::MulQ31, _) => ints("vqrdmulhq"),
        (Op::ShlRounded, _) => ints("vrshlq"),
        (Op::MulHigh, _) => format!(
            "vuzp2q_s32((int32x4_t)vmull_s32(vget_low_s32((int32x4_t)a), vget_low_s32((int32x4_t)b)), (int32x4_t){})",
            ints("vmull_high")
        ),
        (Op::Clz, _) => "vclzq_s32((int32x4_t)a)".to_owned(),
        (Op::Select, _) => "vbslq_s32((uint32x4_t)a, (int32x4_t)b, (int32x4_t)c)".to_owned(),
        (Op::Fma, _) => "vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b)".to_owned(),
        (Op::Sqrt, _) => float("vsqrtq"),
        (Op::Floor, _) => float("vrndmq"),
        (Op::Ceil, _) => float("vrndpq"),
        (Op::RoundEven, _) => float("vrndnq"),
        (Op::ToF16, _) => format!("vmovl_u16((uint16x4_t){})", float("vcvt_f16")),
        (Op::FromF16, _) => "vcvt_f32_f16((float16x4_t)vmovn_s32((int32x4_t)a))".to_owned(),
        _ => return None,
    })
}

/// The minimum or maximum of narrow elements, which Helium spells the same.
pub fn packed(op: Op, dtype: DType) -> String {
    let (sign, int) = if dtype.is_signed() { ('s', "int") } else { ('u', "uint") };
    let (bits, count) = (8 * dtype.size(), 16 / dtype.size());
    format!("v{}q_{sign}{bits}(({int}{bits}x{count}_t)a, ({int}{bits}x{count}_t)b)", op.name())
}

fn widening_load(storage: DType, format: Format) -> Option<String> {
    let (sign, int) = if storage.is_signed() { ('s', "int") } else { ('u', "uint") };
    let read = |ty: &str| format!("{ty} narrow;\n__builtin_memcpy(&narrow, p, sizeof narrow);\nreturn");
    Some(match (format, storage.size()) {
        (Format::Half, _) => format!("{} (f32x4)vcvt_f32_f16((float16x4_t)narrow);", read("uint16x4_t")),
        (Format::Element, 2) => format!("{} (i32x4)vmovl_{sign}16(narrow);", read(&format!("{int}16x4_t"))),
        (Format::Element, 1) => format!(
            "{} (i32x4)vmovl_{sign}16(vget_low_{sign}16(vmovl_{sign}8(({int}8x8_t)vdup_n_u32(narrow))));",
            read("u32")
        ),
        _ => return None,
    })
}

/// Narrowing saturates, so bounds at the ends of the type cost nothing.
fn store(storage: DType, ty: Type, parts: usize, count: usize, clamps: bool) -> Option<String> {
    if ty.lanes == 1 || ty.kind == Kind::I64 || storage.size() > 2 {
        return None;
    }
    let second = if parts == 2 { 'b' } else { 'a' };
    let narrow = if storage == DType::U16 { "vqmovun" } else { "vqmovn" };
    let halves = format!("{narrow}_high_s32({narrow}_s32((int32x4_t)a), (int32x4_t){second})");
    let (declaration, wide, suffix) = match storage {
        _ if ty.kind == Kind::F32 => ("float16x4_t r = vcvt_f16_f32((float32x4_t)a);".to_owned(), "", "f16"),
        DType::I8 => (format!("int8x8_t r = vqmovn_s16({halves});"), "", "s8"),
        DType::U8 => (format!("uint8x8_t r = vqmovun_s16({halves});"), "", "u8"),
        DType::I16 => (format!("int16x8_t r = {halves};"), "q", "s16"),
        _ => (format!("uint16x8_t r = {halves};"), "q", "u16"),
    };
    let mut lines = vec![declaration];
    if clamps {
        let (Range(least, most), element) = (Range::stored(storage), portable::element(storage));
        for (name, bound, test) in
            [("vmax", "low", format!("> {least}")), ("vmin", "high", format!("< {most}"))]
        {
            let repeated = format!("vdup{wide}_n_{suffix}(({element}){bound})");
            lines.push(format!("if ({bound} {test}) r = {name}{wide}_{suffix}(r, {repeated});"));
        }
    }
    lines.push(format!("__builtin_memcpy(p, &r, {});", count * storage.size()));
    Some(lines.join("\n"))
}
