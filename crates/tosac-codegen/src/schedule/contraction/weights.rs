//! A vector of a contraction's weights: packed, or from a matrix that is known only at run time.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::TensorId;

use super::{Block, Contraction};
use crate::emit::Frame;
use crate::emit::products::{ask_for_share, packed};
use crate::loops::{Builder, Expr, Format, Place, Type, Var};

impl Contraction<'_> {
    pub(super) fn packed_place(
        &self,
        f: &Frame,
        block: Block,
        column: usize,
        tap: &[Index],
        step: Index,
    ) -> Place {
        let (round, rounds) = (
            Index::linear(tap, &self.taps) * self.steps() + step,
            self.taps[0] * self.taps[1] * self.steps(),
        );
        let position = self.panels.position(block, column, round, rounds);
        f.weights[0].plus(position * if self.storage == DType::I4 { 1 } else { self.group })
    }

    /// During `count` rounds from `first` on, asks for their share of the next block of weights. Where the input is
    /// large rows, it also asks for those of the next tile.
    pub(super) fn ask_ahead(
        &self,
        f: &Frame,
        b: &mut Builder,
        (pixels, (channel, width)): (&[Vec<Index>], Block),
        (turn, turns): &(Index, usize),
        tap: &[Index],
        (first, count): (&Index, usize),
    ) {
        let (after, corner) = (
            channel.clone() + self.panels.vectors(width) * self.panels.lanes,
            [Index::default(), Index::default()],
        );
        let [own, next] = [channel, &after]
            .map(|channel| self.packed_place(f, (channel, width), 0, &corner, Index::default()));
        let (bytes, rounds) =
            ((next.bytes.clone() - own.bytes).offset() as usize, self.taps[0] * self.taps[1] * self.steps());
        let round = Index::linear(tap, &self.taps) * self.steps() + first.clone();
        ask_for_share(b, &next, bytes, (turn.clone() * rounds + round.clone(), count), turns * rounds);
        let is_large = f.edge(self.it.input.tensor).bytes() > f.target.caches.l2_bytes / 2;
        if is_large && self.flat && (self.it.kernel, self.it.stride) == ([1, 1], [1, 1]) {
            let next = f.under(self.it, &pixels[0], tap, Index::default()).plus(pixels.len() * self.run);
            ask_for_share(b, &next, pixels.len() * self.run * next.storage.size(), (round, count), rounds);
        }
    }

    /// Narrow float weights become exactly the `f32` that the model means.
    pub(super) fn packed_weights(
        &self,
        f: &Frame,
        b: &mut Builder,
        (block, column): (Block, usize),
        tap: &[Index],
        (step, slot): (Index, usize),
    ) -> Var {
        let lanes = self.panels.lanes;
        let mut weights = packed(b, &self.packed_place(f, block, column, tap, step), 0, lanes, self.it.dot);
        if b.ty(weights).kind == self.it.kind {
            return weights;
        }
        if self.storage == DType::I4 {
            let raised = if slot == 0 { b.with(Op::Shl, weights, 28) } else { weights };
            weights = b.with(Op::Shr, raised, if slot == 0 { 28 } else { 4 });
        }
        let scales = b.shared_table(self.it.weight_scales.as_ptr().addr(), [0; 3], |b| {
            let lanes = self.panels.channels(f.target, f.kernel.shape[3]).concat();
            f.table(
                b,
                DType::F32,
                lanes.into_iter().map(|it| it.map_or(0, |channel| self.it.weight_scales[channel])),
            )
        });
        let factors = [
            b.apply(Op::Convert(Kind::F32), &[weights]),
            packed(b, &scales.plus(block.0.clone()), column, lanes, None),
        ];
        b.apply(Op::Mul, &factors)
    }

    /// Vector `column` of a block, from the rows of one image's matrix that start at `row`.
    pub(super) fn activation_weights(
        &self,
        f: &Frame,
        b: &mut Builder,
        (tensor, image): (TensorId, &Index),
        ((channel, count), column): (Block, usize),
        row: Index,
    ) -> Var {
        let (lanes, width) = (self.panels.lanes, f.kernel.shape[3]);
        let (start, span) =
            self.panels.spans(count).into_iter().rfind(|it| it.0 <= column * lanes).expect("the first does");
        let part = column - start / lanes;
        let place =
            f.input(tensor, (image.clone() * self.run + row.clone()) * width + channel.clone() + start);
        if self.group == 1 {
            let loaded = f.load(b, &place.plus(span.lane()), span, part, f.is_padded(tensor));
            return f.less(b, loaded, tensor, self.it.weight_zero_point);
        }
        let ty = Type { kind: Kind::I32, lanes };
        let upper = b.load(place.clone(), Format::Word, lanes, lanes);
        let lower = match row.as_constant() == Some(self.run as i64 - 1) {
            true => b.literal(ty, 0),
            false => b.load(place.plus(width), Format::Word, lanes, lanes),
        };
        b.value(ty, Expr::Interleave { part, a: upper, b: lower })
    }
}
