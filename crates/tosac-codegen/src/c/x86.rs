//! AVX2 and AVX-512. One spelling serves all three register widths.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_target::{Dot, Isa, Target};

use super::helper::{Dialect, Helper, Library};
use crate::loops::{Format, Type};

pub const DIALECT: Dialect = Dialect { header, spell };

fn header(target: &Target) -> String {
    let (avx2, unpinned) = (include_str!("avx2.h"), "#define TOSAC_PIN(accumulator)\n");
    let intrinsics = match target.isa {
        _ if target.multiplies.dots_accumulate => ["#include <immintrin.h>\n", unpinned].concat(),
        _ => [avx2, unpinned].concat(),
    };
    intrinsics + include_str!("x86_stream.h")
}

/// A register, by its size in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Register(usize);

impl Register {
    /// The smallest that holds this many bytes.
    fn of(bytes: usize) -> Self {
        Self(bytes.max(16))
    }

    fn prefix(self) -> String {
        if self.0 == 16 { "_mm".to_owned() } else { format!("_mm{}", self.0 * 8) }
    }

    fn ints(self) -> String {
        format!("__m{}i", self.0 * 8)
    }

    fn floats(self) -> String {
        format!("__m{}", self.0 * 8)
    }
}

fn spell(library: &mut Library, helper: Helper) -> Option<String> {
    let (result, vnni) = (helper.result(), library.target.multiplies.dots_accumulate);
    let lanes = match helper {
        Helper::Apply(_, Type { kind: Kind::I64, .. })
        | Helper::Store { ty: Type { kind: Kind::I64, .. }, .. } => return None,
        Helper::Any(8) => return Some("return _mm256_movemask_ps((__m256)a);".to_owned()),
        Helper::Any(16) => {
            return Some("return _mm512_test_epi32_mask((__m512i)a, (__m512i)a);".to_owned());
        }
        Helper::Store { ty, .. } => ty.lanes,
        _ => result.filter(|ty| ty.kind != Kind::I64)?.lanes,
    };
    if lanes == 1 {
        return None;
    }
    let register = Register::of(4 * lanes);
    let (mm, int) = (register.prefix(), register.ints());
    let has_masks = library.target.isa == Isa::Avx512;
    let (before, value) = match helper {
        Helper::Store { storage, parts: 1, count, .. }
            if has_masks && storage.size() == 4 && !count.is_power_of_two() =>
        {
            return Some(format!("{mm}_mask_storeu_epi32(p, {:#x}, ({int})a);", (1 << count) - 1));
        }
        Helper::Store { storage: DType::I8, ty: Type { lanes: 16, .. }, parts: 1, count, clamps }
            if has_masks =>
        {
            let bytes =
                format!("__m128i bytes = _mm512_cvt{}epi32_epi8((__m512i)a);", if clamps { "s" } else { "" });
            return Some(clamped_bytes(bytes, DType::I8, Register(16), count, clamps));
        }
        Helper::Apply(op, ty) => operation(op, ty.kind, register)?,
        Helper::Store { storage, parts: 4, count, clamps, .. } => {
            return Some(store_four(storage, register, count, clamps));
        }
        Helper::Store { storage, ty, parts, count, clamps } => {
            return store(storage, ty, parts, count, clamps);
        }
        Helper::Load { storage, format, count, .. } if count == lanes => {
            widening_load(storage, format, lanes)?
        }
        // Through memory, the vector would have to wait for the stores of its parts.
        Helper::Load { storage, format, count, .. } if has_masks => {
            let (bytes, whole) =
                (format.bytes(storage), Helper::Load { storage, format, lanes, count: lanes });
            let narrow = Register::of(lanes * bytes);
            let load =
                format!("{}_maskz_loadu_epi8({:#x}, p)", narrow.prefix(), (1u64 << (count * bytes)) - 1);
            (
                format!("{} all = {load};\n", narrow.ints()),
                format!("{}((const char *)&all)", library.need(whole)),
            )
        }
        Helper::Load { storage, format, count, .. }
            if format != Format::Columns && format.bytes(storage) == 4 && lanes < 16 =>
        {
            let mask: Vec<&str> = (0..lanes).map(|lane| if lane < count { "-1" } else { "0" }).collect();
            (
                String::new(),
                format!("{mm}_maskload_ps((const float *)p, {mm}_setr_epi32({}))", mask.join(", ")),
            )
        }
        Helper::Gather { storage, .. } => {
            let operands =
                if lanes == 16 { format!("({int})a, p") } else { format!("(const int *)p, ({int})a") };
            let (spare, ty) = (32 - 8 * storage.size(), library.ty(Type { kind: Kind::I32, lanes }));
            let before =
                format!("{ty} words = ({ty}){mm}_i32gather_epi32({operands}, {});\n", storage.size());
            let raised = format!("((u{})words << {spare})", &ty[1..]);
            (
                before,
                if storage.is_signed() {
                    format!("(({ty}){raised} >> {spare})")
                } else {
                    format!("({raised} >> {spare})")
                },
            )
        }
        Helper::PackedTable(16) => packed_table(),
        Helper::TablePair(8) => table_pair(),
        Helper::Packed(op @ (Op::Min | Op::Max), dtype, _) if lanes < 16 => {
            (String::new(), format!("{mm}_{}_ep{dtype}(({int})a, ({int})b)", op.name()))
        }
        // There is no product of bytes, but each half of a 16-bit one can give a byte's.
        Helper::Packed(Op::Mul, DType::U8, _) if lanes < 16 => (
            format!(
                "{int} low = {mm}_set1_epi16(255), even = {mm}_mullo_epi16(({int})a, ({int})b);\n\
                 {int} odd = {mm}_mullo_epi16({mm}_srli_epi16(({int})a, 8), ({int})b & ~low);\n"
            ),
            "((even & low) | odd)".to_owned(),
        ),
        Helper::Dot(Dot::I16, _) if !vnni => {
            (format!("{int} product;\nTOSAC_DOT(a, b, c, product);\n"), "a".to_owned())
        }
        Helper::Dot(Dot::Halves, _) => {
            (String::new(), format!("{mm}_add_epi16(({int})a, {mm}_maddubs_epi16(({int})b, ({int})c))"))
        }
        Helper::CrossedDot(_) if !vnni => (
            format!(
                "{int} left, right;\nTOSAC_CROSSED_DOT(a, b, c, (const {int}_u *)p, (const {int}_u *)q, left, right);\n"
            ),
            "a".to_owned(),
        ),
        Helper::Dot(dot @ (Dot::I16 | Dot::U8), _) if vnni => {
            let name = if dot == Dot::U8 { "dpbusd" } else { "dpwssd" };
            let encoding = if library.target.isa == Isa::Avx2 { "_avx" } else { "" };
            (String::new(), format!("{mm}_{name}{encoding}_epi32(({int})a, ({int})b, ({int})c)"))
        }
        Helper::InterleaveBytes { part, .. } => {
            (String::new(), format!("{mm}_unpack{}_epi8(({int})a, ({int})b)", ["lo", "hi"][part]))
        }
        Helper::Interleave { part, .. } => {
            (String::new(), format!("{mm}_unpack{}_epi16(({int})a, ({int})b)", ["lo", "hi"][part]))
        }
        _ => return None,
    };
    Some(format!("{before}return ({}){value};", result?))
}

/// Statements, and then the value.
type Spelling = (String, String);

fn operation(op: Op, kind: Kind, register: Register) -> Option<Spelling> {
    let (mm, int, float) = (register.prefix(), register.ints(), register.floats());
    let (widest, half) = (register == Register(64), Register::of(register.0 / 2));
    let round =
        |mode: u8| format!("{mm}_{}_ps(({float})a, {mode})", if widest { "roundscale" } else { "round" });
    let value = match (op, kind) {
        (Op::Min | Op::Max, Kind::I32) => format!("{mm}_{}_epi32(({int})a, ({int})b)", op.name()),
        (Op::Min | Op::Max, _) => format!("{mm}_{}_ps(({float})a, ({float})b)", op.name()),
        (Op::Select, _) if !widest => format!("{mm}_blendv_ps(({float})c, ({float})b, ({float})a)"),
        (Op::Fma, _) => format!("{mm}_fmadd_ps(({float})a, ({float})b, ({float})c)"),
        (Op::Sqrt, _) => format!("{mm}_sqrt_ps(({float})a)"),
        (Op::RoundEven, _) => round(8),
        (Op::Floor, _) => round(9),
        (Op::Ceil, _) => round(10),
        (Op::ToF16, _) => format!("{mm}_cvtepu16_epi32({mm}_cvtps_ph(({float})a, 8))"),
        (Op::FromF16, _) => {
            return Some((
                format!("{} h = {};\n", half.ints(), halves(register, 1, false)),
                format!("{mm}_cvtph_ps(h)"),
            ));
        }
        (Op::MulHigh | Op::MulQ31, _) => return Some(multiply_high(op, register)),
        _ => return None,
    };
    Some((String::new(), value))
}

/// The even and the odd lanes are multiplied into 64 bits apart, and the wanted halves are put back together.
fn multiply_high(op: Op, register: Register) -> Spelling {
    let (mm, int) = (register.prefix(), register.ints());
    let odd = |name: char| format!("{mm}_srli_epi64(({int}){name}, 32)");
    let mut before = format!(
        "{int} even = {mm}_mul_epi32(({int})a, ({int})b), odd = {mm}_mul_epi32({}, {});\n",
        odd('a'),
        odd('b')
    );
    before += &match op {
        Op::MulQ31 => format!(
            "even = {mm}_srli_epi64(even + (1 << 30), 31), odd = {mm}_slli_epi64(odd + (1 << 30), 1);\n"
        ),
        _ => format!("even = {mm}_srli_epi64(even, 32);\n"),
    };
    let value = match register.0 {
        64 => "_mm512_mask_blend_epi32(0xaaaa, even, odd)".to_owned(),
        bytes => format!("{mm}_blend_epi32(even, odd, {})", if bytes == 16 { "0xa" } else { "0xaa" }),
    };
    (before, value)
}

/// Each half of a register gets all 16 indices, and looks them up in its own half of the table. A shuffle gives
/// zero for a negative index, so an index collects the rows up to its own, and nothing from the other half.
fn table_pair() -> Spelling {
    let shuffle =
        |row: usize| format!("_mm256_shuffle_epi8(_mm256_loadu_si256((const __m256i *)p + {row}), at)");
    let mut before =
        "__m256i h = _mm256_packs_epi32((__m256i)a, (__m256i)b), zero = _mm256_setzero_si256();\n\
         __m256i at = _mm256_packs_epi16(h, _mm256_permute2x128_si256(h, h, 1));\n\
         at ^= _mm256_setr_epi64x(0x8080808080808080, 0x8080808080808080, 0, 0);\n"
            .to_owned();
    before += &format!("__m256i found = {};\n", shuffle(0));
    for row in 1..8 {
        before += &format!("at = _mm256_subs_epi8(at, _mm256_set1_epi8(16)), found ^= {};\n", shuffle(row));
    }
    before += "__m256i other = _mm256_unpackhi_epi8(found, zero);\n";
    (before, "(_mm256_unpacklo_epi8(found, zero) ^ _mm256_permute2x128_si256(other, other, 1))".to_owned())
}

/// The even and the odd bytes each fetch the pair of entries that holds theirs, from both halves of the table.
fn packed_table() -> Spelling {
    let pairs = |shift: u8, sign: u16| {
        let [low, high] = [0, 128].map(|at| {
            let [first, second] = [at, at + 64].map(|at| format!("_mm512_loadu_si512(p + {at})"));
            format!("_mm512_permutex2var_epi16({first}, _mm512_srli_epi16(at, {shift}), {second})")
        });
        format!(
            "_mm512_mask_blend_epi16(_mm512_test_epi16_mask(at, _mm512_set1_epi16((short){sign})), {low}, {high})"
        )
    };
    let before = format!(
        "__m512i at = (__m512i)a, even = {};\n__m512i odd = {};\n\
         __m512i picks = _mm512_set4_epi32(0x0e0e0c0c, 0x0a0a0808, 0x06060404, 0x02020000) | (at & _mm512_set1_epi8(1));\n",
        pairs(1, 0x80),
        pairs(9, 0x8000)
    );
    (
        before,
        "_mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(even, picks), 0xaaaaaaaaaaaaaaaa, odd, picks)"
            .to_owned(),
    )
}

fn widening_load(storage: DType, format: Format, lanes: usize) -> Option<Spelling> {
    let (bytes, mm) = (lanes * format.bytes(storage), Register::of(4 * lanes).prefix());
    let sign = if storage.is_signed() { 'i' } else { 'u' };
    let widen = match format {
        Format::Element if storage.size() < 4 => format!("cvtep{sign}{}_epi32", 8 * storage.size()),
        Format::BytePair => "cvtepi8_epi16".to_owned(),
        Format::Half => "cvtph_ps".to_owned(),
        _ => return None,
    };
    let before = match bytes {
        4 => "int word;\n__builtin_memcpy(&word, p, 4);\n__m128i narrow = _mm_cvtsi32_si128(word);\n"
            .to_owned(),
        8 => "long long word;\n__builtin_memcpy(&word, p, 8);\n__m128i narrow = _mm_cvtsi64_si128(word);\n"
            .to_owned(),
        _ => format!("{} narrow;\n__builtin_memcpy(&narrow, p, {bytes});\n", Register(bytes).ints()),
    };
    Some((before, format!("{mm}_{widen}(narrow)")))
}

/// The lanes of `a`, or of the pair `a` and `b`, saturated to 16 bits and in the order of their elements.
fn halves(register: Register, parts: usize, signed: bool) -> String {
    let (pack, int) = (if signed { "packs_epi32" } else { "packus_epi32" }, register.ints());
    match (register.0, parts) {
        (_, 2) => format!("{}_{pack}(({int})a, ({int})b)", register.prefix()),
        (16, _) => format!("_mm_{pack}((__m128i)a, (__m128i)a)"),
        (32, _) => {
            format!("_mm_{pack}(_mm256_castsi256_si128((__m256i)a), _mm256_extracti128_si256((__m256i)a, 1))")
        }
        _ => format!("_mm512_cvt{}epi32_epi16((__m512i)a)", if signed { "s" } else { "" }),
    }
}

/// Two rounds of saturating packs leave four vectors in the order of their elements.
fn store_four(storage: DType, register: Register, count: usize, clamps: bool) -> String {
    let (mm, int) = (register.prefix(), register.ints());
    let pack = if storage.is_signed() { "packs" } else { "packus" };
    let bytes = format!(
        "{int} bytes = {mm}_{pack}_epi16({mm}_packs_epi32(({int})a, ({int})b), {mm}_packs_epi32(({int})c, ({int})d));"
    );
    clamped_bytes(bytes, storage, register, count, clamps)
}

/// Stores `bytes`, which the `first` line makes.
fn clamped_bytes(first: String, storage: DType, register: Register, count: usize, clamps: bool) -> String {
    let (mm, bounds, mut lines) = (register.prefix(), Range::stored(storage), vec![first]);
    let bytes = if storage.is_signed() { "epi8" } else { "epu8" };
    for (name, bound, end) in
        [("max", "low", bounds.0), ("min", "high", bounds.1)].into_iter().filter(|_| clamps)
    {
        lines.push(format!(
            "if ({bound} != {end}) bytes = {mm}_{name}_{bytes}(bytes, {mm}_set1_epi8((char){bound}));"
        ));
    }
    lines.push(format!("__builtin_memcpy(p, &bytes, {count});"));
    lines.join("\n")
}

fn store(storage: DType, ty: Type, parts: usize, count: usize, clamps: bool) -> Option<String> {
    let (register, narrow) = (Register::of(4 * ty.lanes), Register::of(2 * ty.lanes * parts));
    let (mm, int, bounds) = (narrow.prefix(), narrow.ints(), Range::stored(storage));
    let mut lines = vec![match ty.kind {
        _ if storage.size() > 2 => return None,
        Kind::F32 => format!("{int} h = {}_cvtps_ph(({})a, 8);", register.prefix(), register.floats()),
        _ => format!("{int} h = {};", halves(register, parts, storage != DType::U16)),
    }];
    if clamps {
        // Packing saturates, so bounds at the ends of the type cost nothing; but 512 bits are only truncated.
        let free = storage.size() == 2 || narrow.0 < 64;
        for (name, bound, test) in
            [("max", "low", format!("> {}", bounds.0)), ("min", "high", format!("< {}", bounds.1))]
        {
            let condition = if free { format!("if ({bound} {test}) ") } else { String::new() };
            lines.push(format!("{condition}h = {mm}_{name}_epi16(h, {mm}_set1_epi16((short){bound}));"));
        }
    }
    let pack = if storage.is_signed() { "_mm_packs_epi16" } else { "_mm_packus_epi16" };
    lines.extend((storage.size() == 1).then(|| match narrow.0 {
        16 => format!("__m128i bytes = {pack}(h, h);"),
        32 => format!("__m128i bytes = {pack}(_mm256_castsi256_si128(h), _mm256_extracti128_si256(h, 1));"),
        _ => "__m256i bytes = _mm512_cvtepi16_epi8(h);".to_owned(),
    }));
    let source = if storage.size() == 1 { "bytes" } else { "h" };
    lines.push(format!("__builtin_memcpy(p, &{source}, {});", count * storage.size()));
    Some(lines.join("\n"))
}
