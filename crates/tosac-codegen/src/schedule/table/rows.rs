//! Rows of a table, as an embedding takes them.

use tosac_ir::DType;
use tosac_opt::expr::Op;
use tosac_opt::kernel::Table;

use super::Panel;
use crate::emit::{Frame, Span};
use crate::loops::{Builder, Format};
use crate::pack::TableRecipe;
use crate::schedule::Schedule;

pub struct Rows<'a> {
    pub it: &'a Table,
    pub recipe: TableRecipe,
}

impl Schedule for Rows<'_> {
    fn table(&self) -> Option<TableRecipe> {
        Some(self.recipe)
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (recipe @ TableRecipe { depth, size, panel, .. }, lanes) = (self.recipe, f.target.widest());
        let floats = f.scratch(b, DType::F32, 4 * (depth + lanes));
        b.tasks(&f.kernel.shape[..1], |b, at| {
            let given = b.load(f.input(self.it.operand, at[0].clone()), Format::Element, 1, 1);
            let raised = b.with(Op::Max, given, 0);
            let row = b.with(Op::Min, raised, recipe.rows as i64 - 1);
            b.given(row, recipe.rows, |b, row| {
                let (number, lane) = row.div_rem(panel);
                let Panel { scales, zeros, steps, .. } = Panel::new(f, recipe, 1, &number);
                let [scales, zeros, steps] = [scales, zeros, steps].map(|part| part.plus(lane.clone()));
                let own = Panel { recipe, number, lanes: 1, scales, zeros, steps };
                b.points(&[recipe.blocks(), size / Table::LEAST_BLOCK], &[], &mut |b, at| {
                    let first = at[0].clone() * size + at[1].clone() * Table::LEAST_BLOCK;
                    for (number, weight) in own.floats(b, &at[0], &first, 0).into_iter().enumerate() {
                        b.store(floats.plus(first.clone() + number), weight);
                    }
                });
            });
            b.tiles(depth, lanes, &mut |b, first, count| {
                let weights = b.load(floats.plus(first.clone()), Format::Element, lanes, count);
                f.finish(b, &[at[0].clone(), first], 1, Span::single(lanes, count), &[weights]);
            });
        });
    }
}
