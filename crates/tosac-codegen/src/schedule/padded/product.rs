//! The ways to multiply a contraction's activations by its weights, and the tile that suits each.

use tosac_ir::DType;
use tosac_opt::expr::Kind;
use tosac_target::{Dot, Products, Target};

use crate::emit::products::multiply_add;
use crate::loops::{Builder, Expr, Format, Instruction, Place, Statement, Type, Var};

/// General registers that a scalar tile leaves for its pointers and its count.
const ADDRESS_REGISTERS: usize = 4;
/// Vector registers for the loads that the C compiler starts early. With fewer, gcc spills accumulators.
const SPARE_REGISTERS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    /// One activation, repeated, by a vector of weights.
    Single,
    /// One word of activations, repeated, by a vector of words.
    Word(Dot),
    /// Four `i16` activations by a word of `i8` weights that is unpacked first.
    Unpacked,
    /// Sixteen activations by the sixteen weights of one channel, into a scalar.
    Across,
    /// Each lane of a vector of activations in turn, by a vector of weights.
    FloatLanes,
    HalfLanes,
    ByteLanes,
    /// Eight activations of two pixels by eight weights of two channels.
    Matrix,
}

/// What decides the product, beside the target.
pub struct Operands {
    pub kind: Kind,
    /// The type in which the input is stored, and whether it may be read past its end.
    pub input: DType,
    pub padded: bool,
    /// Whether the weights fit `i8` after adding a constant, and `i16` as they are.
    pub bytes: bool,
    pub halves: bool,
    pub pixels: usize,
    /// Consecutive activations under each tap.
    pub run: usize,
}

impl Product {
    pub fn choose(target: &Target, it: &Operands) -> Self {
        let by_lane = target.multiplies_by_lane();
        if it.kind == Kind::F32 {
            return if by_lane { Self::FloatLanes } else { Self::Single };
        }
        // Only a band can change the input's type.
        let holds = |storage: DType| match storage {
            _ if it.input == storage => true,
            _ => target.stages_rows() && it.input.size() == 1,
        };
        let has =
            |dot: Dot, storage: DType| it.bytes && target.multiplies.dots.contains(&dot) && holds(storage);
        let fills_matrices = it.pixels > 1 && it.padded && (it.run >= 32 || it.run.is_multiple_of(8));
        match target.multiplies.products {
            Products::Unpacked if it.bytes && holds(DType::I16) => Self::Unpacked,
            Products::Across if it.bytes && holds(DType::I8) => Self::Across,
            Products::Matrix if has(Dot::I8, DType::I8) && fills_matrices => Self::Matrix,
            _ if by_lane && has(Dot::I8, DType::I8) => Self::ByteLanes,
            _ if by_lane && it.halves && it.padded && it.input == DType::I16 => Self::HalfLanes,
            _ if has(Dot::U8, DType::U8) => Self::Word(Dot::U8),
            _ if has(Dot::I8, DType::I8) => Self::Word(Dot::I8),
            _ if has(Dot::I16, DType::I16) => Self::Word(Dot::I16),
            _ => Self::Single,
        }
    }

    /// The type of the activations, if it needs a certain one.
    pub fn input(self) -> Option<DType> {
        match self {
            Self::Single | Self::FloatLanes => None,
            Self::Word(Dot::I16) | Self::Unpacked | Self::HalfLanes => Some(DType::I16),
            Self::Word(Dot::U8 | Dot::Halves) => Some(DType::U8),
            Self::Word(Dot::I8) | Self::Across | Self::ByteLanes | Self::Matrix => Some(DType::I8),
        }
    }

    /// Consecutive weights of one channel that lie together.
    pub fn group(self) -> usize {
        match self {
            Self::Single | Self::FloatLanes | Self::HalfLanes => 1,
            Self::Word(dot) => dot.group(),
            Self::Unpacked | Self::ByteLanes => 4,
            Self::Matrix => 8,
            Self::Across => 16,
        }
    }

    /// Which weight of a group is stored at `position`.
    pub fn weight_at(self, position: usize) -> usize {
        if self == Self::Unpacked { [0, 2, 1, 3][position] } else { position }
    }

    /// Groups in a round, which loads each pixel's activations once.
    pub fn round(self) -> usize {
        match self {
            Self::Matrix => 2,
            Self::FloatLanes | Self::ByteLanes => 4,
            Self::HalfLanes => 8,
            _ => 1,
        }
    }

    /// A tile's channels are a multiple of this.
    pub fn unit(self, target: &Target) -> usize {
        if self == Self::HalfLanes { 8 } else { target.widest() }
    }

    /// The rows and columns of accumulators for a tile.
    pub fn accumulators(self, target: &Target, pixels: usize, channels: usize) -> (usize, usize) {
        let channels = channels.next_multiple_of(self.unit(target));
        match self {
            Self::Matrix => (pixels.div_ceil(2), channels / 2),
            Self::Across => (pixels, channels),
            _ => (pixels, channels / target.widest()),
        }
    }

    /// Whether a tile's inner loop stays in registers.
    pub fn fits(self, target: &Target, pixels: usize, channels: usize) -> bool {
        let (rows, columns) = self.accumulators(target, pixels, channels);
        let operands = match self {
            // The sums are in the even general registers, which leaves room for one vector of results.
            Self::Across => return rows * columns <= target.widest(),
            Self::Unpacked => 2 * rows.min(columns) + 2,
            Self::Single | Self::Word(_) => rows.min(columns) + 2,
            _ => pixels + columns.min(4) + SPARE_REGISTERS,
        };
        let addresses = if target.widest() == 1 { ADDRESS_REGISTERS } else { 0 };
        rows * columns + operands + addresses <= target.vectors.registers
    }

    /// Instructions for one group of a tile.
    pub fn cost(self, target: &Target, pixels: usize, channels: usize) -> f64 {
        let (rows, columns) = self.accumulators(target, pixels, channels);
        let (product, activation, weight) = match self {
            Self::Unpacked => (2.0, 2.0, 3.0),
            Self::Matrix => (1.0, 2.0, 0.5),
            // Neighbouring vectors of weights are loaded in pairs.
            Self::FloatLanes | Self::ByteLanes => (1.0, 0.25, 0.5),
            Self::HalfLanes => (1.0, 0.125, 0.25),
            Self::Single | Self::Word(_) | Self::Across => (1.0, 1.0, 1.0),
        };
        // Too few accumulators wait for each other, where there is a pipeline to fill.
        let sums = (rows * columns).max(target.vectors.registers / 4);
        sums as f64 * product + rows as f64 * activation + columns as f64 * weight
    }
}

/// What one round reads.
pub struct Round<'a> {
    pub product: Product,
    /// Each pixel's first activation.
    pub activations: &'a [Place],
    pub padded: bool,
    /// Group after group, channel after channel.
    pub weights: Place,
    pub channels: usize,
    pub groups: usize,
    pub lanes: usize,
}

impl Round<'_> {
    /// Adds the products to `sums`.
    pub fn add(&self, b: &mut Builder, sums: &[Vec<Var>]) {
        let (rows, columns) = (sums.len(), sums[0].len());
        let mut order: Vec<_> =
            (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))).collect();
        // The operand of the outer loop passes through one register.
        if rows < columns || self.product.round() > 1 {
            order.sort_by_key(|&(_, column)| column);
        }
        b.forget();
        for group in 0..self.groups {
            let weights = self.weights.plus(group * self.channels * self.product.group());
            for &(row, column) in &order {
                self.add_one(b, (row, group), (&weights, column), sums[row][column]);
            }
        }
    }

    fn add_one(
        &self,
        b: &mut Builder,
        (row, group): (usize, usize),
        (weights, column): (&Place, usize),
        sum: Var,
    ) {
        let (lanes, first) = (self.lanes, &self.activations[row]);
        let instruction = match self.product {
            Product::Unpacked => return unpacked_product(b, first, &weights.plus(4 * column), sum),
            Product::Single | Product::Word(_) => {
                let (dot, formats) = match self.product {
                    Product::Word(Dot::I16) => (Some(Dot::I16), [Format::Word, Format::BytePair]),
                    Product::Word(dot) => (Some(dot), [Format::Word; 2]),
                    _ => (None, [Format::Element; 2]),
                };
                let activation = b.load(first.clone(), formats[0], 1, 1);
                let weight =
                    b.load(weights.plus(column * lanes * self.product.group()), formats[1], lanes, lanes);
                return multiply_add(b, dot, sum, activation, weight);
            }
            Product::Across => Instruction::DotAcross,
            Product::FloatLanes => Instruction::FmaLane(group),
            Product::HalfLanes => Instruction::MulLong { part: column % 2, lane: Some(group) },
            Product::ByteLanes => Instruction::DotLane(group),
            Product::Matrix => Instruction::DotMatrix,
        };
        let load = |b: &mut Builder, place: &Place, count: usize| match self.product {
            Product::FloatLanes => b.load(place.clone(), Format::Element, lanes, count),
            // Only a band is known to be aligned.
            Product::Across => words(b, place, lanes),
            _ => b.load(place.clone(), Format::Word, lanes, count),
        };
        let count = if self.padded { lanes } else { self.groups };
        let mut pixel =
            |number: usize| load(b, &self.activations[number.min(self.activations.len() - 1)], count);
        let activation = if self.product == Product::Matrix {
            let (upper, lower) = (pixel(2 * row), pixel(2 * row + 1));
            b.shuffle(upper, lower, [0, 1, 4, 5].map(|lane| lane + 2 * group).to_vec())
        } else {
            pixel(row)
        };
        let vector = if self.product == Product::HalfLanes { column / 2 } else { column };
        let weight = load(b, &weights.plus(vector * 4 * lanes / weights.storage.size()), lanes);
        b.push(Statement::Set(sum, Expr::Instruction(instruction, vec![sum, activation, weight])));
    }
}

fn unpacked_product(b: &mut Builder, activations: &Place, weights: &Place, sum: Var) {
    let packed = words(b, weights, 1);
    let operands = [false, true].map(|odd| {
        let unpack = Expr::Instruction(Instruction::Unpack { odd }, vec![packed]);
        (
            b.value(Type { kind: Kind::I32, lanes: 1 }, unpack),
            words(b, &activations.plus(2 * usize::from(odd)), 1),
        )
    });
    for (weight, activation) in operands {
        multiply_add(b, Some(Dot::I16), sum, activation, weight);
    }
}

/// Words of the band or the weights. Loads that are known to be aligned reach further, and can be joined.
fn words(b: &mut Builder, place: &Place, lanes: usize) -> Var {
    match place.bytes.div_rem(4).1.as_constant() {
        Some(0) => b.load(Place { storage: DType::I32, ..place.clone() }, Format::Element, lanes, lanes),
        _ => b.load(place.clone(), Format::Word, lanes, lanes),
    }
}
