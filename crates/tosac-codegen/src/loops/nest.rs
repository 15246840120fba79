//! Loops, tiles and tasks.

use tosac_opt::index::Index;

use super::{Builder, Statement};

/// What runs for a tile: it gets the tile's first position and its size.
pub type Tile<'a> = &'a mut dyn FnMut(&mut Builder, Index, usize);

impl Builder {
    /// Runs `body` for `0..extent`.
    pub fn repeat(&mut self, extent: usize, body: impl FnOnce(&mut Self, Index)) {
        match extent {
            0 => {}
            1 => body(self, Index::default()),
            _ => self.between(Index::default(), extent.into(), extent, body),
        }
    }

    /// Runs `body` for `start..end`, which lies inside `0..extent`.
    pub fn between(&mut self, start: Index, end: Index, extent: usize, body: impl FnOnce(&mut Self, Index)) {
        let (counter, index) = self.open_loop(extent);
        body(self, index);
        self.close_loop(counter, start, end);
    }

    /// Runs `body` for every point of `extents`, whose coordinates are added to `outer`.
    pub fn points(&mut self, extents: &[usize], outer: &[Index], body: &mut dyn FnMut(&mut Self, &[Index])) {
        match extents.split_first() {
            None => body(self, outer),
            Some((&extent, inner)) => {
                self.repeat(extent, |b, at| b.points(inner, &[outer, &[at]].concat(), body))
            }
        }
    }

    /// Covers `0..extent` with tiles of `size` and one smaller one.
    pub fn tiles(&mut self, extent: usize, size: usize, body: Tile) {
        self.repeat(extent / size, |b, tile| body(b, tile * size, size));
        if !extent.is_multiple_of(size) {
            body(self, Index::from(extent / size * size), extent % size);
        }
    }

    /// Covers `count` positions from `first` on with tiles of `size`. Unless their number is known now, the last few
    /// go one by one.
    pub fn steps(&mut self, [first, count]: &[Index; 2], size: usize, body: Tile) {
        if let Some(count) = count.as_constant() {
            return self.tiles(count as usize, size, &mut |b, at, size| body(b, first.clone() + at, size));
        }
        let (tiles, rest) = count.div_rem(size);
        for (first, count, size) in
            [(first.clone(), tiles.clone(), size), (first.clone() + tiles * size, rest, 1)]
        {
            if let most @ 1.. = count.range().1 {
                self.between(Index::default(), count, most as usize, |b, at| {
                    body(b, first + at * size, size)
                });
            }
        }
    }

    /// Runs the one tile of [`Self::tiles`] that has the number `tile`.
    pub fn tile(&mut self, tile: Index, extent: usize, size: usize, body: Tile) {
        let (whole, rest) = (extent / size, extent % size);
        if whole == 0 || rest == 0 {
            return body(self, tile * size, size.min(extent));
        }
        let then =
            self.block(|b| body(b, if whole == 1 { Index::default() } else { tile.clone() * size }, size));
        let otherwise = self.block(|b| body(b, Index::from(whole * size), rest));
        self.push(Statement::If { index: tile, bound: whole, then, otherwise });
    }

    /// Runs `body` for the numbers of the tiles in one of `bands` nearly equal parts of `0..extent`.
    pub fn band(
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
    pub fn tasks(&mut self, extents: &[usize], body: impl FnOnce(&mut Self, &[Index])) {
        let (counter, task) = self.open_loop(extents.iter().product());
        body(self, &task.coordinates(extents));
        self.close_tasks(counter);
    }

    /// Chooses by whether `index < bound`, here if that is known.
    pub fn branch(
        &mut self,
        index: &Index,
        bound: usize,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        match index.range() {
            (_, most) if most < bound as i64 => then(self),
            (least, _) if least >= bound as i64 => otherwise(self),
            _ => {
                let (then, otherwise) = (self.block(then), self.block(otherwise));
                self.push(Statement::If { index: index.clone(), bound, then, otherwise });
            }
        }
    }

    /// Runs `body` where `index < bound`.
    pub fn below(&mut self, index: &Index, bound: usize, body: impl FnOnce(&mut Self)) {
        self.branch(index, bound, body, |_| {});
    }

    /// The statements that `body` writes.
    pub fn block(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Statement> {
        self.open();
        body(self);
        self.close()
    }
}
