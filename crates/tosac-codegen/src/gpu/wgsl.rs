//! How WGSL spells things.
//!
//! WGSL lets a driver fuse, reorder and simplify float operations. Each result therefore passes through `kept`, an
//! exclusive or with a zero that the driver cannot see.

use std::fmt::Write;

use tosac_opt::expr::{Kind, Op};
use tosac_target::Gpu;

use super::print::{Elements, Signature, Syntax, in_both_languages};
use crate::loops::Type;

pub struct Wgsl<'a>(pub &'a Gpu);

const MUL_HIGH: &str = "\
fn mul_high(a: i32, b: i32) -> i32 {
  let middle = (a >> 16u) * (b & 0xffff) + i32((u32(a & 0xffff) * u32(b & 0xffff)) >> 16u);
  return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (((a & 0xffff) * (b >> 16u) + (middle & 0xffff)) >> 16u);
}";

/// The error of a sum, exactly (Knuth).
const SUM_ERROR: &str = "\
fn sum_error(a: f32, b: f32, sum: f32) -> f32 {
  let of_b = minus(sum, a);
  return plus(minus(a, minus(sum, of_b)), minus(b, of_b));
}";

/// The product is split exactly (Dekker), and the two errors are added with rounding to odd (Boldo and Melquiond).
const FUSED: &str = "\
fn fused(a: f32, b: f32, c: f32) -> f32 {
  let product = times(a, b);
  let sum = plus(product, c);
  let ah = bitcast<f32>(bitcast<i32>(a) & -4096);
  let bh = bitcast<f32>(bitcast<i32>(b) & -4096);
  let al = minus(a, ah);
  let bl = minus(b, bh);
  let first = plus(plus(plus(minus(ah * bh, product), ah * bl), al * bh), al * bl);
  let second = sum_error(product, c, sum);
  let rest = plus(first, second);
  let lost = bitcast<i32>(sum_error(first, second, rest));
  let bits = bitcast<i32>(rest);
  let odd = select(bits, (bits + ((bits ^ lost) >> 31u)) | 1, (lost << 1u) != 0);
  let size = bits & 0x7fffffff;
  return select(sum, plus(sum, bitcast<f32>(odd)), size != 0 && size < 0x7f800000);
}";

impl Syntax for Wgsl<'_> {
    fn header(&self) -> &'static str {
        "var<private> zero: i32;\n"
    }

    fn helpers(&self) -> Vec<(&'static str, &'static str)> {
        let long_mul_high = "fn mul_high(a: i32, b: i32) -> i32 { return i32((i64(a) * i64(b)) >> 32u); }";
        let native_fused = "fn fused(a: f32, b: f32, c: f32) -> f32 { return kept(fma(a, b, c)); }";
        vec![
            ("from_bits", "fn from_bits(bits: i32) -> f32 { return bitcast<f32>(bits ^ zero); }"),
            ("kept", "fn kept(a: f32) -> f32 { return from_bits(bitcast<i32>(a)); }"),
            ("plus", "fn plus(a: f32, b: f32) -> f32 { return kept(a + b); }"),
            ("minus", "fn minus(a: f32, b: f32) -> f32 { return kept(a - b); }"),
            ("times", "fn times(a: f32, b: f32) -> f32 { return kept(a * b); }"),
            ("sum_error", SUM_ERROR),
            ("fused", if self.0.fused_fma { native_fused } else { FUSED }),
            ("quotient", "fn quotient(a: i32, b: i32) -> i32 { return select(a / b, 0, b == 0); }"),
            ("mul_high", if self.0.int64 { long_mul_high } else { MUL_HIGH }),
            (
                "dot_bytes",
                "fn dot_bytes(sum: i32, a: i32, b: i32) -> i32 { return sum + dot4I8Packed(u32(a), u32(b)); }",
            ),
        ]
    }

    fn opening(&self, Signature { name, threads, buffers, scratch_words }: &Signature) -> String {
        let mut text = String::new();
        for (binding, elements) in buffers {
            let (number, access) = (binding.argument, if binding.writable { "read_write" } else { "read" });
            let element = match elements {
                Elements::Words => "i32",
                Elements::Quads => "vec4<i32>",
                Elements::Shared => "atomic<i32>",
            };
            let _ = writeln!(
                text,
                "@group(0) @binding({number}) var<storage, {access}> p{number}: array<{element}>;"
            );
        }
        if *scratch_words > 0 {
            let _ = writeln!(text, "var<workgroup> work: array<i32, {scratch_words}>;");
        }
        format!(
            "{text}@compute @workgroup_size({threads})\n\
             fn {name}(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) own: u32) {{\n  \
             zero = i32(id.y);\n  let workgroup = i32(id.x);\n  let thread_number = i32(own);\n"
        )
    }

    fn declare(&self, name: &str, _: Type, changes: bool) -> String {
        format!("{} {name}", if changes { "var" } else { "let" })
    }

    fn literal(&self, kind: Kind, bits: i64) -> String {
        match (kind, f32::from_bits(bits as u32)) {
            // Drivers take shortcuts with zeros and ones, and WGSL has no infinity.
            (Kind::F32, float) if float.is_normal() && float.abs() != 1.0 => format!("{float:e}f"),
            (Kind::F32, _) => format!("from_bits({})", bits as i32),
            _ if bits < 0 => format!("i32({bits})"),
            _ => format!("{bits}i"),
        }
    }

    fn operation(&self, op: Op, kind: Kind) -> &'static str {
        match (op, kind == Kind::F32) {
            (Op::Add, true) => "plus({0}, {1})",
            (Op::Sub, true) => "minus({0}, kept({1}))",
            (Op::Mul, true) => "times({0}, {1})",
            (Op::Div, true) => "kept({0}) / {1}",
            (Op::Min, true) => "select({1}, {0}, {0} < {1})",
            (Op::Max, true) => "select({1}, {0}, {0} > {1})",
            (Op::Add, _) => "{0} + {1}",
            (Op::Sub, _) => "{0} - {1}",
            (Op::Mul, _) => "{0} * {1}",
            (Op::Shl, _) => "{0} << u32({1})",
            (Op::Shr, _) => "{0} >> u32({1})",
            (Op::ShrUnsigned, _) => "i32(u32({0}) >> u32({1}))",
            (Op::Clz, _) => "countLeadingZeros({0})",
            (Op::MulHigh, _) => "mul_high({0}, {1})",
            (Op::Equal, _) => "select(0i, -1i, {0} == {1})",
            (Op::Less, _) => "select(0i, -1i, {0} < {1})",
            (Op::LessEqual, _) => "select(0i, -1i, {0} <= {1})",
            (Op::Select, _) => "select({2}, {1}, {0} != 0)",
            (Op::Fma, _) => "fused({0}, {1}, {2})",
            (Op::Sqrt, _) => "sqrt(kept({0}))",
            (Op::RoundEven, _) => "round({0})",
            (Op::Convert(Kind::I32), _) => "i32({0})",
            (Op::Convert(_), _) => "kept(f32({0}))",
            (Op::Bitcast(Kind::I32), _) => "bitcast<i32>({0})",
            (Op::Bitcast(_), _) => "bitcast<f32>({0})",
            _ => in_both_languages(op),
        }
    }

    fn multiply_add(&self, kind: Kind) -> &'static str {
        if kind == Kind::F32 { "fma({1}, {2}, {0})" } else { "{0} + {1} * {2}" }
    }

    fn unsigned(&self, operator: char) -> String {
        format!("i32(u32({{0}}) {operator} {{1}}u)")
    }

    fn quad(&self, words: &str) -> String {
        format!("vec4({words})")
    }

    fn shared_word(&self) -> [&'static str; 2] {
        ["atomicLoad(&{0})", "atomicStore(&{0}, {1})"]
    }

    fn narrow_store(&self, buffer: &str, position: &str, value: &str, bytes: usize) -> String {
        let (word, ones) = (format!("&{buffer}[{position} >> 2u]"), (1 << (8 * bytes)) - 1);
        let shift = format!("(8u * u32(({position} ^ zero) & 3))");
        format!("atomicAnd({word}, ~({ones}i << {shift})); atomicOr({word}, ({value} & {ones}) << {shift})")
    }

    fn barrier(&self) -> &'static str {
        "workgroupBarrier();"
    }
}
