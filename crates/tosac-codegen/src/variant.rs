//! The choices of a schedule that are worth measuring.

use serde::{Deserialize, Serialize};

/// How one kernel departs from what the cost model picks. No variant changes a bit of any result, and a
/// schedule ignores a choice that it does not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variant {
    /// Winograd's products in place of plain ones, or the reverse. For floats the two round differently, so
    /// only integers have this choice.
    pub other_algorithm: bool,
    /// The tile's place in the cost model's ranking.
    pub tile: usize,
    /// The loops over pixels and over channels change places.
    pub other_order: bool,
    /// Crossed products in place of plain ones, or the reverse.
    pub other_products: bool,
}

impl Variant {
    /// Changes to try in turn, each on the best variant so far.
    pub const CHANGES: [fn(Self) -> Self; 6] = [
        |best| Self { other_algorithm: true, ..best },
        |best| Self { other_products: true, ..best },
        |best| Self { tile: 1, ..best },
        |best| Self { tile: 2, ..best },
        |best| Self { tile: 3, ..best },
        |best| Self { other_order: true, ..best },
    ];
}
