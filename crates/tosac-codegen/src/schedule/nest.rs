//! Loops, tiles and tasks.

use tosac_opt::index::Index;

use super::Context;
use crate::loops::Statement;

/// Enough tasks for a few threads to share evenly.
const WANTED_TASKS: usize = 32;
/// Tiles that a task should have when a long row is cut up, so that finding its place costs nothing.
const TILES_IN_A_CHUNK: usize = 16;

/// What runs for a tile: it gets the tile's first position and its size.
pub type Tile<'a, C> = &'a mut dyn FnMut(&mut C, Index, usize);

impl Context<'_> {
    /// Runs `body` for `0..extent`.
    pub(super) fn repeat(&mut self, extent: usize, body: impl FnOnce(&mut Self, Index)) {
        match extent {
            0 => {}
            1 => body(self, Index::default()),
            _ => self.between(Index::default(), extent.into(), extent, body),
        }
    }

    /// Runs `body` for `start..end`, which lies inside `0..extent`.
    pub(super) fn between(
        &mut self,
        start: Index,
        end: Index,
        extent: usize,
        body: impl FnOnce(&mut Self, Index),
    ) {
        let (counter, index) = self.b.open_loop(extent);
        body(self, index);
        self.b.close_loop(counter, start, end);
    }

    /// Runs `body` for every point of `extents`, whose coordinates are added to `outer`.
    pub(super) fn points(
        &mut self,
        extents: &[usize],
        outer: &[Index],
        body: &mut dyn FnMut(&mut Self, &[Index]),
    ) {
        match extents.split_first() {
            None => body(self, outer),
            Some((&extent, inner)) => {
                self.repeat(extent, |cx, at| cx.points(inner, &[outer, &[at]].concat(), body))
            }
        }
    }

    /// Covers `0..extent` with tiles of `size` and one smaller one.
    pub(super) fn tiles(&mut self, extent: usize, size: usize, body: Tile<Self>) {
        self.repeat(extent / size, |cx, tile| body(cx, tile * size, size));
        if !extent.is_multiple_of(size) {
            body(self, Index::from(extent / size * size), extent % size);
        }
    }

    /// Runs the one tile of [`Self::tiles`] that has the number `tile`.
    pub(super) fn tile(&mut self, tile: Index, extent: usize, size: usize, body: Tile<Self>) {
        let (whole, rest) = (extent / size, extent % size);
        if whole == 0 || rest == 0 {
            return body(self, tile * size, size.min(extent));
        }
        self.b.open();
        body(self, if whole == 1 { Index::default() } else { tile.clone() * size }, size);
        let then = self.b.close();
        self.b.open();
        body(self, Index::from(whole * size), rest);
        let otherwise = self.b.close();
        self.b.push(Statement::If { index: tile, bound: whole, then, otherwise });
    }

    /// Runs `body` for the numbers of the tiles in one of `bands` nearly equal parts of `0..extent`.
    pub(super) fn band(
        &mut self,
        band: &Index,
        bands: usize,
        extent: usize,
        size: usize,
        body: impl FnOnce(&mut Self, Index),
    ) {
        let tiles = extent.div_ceil(size);
        if bands == 1 {
            return self.repeat(tiles, body);
        }
        // The nearest tile to the ideal cut, except that the last band also takes a short tile at the end.
        let cut = |band: Index| {
            let nearest = (band.clone() * extent + bands * (size / 2)).div_rem(bands * size).0;
            nearest + band.div_rem(bands).0 * (tiles - (extent + size / 2) / size)
        };
        self.between(cut(band.clone()), cut(band.clone() + 1usize), tiles, body);
    }

    /// Makes each point of `extents` a task.
    pub(super) fn tasks(&mut self, extents: &[usize], body: impl FnOnce(&mut Self, &[Index])) {
        let (counter, task) = self.b.open_loop(extents.iter().product());
        body(self, &task.coordinates(extents));
        self.b.close_tasks(counter);
    }

    /// Covers the kernel's shape with tasks, in tiles of `size` along `axis`, after which all extents are 1.
    /// `body` gets a tile's first point and its size.
    pub(super) fn spread(
        &mut self,
        axis: usize,
        size: usize,
        body: &mut dyn FnMut(&mut Self, &[Index], usize),
    ) {
        let shape = &self.kernel.shape;
        let (outer, extent) = (&shape[..axis.min(shape.len())], shape.get(axis).copied().unwrap_or(1));
        let mut row = |cx: &mut Self, at: &[Index], first: Index, length: usize| {
            cx.tiles(length, size, &mut |cx, start, count| {
                let mut at = [at, &[first.clone() + start]].concat();
                at.resize(shape.len().max(at.len()), Index::default());
                body(cx, &at, count);
            });
        };
        let serial = self.kernel.scatter.is_some();
        let enough = |split: &usize| serial || outer[..*split].iter().product::<usize>() >= WANTED_TASKS;
        if let Some(split) = (0..=outer.len()).find(enough) {
            return self.tasks(&outer[..split], |cx, at| {
                cx.points(&outer[split..], at, &mut |cx, at| row(cx, at, Index::default(), extent));
            });
        }
        let least = if self.kernel.anchor.reads().is_empty() { TILES_IN_A_CHUNK } else { 1 };
        let chunk = size * (extent / size / WANTED_TASKS).max(least);
        self.tasks(&[outer, &[extent.div_ceil(chunk)]].concat(), |cx, at| {
            let (number, at) = (at[outer.len()].clone(), &at[..outer.len()]);
            cx.tile(number, extent, chunk, &mut |cx, first, length| row(cx, at, first, length));
        });
    }
}
