//! Operations whose operands are not simply lane by lane.

use tosac_opt::expr::Kind;

use super::Type;

/// All but [`Self::Unpack`] add products to their first operand, and take two vectors of 128 bits after it:
/// the activations, then the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// The even or the odd `i8` of a word, each extended to 16 bits.
    Unpack { odd: bool },
    /// A scalar gains all sixteen products of `i8`.
    DotAcross,
    /// Every lane gains the four products of its `i8` weights and the activations in this one lane.
    DotLane(usize),
    /// Each operand is two rows of eight `i8`. Lane `2i + j` gains activation row `i` times weight row `j`.
    DotMatrix,
    /// Every lane gains its weight times the activation in this one lane.
    FmaLane(usize),
    /// The lanes gain one `part` of eight products of `i16`. With a `lane`, all take that one activation.
    MulLong { part: usize, lane: Option<usize> },
}

impl Instruction {
    /// A lower-case name, which is also an identifier.
    pub fn name(self) -> String {
        match self {
            Self::Unpack { odd } => format!("unpack_{}", if odd { "odd" } else { "even" }),
            Self::DotAcross => "dot_across".to_owned(),
            Self::DotLane(lane) => format!("dot_lane{lane}"),
            Self::DotMatrix => "dot_matrix".to_owned(),
            Self::FmaLane(lane) => format!("fma_lane{lane}"),
            Self::MulLong { part, lane: None } => format!("mul_long{part}"),
            Self::MulLong { part, lane: Some(lane) } => format!("mul_long{part}_lane{lane}"),
        }
    }

    /// The types of the operands. The first is also the result's.
    pub fn operands(self) -> Vec<Type> {
        let words = |lanes| Type { kind: Kind::I32, lanes };
        match self {
            Self::Unpack { .. } => vec![words(1)],
            Self::DotAcross => vec![words(1), words(4), words(4)],
            Self::FmaLane(_) => vec![Type { kind: Kind::F32, lanes: 4 }; 3],
            Self::DotLane(_) | Self::DotMatrix | Self::MulLong { .. } => vec![words(4); 3],
        }
    }
}
