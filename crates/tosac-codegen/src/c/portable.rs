//! Every helper in portable C. Scalars are C99; vectors use the vector extension of gcc and clang.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_target::{Dot, Target};

use super::helper::{Dialect, Helper, Library, operands};
use crate::loops::{Format, Type};

pub const DIALECT: Dialect =
    Dialect { header: |_| include_str!("portable.h").to_owned(), spell: |_, _| None };

/// The C type of an element in memory. 16-bit floats are their bits.
pub fn element(storage: DType) -> &'static str {
    match storage {
        DType::Bool | DType::U8 => "uint8_t",
        DType::I4 | DType::I8 => "int8_t",
        DType::I16 => "int16_t",
        DType::U16 | DType::F16 | DType::BF16 => "uint16_t",
        DType::I32 => "int32_t",
        DType::U32 => "uint32_t",
        DType::I48 | DType::I64 | DType::Shape => "int64_t",
        DType::F32 => "float",
    }
}

/// A type for elements in memory that may be read as anything else, since the arena is reused.
fn aliasing(library: &mut Library, storage: DType) -> String {
    library.declare(format!("typedef {} TOSAC_ALIASES stored_{storage};", element(storage)));
    format!("stored_{storage}")
}

fn scalar(kind: Kind) -> Type {
    Type { kind, lanes: 1 }
}

/// A body that sets the first `count` lanes of its result, `r[i]`, to `value`.
fn each_lane(result: Type, count: usize, value: &str) -> String {
    format!("{result} r = {{0}};\nfor (int i = 0; i < {count}; i++) r[i] = {value};\nreturn r;")
}

pub fn spell(library: &mut Library, helper: Helper) -> String {
    let result = helper.result().unwrap_or(scalar(Kind::I32));
    match helper {
        Helper::Apply(op, ty) if ty.lanes == 1 => scalar_operation(library, op, ty.kind),
        Helper::Apply(op, ty) => vector_operation(library, op, ty).unwrap_or_else(|| {
            let lanes: Vec<String> =
                ('a'..).take(operands(op, ty).len()).map(|name| format!("{name}[i]")).collect();
            let each = library.need(Helper::Apply(op, scalar(ty.kind)));
            each_lane(result, ty.lanes, &format!("{each}({})", lanes.join(", ")))
        }),
        Helper::Splat(ty) => format!("return ({ty}){{{}}};", vec!["a"; ty.lanes].join(", ")),
        Helper::Load { storage, format, lanes, count } => {
            load(library, result, storage, format, (lanes, count))
        }
        Helper::Store { storage, ty, parts, count, clamps } => {
            store(library, storage, ty, (parts, count), clamps)
        }
        Helper::Gather { storage, lanes } => {
            each_lane(result, lanes, &format!("((const {} *)p)[a[i]]", aliasing(library, storage)))
        }
        Helper::Any(1) => "return a;".to_owned(),
        Helper::Any(lanes) => format!("i32 r = 0;\nfor (int i = 0; i < {lanes}; i++) r |= a[i];\nreturn r;"),
        Helper::Packed(op, dtype, _) => packed_operation(library, op, dtype, result),
        Helper::Instruction(instruction) => super::instruction::portable(library, instruction),
        Helper::Extend { storage, part, lanes } => each_lane(
            result,
            lanes,
            &format!("((const {} *)&a)[{} + i]", aliasing(library, storage), part * lanes),
        ),
        Helper::Table(lanes) => each_lane(result, lanes, "(uint8_t)p[a[i] & 255]"),
        Helper::PackedTable(_) => "unsigned char *bytes = (unsigned char *)&a;\n\
             for (size_t i = 0; i < sizeof a; i++) bytes[i] = (unsigned char)p[bytes[i]];\nreturn a;"
            .to_owned(),
        Helper::TablePair(lanes) => table_pair(library, result, lanes),
        Helper::Dot(Dot::Halves, 1) => "u32 halves[2] = {(u32)a, (u32)a >> 16};\n\
             for (int i = 0; i < 32; i += 8) halves[i / 16] += (u32)((uint8_t)(b >> i) * (int8_t)(c >> i));\n\
             return (i32)((halves[0] & 0xffff) | halves[1] << 16);"
            .to_owned(),
        Helper::Dot(dot, 1) => {
            let (activation, weight) = match dot {
                Dot::I16 => ("int16_t", "int16_t"),
                Dot::U8 | Dot::Halves => ("uint8_t", "int8_t"),
                Dot::I8 => ("int8_t", "int8_t"),
            };
            let product = format!("(u32)(({activation})(b >> i) * ({weight})(c >> i))");
            format!(
                "u32 sum = (u32)a;\nfor (int i = 0; i < 32; i += {}) sum += {product};\nreturn (i32)sum;",
                32 / dot.group()
            )
        }
        Helper::Dot(dot, lanes) => {
            each_lane(result, lanes, &format!("{}(a[i], b[i], c[i])", library.need(Helper::Dot(dot, 1))))
        }
        Helper::CrossedDot(lanes) => {
            let [load, add, dot] = [
                Helper::Load { storage: DType::I32, format: Format::Word, lanes, count: lanes },
                Helper::Packed(Op::Add, DType::U16, lanes),
                Helper::Dot(Dot::I16, lanes),
            ]
            .map(|helper| library.need(helper));
            format!("return {dot}(a, {add}(b, {load}(q)), {add}(c, {load}(p)));")
        }
        Helper::InterleaveBytes { part, lanes } => {
            let two = |name: char, at: u8| {
                format!(
                    "((u32){name}[word] >> shift & 255) << {at} | ((u32){name}[word] >> shift & 0xff00) << {}",
                    at + 8
                )
            };
            format!(
                "{result} r = {{0}};\nfor (int i = 0; i < {lanes}; i++) {{\n  int word = i / 4 * 4 + {} + i % 4 / 2, shift = i % 2 * 16;\n  r[i] = (i32)({} | {});\n}}\nreturn r;",
                2 * part,
                two('a', 0),
                two('b', 8)
            )
        }
        Helper::Interleave { part, lanes } => {
            let pair = |lane: usize| {
                let element = library.target.vectors.pair_order.element(lanes, part, lane);
                let (word, shift) = (element / 2, element % 2 * 16);
                format!("(i32)(((u32)a[{word}] >> {shift} & 0xffff) | (u32)b[{word}] >> {shift} << 16)")
            };
            format!("return ({result}){{\n  {}}};", (0..lanes).map(pair).collect::<Vec<_>>().join(",\n  "))
        }
    }
}

fn table_pair(library: &Library, result: Type, lanes: usize) -> String {
    let element =
        |at: usize| library.target.vectors.pair_order.element(lanes, at / lanes, at % lanes).to_string();
    let elements: Vec<String> = (0..2 * lanes).map(element).collect();
    format!(
        "const int elements[] = {{{}}};\n{result} r = {{0}};\nfor (int i = 0; i < 2 * {lanes}; i++) {{\n  \
         i32 index = i < {lanes} ? a[i] : b[i - {lanes}], at = index < -128 ? 0 : index > 127 ? 255 : index + 128;\n  \
         for (int row = 0; row <= at % 128 / 16; row++)\n    \
         r[elements[i] / 2] ^= (uint8_t)p[32 * row + at / 128 * 16 + at % 16] << elements[i] % 2 * 16;\n}}\nreturn r;",
        elements.join(", ")
    )
}

/// A helper's portable body, unless the preprocessor finds that `condition` allows the `native` one.
pub fn unless(library: &mut Library, helper: Helper, condition: &str, native: &str) -> String {
    format!("#if {condition}\n{native}\n#else\n{}\n#endif", spell(library, helper))
}

/// Tells whoever builds for Arm without the `condition` that the portable bodies are used.
pub fn slow_without(condition: &str, target: &Target) -> String {
    let flags: Vec<&str> =
        target.c_flags.iter().map(String::as_str).filter(|flag| flag.starts_with("-m")).collect();
    format!(
        "#if (defined(__arm__) || defined(__aarch64__)) && !({condition})\n\
         #pragma message(\"this model is much slower without {}\")\n#endif\n",
        flags.join(" ")
    )
}

fn load(
    library: &mut Library,
    result: Type,
    storage: DType,
    format: Format,
    (lanes, count): (usize, usize),
) -> String {
    let bytes = format.bytes(storage);
    if count < lanes {
        let whole = library.need(Helper::Load { storage, format, lanes, count: lanes });
        let copy = format!("TOSAC_LIBC(memcpy)(all, p, {});", count * bytes);
        return format!(
            "i64 all[{}] = {{0}};\n{copy}\nreturn {whole}((const char *)all);",
            (lanes * bytes).div_ceil(8)
        );
    }
    match format {
        Format::Columns => {
            let byte = |row: usize| format!("(u32)(uint8_t)p[i + {}] << {}", row * lanes, 8 * row);
            each_lane(result, lanes, &format!("(i32)({})", [0, 1, 2, 3].map(byte).join(" | ")))
        }
        _ if bytes * 8 == result.kind.bits() as usize && (lanes > 1 || format == Format::Word) => {
            format!("{result} r;\nTOSAC_LIBC(memcpy)(&r, p, sizeof r);\nreturn r;")
        }
        _ if lanes > 1 => {
            let each = library.need(Helper::Load { storage, format, lanes: 1, count: 1 });
            each_lane(result, lanes, &format!("{each}(p + {bytes} * i)"))
        }
        Format::BytePair => "return (i32)((uint16_t)(int8_t)p[0] | (u32)(int8_t)p[1] << 16);".to_owned(),
        Format::Half => {
            let convert = library.need(Helper::Apply(Op::FromF16, scalar(Kind::I32)));
            format!("return {convert}(*(const {} *)p);", aliasing(library, storage))
        }
        _ => format!("return *(const {} *)p;", aliasing(library, storage)),
    }
}

fn store(
    library: &mut Library,
    storage: DType,
    ty: Type,
    (parts, count): (usize, usize),
    clamps: bool,
) -> String {
    if ty.lanes == 1 {
        let value = match ty.kind {
            Kind::F32 if storage != DType::F32 => {
                format!("{}(a)", library.need(Helper::Apply(Op::ToF16, ty)))
            }
            _ if clamps => {
                // In this form, gcc makes no branch of it.
                let [max, min] = [Op::Max, Op::Min].map(|op| library.need(Helper::Apply(op, ty)));
                format!("{min}({max}(a, low), high)")
            }
            _ => "a".to_owned(),
        };
        return format!("*({0} *)p = ({0}){value};", aliasing(library, storage));
    }
    if storage.size() * 8 == ty.kind.bits() as usize {
        return format!("TOSAC_LIBC(memcpy)(p, &a, {});", count * storage.size());
    }
    let each = library.need(Helper::Store { storage, ty: scalar(ty.kind), parts: 1, count: 1, clamps });
    let bounds = if clamps { ", low, high" } else { "" };
    let mut lines = vec!["(void)b;".to_owned(); usize::from(parts > 1)];
    for (part, name) in ('a'..).take(parts).enumerate() {
        for lane in 0..ty.lanes {
            let element = library.target.vectors.pair_order.element_among(parts, ty.lanes, part, lane);
            lines.extend(
                (element < count)
                    .then(|| format!("{each}(p + {}, {name}[{lane}]{bounds});", element * storage.size())),
            );
        }
    }
    lines.join("\n")
}

/// The C operator that does `op`, and whether integers must be unsigned for it to wrap or to shift in zeros.
fn operator(op: Op) -> Option<(&'static str, bool)> {
    Some(match op {
        Op::Add => ("+", true),
        Op::Sub => ("-", true),
        Op::Mul => ("*", true),
        Op::Shl => ("<<", true),
        Op::ShrUnsigned => (">>", true),
        Op::Shr => (">>", false),
        Op::And => ("&", false),
        Op::Or => ("|", false),
        Op::Xor => ("^", false),
        _ => return None,
    })
}

fn comparison(op: Op) -> Option<&'static str> {
    match op {
        Op::Equal => Some("=="),
        Op::Less | Op::Min => Some("<"),
        Op::LessEqual => Some("<="),
        Op::Max => Some(">"),
        _ => None,
    }
}

/// The operations that read the same for scalars and vectors.
fn arithmetic(op: Op, ty: Type) -> Option<String> {
    let (symbol, unsigned) = if (op, ty.kind) == (Op::Div, Kind::F32) { ("/", false) } else { operator(op)? };
    Some(match unsigned && ty.kind != Kind::F32 {
        true => format!("return ({ty})((u{0})a {symbol} (u{0})b);", &ty.to_string()[1..]),
        false => format!("return a {symbol} b;"),
    })
}

fn scalar_operation(library: &mut Library, op: Op, kind: Kind) -> String {
    if let Some(body) = arithmetic(op, scalar(kind)) {
        return body;
    }
    let bits = kind.bits();
    let mut bitcast = |from, to| library.need(Helper::Apply(Op::Bitcast(to), scalar(from)));
    let value = match (op, comparison(op)) {
        (Op::Min | Op::Max, Some(symbol)) if kind == Kind::F32 => {
            return format!("int first = a {symbol} b;\nTOSAC_OPAQUE(first);\nreturn first ? a : b;");
        }
        (Op::Min | Op::Max, Some(symbol)) => format!("a {symbol} b ? a : b"),
        (_, Some(symbol)) => format!("-(a {symbol} b)"),
        (Op::Select, _) => "a ? b : c".to_owned(),
        (Op::Div, _) => format!("b == 0 ? 0 : b == -1 ? ({kind})(0 - (u{bits})a) : a / b"),
        (Op::MulHigh, _) => "(i32)(((i64)a * b) >> 32)".to_owned(),
        (Op::MulQ31, _) => "(i32)(((i64)a * b + (1L << 30)) >> 31)".to_owned(),
        (Op::MulHighRounded, _) => "(i32)(((i64)a * b + ((i64)1 << 31)) >> 32)".to_owned(),
        (Op::ShlRounded, _) => "b == 0 ? a : (a >> -b) + (a >> (-b - 1) & 1)".to_owned(),
        (Op::Fma, _) => "TOSAC_LIBC(fmaf)(a, b, c)".to_owned(),
        (Op::Sqrt | Op::Floor | Op::Ceil, _) => format!("TOSAC_LIBC({}f)(a)", op.name()),
        (Op::RoundEven, _) => "TOSAC_LIBC(rintf)(a)".to_owned(),
        (Op::Convert(to), _) => format!("({to})a"),
        (Op::Bitcast(to), _) => return format!("{to} r;\nTOSAC_LIBC(memcpy)(&r, &a, sizeof r);\nreturn r;"),
        (Op::Clz, _) => {
            let halving = "if (rest >> step) rest >>= step, zeros -= step;";
            let start = format!("u{bits} rest = (u{bits})a;\nint zeros = {bits};");
            return format!(
                "{start}\nfor (int step = {}; step; step /= 2) {halving}\nreturn zeros - ({kind})rest;",
                bits / 2
            );
        }
        (Op::FromF16, _) => {
            let (to_float, to_bits) = (bitcast(Kind::I32, Kind::F32), bitcast(Kind::F32, Kind::I32));
            return format!(
                "i32 size = a & 0x7fff;\n\
                 i32 bits = size < 0x400 ? {to_bits}((f32)size * 0x1p-24f) : (size << 13) + ((size < 0x7c00 ? 112 : 224) << 23);\n\
                 return {to_float}((i32)((u32)bits | (u32)(a & 0x8000) << 16));"
            );
        }
        (Op::ToF16, _) => {
            let (to_float, to_bits) = (bitcast(Kind::I32, Kind::F32), bitcast(Kind::F32, Kind::I32));
            return format!(
                "i32 size = {to_bits}(a) & 0x7fffffff, sign = {to_bits}(a) >> 16 & 0x8000;\n\
                 if (size >= 0x477ff000) return sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00);\n\
                 if (size < 0x38800000) return sign | ({to_bits}({to_float}(size) + 0.5f) - 0x3f000000);\n\
                 return sign | (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;"
            );
        }
        _ => unreachable!("{op:?} is legalized before the loop IR"),
    };
    format!("return {value};")
}

fn packed_operation(library: &mut Library, op: Op, dtype: DType, words: Type) -> String {
    let narrow = format!("packed_{dtype}x{}", words.lanes * 4 / dtype.size());
    library.declare(format!(
        "typedef {} {narrow} __attribute__((vector_size({})));",
        element(dtype),
        words.lanes * 4
    ));
    let symbol = comparison(op).or(operator(op).map(|(symbol, _)| symbol)).expect("C has the operator");
    let value = format!("({words})(({narrow})a {symbol} ({narrow})b)");
    match op {
        Op::Min | Op::Max => format!("{words} m = {value};\nreturn (a & m) | (b & ~m);"),
        _ => format!("return {value};"),
    }
}

/// The operations that the vector extension has.
fn vector_operation(library: &mut Library, op: Op, ty: Type) -> Option<String> {
    let masks = library.ty(Type { kind: Kind::I32, ..ty });
    let bits = library.ty(Type { kind: if ty.kind == Kind::I64 { Kind::I64 } else { Kind::I32 }, ..ty });
    let choose = |mask: &str, a: char, b: char| {
        format!("{bits} m = {mask};\nreturn ({ty})((({bits}){a} & m) | (({bits}){b} & ~m));")
    };
    Some(match (op, comparison(op)) {
        (Op::Min | Op::Max, Some(symbol)) => choose(&format!("({bits})(a {symbol} b)"), 'a', 'b'),
        (_, Some(symbol)) => format!("return __builtin_convertvector(a {symbol} b, {masks});"),
        (Op::Select, _) => choose(&format!("__builtin_convertvector(a, {bits})"), 'b', 'c'),
        (Op::Convert(kind), _) => format!("return __builtin_convertvector(a, {});", Type { kind, ..ty }),
        (Op::Bitcast(kind), _) => format!("return ({})a;", Type { kind, ..ty }),
        _ => return arithmetic(op, ty),
    })
}
