//! Products by a table. A few of a panel's weights are unpacked into registers, and all rows of a band pass by them,
//! with their sums in the scratch. Unpacking is then paid once for a band, and the weights are one stream.

use tosac_ir::DType;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Table, TableUse};

use super::bytes::Rounded;
use super::{Panel, vectors};
use crate::emit::products::{CACHE_LINE, multiply_add};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Level, Place, Statement, Var};
use crate::pack::TableRecipe;
use crate::schedule::Schedule;

/// Rows in a band: enough to repay unpacking, and few enough for their sums to stay in the nearest cache.
const LEAST_ROWS: usize = 16;
const MOST_ROWS: usize = 64;
/// Rows whose chains of sums are written in turn.
pub const ROWS_AT_ONCE: usize = 4;
const PAGE: usize = 4096;

pub struct Product<'a> {
    it: &'a Table,
    recipe: TableRecipe,
    /// Rows in a band.
    height: usize,
    /// Into how many tasks a band's panels are cut.
    groups: usize,
}

/// The rows of a task, and their sums for the present panel.
pub struct Band<'a> {
    pub first: Index,
    pub rows: usize,
    pub sums: &'a Place,
}

impl Band<'_> {
    pub fn sum(&self, panel: &Panel, row: &Index, vector: usize) -> Place {
        panel.at(self.sums, row.clone(), vector)
    }
}

impl<'a> Product<'a> {
    pub fn plan(job: Job, it: &'a Table, recipe: TableRecipe) -> Self {
        let (rows, panels) = (job.kernel.shape[0], recipe.rows.div_ceil(recipe.panel));
        let bands = rows.div_ceil(MOST_ROWS).next_multiple_of(job.threads).min(rows / LEAST_ROWS).max(1);
        let groups = if bands == 1 { panels } else { job.threads.div_ceil(bands).min(panels) };
        Self { it, recipe, height: rows.div_ceil(bands).next_multiple_of(ROWS_AT_ONCE).min(rows), groups }
    }

    /// The products of one block, with the weights as floats.
    fn in_floats(&self, f: &Frame, b: &mut Builder, band: &Band, panel: &Panel, block: &Index) {
        let TableRecipe { depth, size, .. } = self.recipe;
        b.repeat(size / Table::LEAST_BLOCK, |b, part| {
            let first = block.clone() * size + part * Table::LEAST_BLOCK;
            ask_ahead(f, b, panel, &first, Table::LEAST_BLOCK);
            let weights: Vec<_> =
                (0..vectors(f.target)).map(|vector| panel.floats(b, block, &first, vector)).collect();
            b.tiles(band.rows, ROWS_AT_ONCE, &mut |b, row, rows| {
                let places = |at: usize| (0..weights.len()).map(move |vector| (at, vector));
                let places: Vec<Place> = (0..rows)
                    .flat_map(places)
                    .map(|(at, vector)| band.sum(panel, &(row.clone() + at), vector))
                    .collect();
                let start = |place: &Place| {
                    let so_far = b.load(place.clone(), Format::Element, panel.lanes, panel.lanes);
                    b.accumulator(so_far)
                };
                let sums: Vec<Var> = places.iter().map(start).collect();
                for step in 0..Table::LEAST_BLOCK {
                    for (at, sums) in sums.chunks(weights.len()).enumerate() {
                        let position = (band.first.clone() + row.clone() + at) * depth + first.clone() + step;
                        let activation = b.load(f.input(self.it.operand, position), Format::Element, 1, 1);
                        for (&sum, weights) in sums.iter().zip(&weights) {
                            multiply_add(b, None, sum, activation, weights[step]);
                        }
                    }
                }
                places.into_iter().zip(sums).for_each(|(place, sum)| b.store(place, sum));
            });
        });
    }

    fn panel(
        &self,
        f: &Frame,
        b: &mut Builder,
        (band, rounded): (&Band, Option<&Rounded>),
        bias: &Place,
        number: Index,
    ) {
        let (recipe, lanes) = (self.recipe, f.target.widest());
        let panel = Panel::new(f, recipe, lanes, &number);
        let column = if rounded.is_some() { Index::default() } else { number.clone() };
        b.repeat(band.rows, |b, row| {
            for vector in 0..vectors(f.target) {
                let start = b.load(panel.at(bias, column.clone(), vector), Format::Element, lanes, lanes);
                b.store(band.sum(&panel, &row, vector), start);
            }
        });
        b.repeat(recipe.blocks(), |b, block| match rounded {
            Some(rounded) => rounded.multiply(f, b, band, &panel, &block),
            None => self.in_floats(f, b, band, &panel, &block),
        });
        b.tile(number, recipe.rows, recipe.panel, &mut |b, column, columns| {
            b.tiles(band.rows, ROWS_AT_ONCE / vectors(f.target), &mut |b, row, rows| {
                let finish = |at: usize| {
                    let (row, vector) = (row.clone() + at % rows, at / rows);
                    b.block(|b| {
                        let sums = b.load(band.sum(&panel, &row, vector), Format::Element, lanes, lanes);
                        let span = Span::single(lanes, lanes.min(columns - vector * lanes));
                        f.finish(
                            b,
                            &[band.first.clone() + row, column.clone() + vector * lanes],
                            1,
                            span,
                            &[sums],
                        );
                    })
                };
                let chains = (0..rows * columns.div_ceil(lanes)).map(finish).collect();
                b.interleave(chains);
            });
        });
    }
}

/// Asks for as many bytes as the `count` weights from `first` on have, from a later stretch of the table. Each line is in
/// another page, since memory delivers a third more from several at once than from one after the other.
pub fn ask_ahead(
    f: &Frame,
    b: &mut Builder,
    Panel { recipe, number, .. }: &Panel,
    first: &Index,
    count: usize,
) {
    let calls = recipe.depth / count;
    let (stretch, line) = (number.clone() * calls + first.div_rem(count).0).div_rem(PAGE / CACHE_LINE);
    let bytes = recipe.offsets()[2] * (PAGE / CACHE_LINE) / calls;
    let (start, pages) = ((stretch + 1usize) * bytes + line * CACHE_LINE, bytes.div_ceil(PAGE));
    for page in 0..pages {
        b.push(Statement::Prefetch(f.weights[0].plus(start.clone() + page * (bytes / pages)), Level::Second));
    }
}

impl Schedule for Product<'_> {
    fn table(&self) -> Option<TableRecipe> {
        Some(self.recipe)
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let Self { it, recipe, height, groups } = *self;
        let (rows, columns) = (f.kernel.shape[0], recipe.rows.next_multiple_of(recipe.panel));
        let (bias, rounded) = match &it.usage {
            TableUse::Product { bias } => {
                (f.table(b, DType::F32, (0..columns).map(|at| bias.get(at).copied().unwrap_or(0))), None)
            }
            _ => {
                (f.table(b, DType::F32, vec![0; recipe.panel]), Some(Rounded::new(f, b, it, recipe, height)))
            }
        };
        let sums = f.scratch(b, DType::F32, 4 * height * recipe.panel);
        let band = |b: &mut Builder, first: Index, rows: usize| {
            let band = Band { first, rows, sums: &sums };
            rounded.iter().for_each(|rounded| rounded.round(f, b, &band));
            band
        };
        if height == rows {
            // A thread rounds the rows once for all the tasks that it is given.
            let band = band(b, Index::default(), rows);
            return b
                .tasks(&[groups], |b, at| self.panel(f, b, (&band, rounded.as_ref()), &bias, at[0].clone()));
        }
        b.tasks(&[rows.div_ceil(height), groups], |b, at| {
            b.tile(at[0].clone(), rows, height, &mut |b, first, rows| {
                let band = band(b, first, rows);
                b.band(&at[1], groups, columns / recipe.panel, 1, |b, number| {
                    self.panel(f, b, (&band, rounded.as_ref()), &bias, number);
                });
            });
        });
    }
}
