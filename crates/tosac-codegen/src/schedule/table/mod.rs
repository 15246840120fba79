//! Weights that stay in their blocks: products by them, and rows of them. Both read the same packed panels.

mod bytes;
mod product;
mod rows;

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Table, TableUse};
use tosac_target::Target;

use super::Schedule;
use crate::emit::Frame;
use crate::job::Job;
use crate::loops::{Builder, Format, Place, Type, Var};
use crate::pack::TableRecipe;

pub fn plan<'a>(job: Job, it: &'a Table) -> Box<dyn Schedule + 'a> {
    let recipe = TableRecipe::new(&it.weights, vectors(job.target) * job.target.widest());
    match it.usage {
        TableUse::Rows => Box::new(rows::Rows { it, recipe }),
        _ => Box::new(product::Product::plan(job, it, recipe)),
    }
}

/// The vectors across a panel. Eight for each of them stay in registers.
fn vectors(target: &Target) -> usize {
    1 + usize::from(target.vectors.registers >= 32)
}

/// Where one panel's parts are.
struct Panel {
    recipe: TableRecipe,
    number: Index,
    lanes: usize,
    scales: Place,
    zeros: Place,
    steps: Place,
}

impl Panel {
    fn new(f: &Frame, recipe: TableRecipe, lanes: usize, number: &Index) -> Self {
        let [zeros, steps, end] = recipe.offsets();
        let part =
            |storage, start: usize| Place { storage, ..f.weights[0].plus(number.clone() * end + start) };
        let scale = if recipe.scales == DType::BF16 { DType::U16 } else { recipe.scales };
        Self {
            recipe,
            number: number.clone(),
            lanes,
            scales: part(scale, 0),
            zeros: part(DType::U8, zeros),
            steps: part(DType::I32, steps),
        }
    }

    /// Element `number` of the rows in one vector.
    fn at(&self, part: &Place, number: Index, vector: usize) -> Place {
        part.plus(number * self.recipe.panel + vector * self.lanes)
    }

    fn word(&self, b: &mut Builder, number: Index, vector: usize) -> Var {
        b.load(self.at(&self.steps, number, vector), Format::Element, self.lanes, self.lanes)
    }

    fn scale(&self, b: &mut Builder, block: &Index, vector: usize) -> Var {
        let format = if self.recipe.scales == DType::F16 { Format::Half } else { Format::Element };
        let loaded = b.load(self.at(&self.scales, block.clone(), vector), format, self.lanes, self.lanes);
        if self.recipe.scales != DType::BF16 {
            return loaded;
        }
        let bits = b.with(Op::Shl, loaded, 16);
        b.apply(Op::Bitcast(Kind::F32), &[bits])
    }

    /// The unsigned step that stands for 0.
    fn zero(&self, b: &mut Builder, block: &Index, vector: usize) -> Var {
        match self.recipe.has_zeros {
            true => {
                b.load(self.at(&self.zeros, block.clone(), vector), Format::Element, self.lanes, self.lanes)
            }
            false => b.literal(Type { kind: Kind::I32, lanes: self.lanes }, 1 << (self.recipe.bits - 1)),
        }
    }

    /// The values of [`Table::LEAST_BLOCK`] weights from `first` on.
    fn floats(&self, b: &mut Builder, block: &Index, first: &Index, vector: usize) -> Vec<Var> {
        let (bits, per_word) = (self.recipe.bits, self.recipe.per_word());
        let (scale, zero) = (self.scale(b, block, vector), self.zero(b, block, vector));
        let weight = |at: usize| {
            let (mut step, shift) =
                (self.word(b, first.div_rem(per_word).0 + at / per_word, vector), at % per_word * bits);
            if shift > 0 {
                step = b.with(Op::ShrUnsigned, step, shift as i64);
            }
            if shift + bits < 32 {
                step = b.with(Op::And, step, (1 << bits) - 1);
            }
            let centred = b.apply(Op::Sub, &[step, zero]);
            let float = b.apply(Op::Convert(Kind::F32), &[centred]);
            b.apply(Op::Mul, &[float, scale])
        };
        (0..Table::LEAST_BLOCK).map(weight).collect()
    }
}
