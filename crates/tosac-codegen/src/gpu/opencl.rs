//! How OpenCL C spells things. A kernel takes each argument as a buffer and an offset in bytes.

use tosac_opt::expr::{Kind, Op};

use super::print::{Elements, Signature, Syntax, in_both_languages};
use crate::loops::Type;

pub struct OpenCl;

const DOT_BYTES: &str = "\
int dot_bytes(int sum, int a, int b) {
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
  return (uint)sum + dot_4x8packed_ss_int(a, b);
#else
  uint total = sum;
#pragma unroll
  for (int up = 0; up < 32; up += 8) total += ((int)((uint)a << up) >> 24) * ((int)((uint)b << up) >> 24);
  return total;
#endif
}";

impl Syntax for OpenCl {
    fn header(&self) -> &'static str {
        "#pragma OPENCL FP_CONTRACT OFF\n"
    }

    fn helpers(&self) -> Vec<(&'static str, &'static str)> {
        let quotient =
            "int quotient(int a, int b) { return b == 0 ? 0 : b == -1 ? (int)(0 - (uint)a) : a / b; }";
        vec![("quotient", quotient), ("dot_bytes", DOT_BYTES)]
    }

    fn opening(&self, Signature { name, threads, buffers, scratch_words }: &Signature) -> String {
        let (mut parameters, mut text) = (Vec::new(), String::new());
        for (binding, elements) in buffers {
            let (number, constness) = (binding.argument, if binding.writable { "" } else { "const " });
            let pointer =
                format!("global {constness}int{} *", if *elements == Elements::Quads { "4" } else { "" });
            parameters.push(format!("global {constness}char *buffer{number}, uint offset{number}"));
            text +=
                &format!("  {pointer}restrict p{number} = ({pointer})(buffer{number} + offset{number});\n");
        }
        if *scratch_words > 0 {
            text += &format!("  local int work[{scratch_words}];\n");
        }
        format!(
            "kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))\nvoid {name}({}) {{\n{text}  \
             const int workgroup = get_group_id(0), thread_number = get_local_id(0);\n",
            parameters.join(", ")
        )
    }

    fn declare(&self, name: &str, ty: Type, _: bool) -> String {
        match (ty.kind, ty.lanes) {
            (Kind::F32, _) => format!("float {name}"),
            (_, 1) => format!("int {name}"),
            _ => format!("int4 {name}"),
        }
    }

    fn literal(&self, kind: Kind, bits: i64) -> String {
        match (kind, f32::from_bits(bits as u32)) {
            (Kind::F32, float) if float.is_finite() => format!("{float:e}f"),
            (Kind::F32, _) => format!("as_float({:#x}u)", bits as u32),
            _ if bits == i32::MIN.into() => "INT_MIN".to_owned(),
            _ => bits.to_string(),
        }
    }

    fn operation(&self, op: Op, kind: Kind) -> &'static str {
        match (op, kind == Kind::F32) {
            (Op::Add, true) => "{0} + {1}",
            (Op::Sub, true) => "{0} - {1}",
            (Op::Mul, true) => "{0} * {1}",
            (Op::Div, true) => "{0} / {1}",
            (Op::Min, true) => "{0} < {1} ? {0} : {1}",
            (Op::Max, true) => "{0} > {1} ? {0} : {1}",
            (Op::Add, _) => "(uint){0} + {1}",
            (Op::Sub, _) => "(uint){0} - {1}",
            (Op::Mul, _) => "(uint){0} * {1}",
            (Op::Shl, _) => "(uint){0} << {1}",
            (Op::Shr, _) => "{0} >> {1}",
            (Op::ShrUnsigned, _) => "(uint){0} >> {1}",
            (Op::Clz, _) => "clz({0})",
            (Op::MulHigh, _) => "mul_hi({0}, {1})",
            (Op::Equal, _) => "-({0} == {1})",
            (Op::Less, _) => "-({0} < {1})",
            (Op::LessEqual, _) => "-({0} <= {1})",
            (Op::Select, _) => "{0} ? {1} : {2}",
            (Op::Fma, _) => "fma({0}, {1}, {2})",
            (Op::Sqrt, _) => "sqrt({0})",
            (Op::RoundEven, _) => "rint({0})",
            (Op::Convert(Kind::I32), _) => "convert_int({0})",
            (Op::Convert(_), _) => "convert_float({0})",
            (Op::Bitcast(Kind::I32), _) => "as_int({0})",
            (Op::Bitcast(_), _) => "as_float({0})",
            _ => in_both_languages(op),
        }
    }

    fn multiply_add(&self, kind: Kind) -> &'static str {
        if kind == Kind::F32 { "mad({1}, {2}, {0})" } else { "(uint){0} + (uint){1} * {2}" }
    }

    fn unsigned(&self, operator: char) -> String {
        format!("(uint)({{0}}) {operator} {{1}}u")
    }

    fn quad(&self, words: &str) -> String {
        format!("(int4)({words})")
    }

    fn shared_word(&self) -> [&'static str; 2] {
        ["{0}", "{0} = {1}"]
    }

    fn narrow_store(&self, buffer: &str, position: &str, value: &str, bytes: usize) -> String {
        let element = if bytes == 1 { "char" } else { "short" };
        format!("*(global {element} *)((global char *){buffer} + {position}) = {value}")
    }

    fn barrier(&self) -> &'static str {
        "barrier(CLK_LOCAL_MEM_FENCE);"
    }
}
