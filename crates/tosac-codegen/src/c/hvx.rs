//! Hexagon's vector extension, with 128-byte vectors. clang lowers plain vector arithmetic well, so only
//! multiplies, narrow memory and tables are spelled here.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_target::Dot;

use super::helper::{Dialect, Helper, Library};
use crate::loops::{Format, Type};

pub const DIALECT: Dialect = Dialect { header: |_| include_str!("hvx.h").to_owned(), spell };

const LANES: usize = 32;
const WORDS: Type = Type { kind: Kind::I32, lanes: LANES };

fn spell(_: &mut Library, helper: Helper) -> Option<String> {
    let value = match helper {
        Helper::Store { storage, ty: Type { lanes: LANES, .. }, parts, count, clamps } => {
            return Some(store(storage, parts, count, clamps));
        }
        Helper::Dot(Dot::U8, LANES) => "Q6_Vw_vrmpyacc_VwVubVb((HVX)a, (HVX)b, (HVX)c)".to_owned(),
        Helper::Apply(Op::MulQ31, WORDS) => {
            "Q6_Vw_vmpyoacc_VwVwVh_s1_rnd_sat_shift(Q6_Vw_vmpye_VwVuh((HVX)a, (HVX)b), (HVX)a, (HVX)b)"
                .to_owned()
        }
        Helper::Apply(Op::MulHigh, WORDS) => {
            "Q6_V_hi_W(Q6_W_vmpyoacc_WVwVh(Q6_W_vmpye_VwVuh((HVX)a, (HVX)b), (HVX)a, (HVX)b))".to_owned()
        }
        Helper::Apply(Op::Clz, WORDS) => "Q6_Vuw_vcl0_Vuw((HVX)a)".to_owned(),
        Helper::Splat(WORDS) => "Q6_V_vsplat_R(a)".to_owned(),
        Helper::Table(LANES) => "hvx_look_up(p, (HVX)a)".to_owned(),
        Helper::Load { format: Format::Columns, lanes: LANES, .. } => {
            "Q6_Vb_vshuff_Vb(Q6_Vb_vshuff_Vb(*(const hvx_unaligned *)p))".to_owned()
        }
        Helper::Load { storage, format: format @ (Format::Element | Format::Word), lanes: LANES, count } => {
            let words = match count * format.bytes(storage) {
                128 => "*(const hvx_unaligned *)p".to_owned(),
                bytes => format!("hvx_load_first(p, {bytes})"),
            };
            extend(words, storage, 0)
        }
        Helper::Extend { storage, part, lanes: LANES } => extend("(HVX)a".to_owned(), storage, part),
        _ => return None,
    };
    Some(format!("return ({}){value};", helper.result()?))
}

/// One part of the elements that are packed in a vector. Each doubling of their width picks a half.
fn extend(mut value: String, storage: DType, part: usize) -> String {
    let sign = if storage.is_signed() { "" } else { "u" };
    for (from, to, half) in [('b', 'h', part / 2), ('h', 'w', part % 2)].into_iter().skip(storage.size() / 2)
    {
        value = format!("Q6_V_{}_W(Q6_W{sign}{to}_vunpack_V{sign}{from}({value}))", ["lo", "hi"][half]);
    }
    value
}

fn store(storage: DType, parts: usize, count: usize, clamps: bool) -> String {
    let part = |number: usize| format!("(HVX){}", ['a', 'b', 'c', 'd'][number.min(parts - 1)]);
    let halves = |sign: &str, first: usize| {
        format!("Q6_V{sign}h_vpack_VwVw_sat({}, {})", part(first + 1), part(first))
    };
    let (sign, bounds) = (if storage.is_signed() { "" } else { "u" }, Range::stored(storage));
    let (narrow, letter) = match storage.size() {
        1 => (format!("Q6_V{sign}b_vpack_VhVh_sat({}, {})", halves("", 2), halves("", 0)), 'b'),
        2 => (halves(sign, 0), 'h'),
        _ => (part(0), 'w'),
    };
    let mut lines = vec![format!("HVX v = {narrow};")];
    if clamps {
        let v = format!("V{sign}{letter}");
        lines.push(format!("if (low > {}) v = Q6_{v}_vmax_{v}{v}(v, Q6_V{letter}_vsplat_R(low));", bounds.0));
        lines.push(format!(
            "if (high < {}) v = Q6_{v}_vmin_{v}{v}(v, Q6_V{letter}_vsplat_R(high));",
            bounds.1
        ));
    }
    lines.push(match count * storage.size() {
        128 => "*(hvx_unaligned *)p = v;".to_owned(),
        bytes => format!("hvx_store_first(p, v, {bytes});"),
    });
    lines.join("\n")
}
