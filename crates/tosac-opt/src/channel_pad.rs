//! Padding with a few more channels, left to the kernel that reads it.
//!
//! The reader loads from the unpadded tensor, on into the next pixel, and replaces those lanes with the padding.

use crate::expr::{Kind, Op, Range, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Home, Kernel, KernelGraph, Step, TensorId};

/// A tensor that is `source` with more channels, which hold `fill`.
struct Padded {
    tensor: TensorId,
    source: TensorId,
    channels: usize,
    fill: i64,
}

/// Comes after layouts are chosen. A kernel may read `lanes` elements past a temporary, beside its last vector.
pub fn fuse_channel_pads(graph: &mut KernelGraph, lanes: usize) {
    let (uses, mut kept) = (graph.uses(), Vec::new());
    for mut step in std::mem::take(&mut graph.steps) {
        if let (Step::Kernel(reader), [.., Step::Kernel(copy), Step::Kernel(fill)]) = (&mut step, &kept[..])
            && let Some(padded) = Padded::by(graph, copy, fill).filter(|it| uses[it.tensor.0] == 3)
            && fill.shape.last() <= Some(&lanes)
            && padded.suits(reader)
        {
            padded.fuse(reader);
            reader.origins.extend(copy.origins.iter().cloned());
            kept.truncate(kept.len() - 2);
        }
        kept.push(step);
    }
    graph.steps = kept;
}

impl Padded {
    fn by(graph: &KernelGraph, copy: &Kernel, fill: &Kernel) -> Option<Self> {
        let (Term::Load(source, at), Term::Literal(bits)) =
            (copy.body.term(copy.result), fill.body.term(fill.result))
        else {
            return None;
        };
        let (from, to, counters) =
            (graph.edge(*source), graph.edge(copy.destination), Index::counters(0, &copy.shape));
        let (&channels, pixels) = copy.shape.split_last()?;
        let is_copy = matches!((&copy.anchor, &fill.anchor), (Anchor::None, Anchor::None))
            && (fill.destination == copy.destination && copy.scatter.is_none() && fill.scatter.is_none())
            && (*at == counters && copy.coordinates == counters && from.ty.shape == copy.shape)
            && to.ty.shape == [pixels, &[channels + fill.shape.last()?]].concat();
        let is_plain = [from, to].iter().all(|it| {
            it.home == Home::Temporary && it.layout.block.is_none() && it.layout.storage.size() <= 4
        });
        (is_copy && is_plain && channels > 1).then_some(Self {
            tensor: copy.destination,
            source: *source,
            channels,
            fill: *bits,
        })
    }

    /// Whether the kernel only loads the tensor, after an anchor that has its lanes along the channels.
    fn suits(&self, reader: &Kernel) -> bool {
        let terms = reader.terms().into_iter().map(|id| reader.body.term(id));
        matches!(reader.anchor, Anchor::Contraction(_) | Anchor::Window(_))
            && (reader.reads().contains(&self.tensor) && !reader.anchor.reads().contains(&self.tensor))
            && reader.destination != self.source
            && terms
                .filter(|it| it.tensor() == Some(self.tensor))
                .all(|it| matches!(it, Term::Load(_, at) if *at == Index::counters(0, &reader.shape)))
    }

    fn fuse(&self, reader: &mut Kernel) {
        let all = reader.shape[3];
        reader.rebuild(|from, into, id, _| match from.term(id) {
            Term::Load(tensor, at) if *tensor == self.tensor => {
                let real =
                    into.parameter(Kind::I32, (0..all).map(|it| -i64::from(it < self.channels)), &at[3]);
                let loaded = into.insert(
                    Term::Load(self.source, at.clone()),
                    from.kind(id),
                    from.range(id).union(Range(self.fill, self.fill)),
                );
                let fill = into.literal(from.kind(id), self.fill);
                Some(into.apply(Op::Select, &[real, loaded, fill]))
            }
            _ => None,
        });
    }
}
