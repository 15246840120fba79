//! Non-maximum suppression: keep the best box, drop those that overlap it, and repeat.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

/// The score of a box that is out of the running.
pub const DROPPED: f32 = f32::NEG_INFINITY;

/// `[top, left, bottom, right]`, each with one element for each box.
pub type Sides<'g> = [Value<'g>; 4];

/// What keeping a box does to the others of its class.
pub trait Rule {
    /// The new scores, given each box's intersection over union with the kept one and the rule's own `settings`.
    fn rescore<'r>(
        &self,
        scores: Value<'r>,
        overlaps: Value<'r>,
        settings: &[Value<'r>],
    ) -> Result<Value<'r>>;
}

pub struct Candidates<'g> {
    pub sides: Sides<'g>,
    /// `[classes, boxes]`, with [`DROPPED`] for those below the threshold.
    pub scores: Value<'g>,
    /// How many to keep in all.
    pub limit: usize,
    pub limit_per_class: usize,
}

/// The kept boxes, best first, padded with zeros to the limit.
pub struct Kept<'g> {
    pub count: Value<'g>,
    /// Row-major positions in the scores.
    pub positions: Value<'g>,
    pub scores: Value<'g>,
}

/// The position and the value of the first best score.
fn best(scores: Value) -> Result<[Value; 2]> {
    let flat = scores.reshape(&[scores.elements()])?;
    let position = flat.unary(Op::ArgMax { axis: 0, nan_mode: NanMode::Propagate })?;
    Ok([position, flat.take(0, position)?])
}

/// The intersection over union of every box with the one at `index`. A box without area overlaps nothing.
fn overlaps<'g>(sides: &[Value<'g>], index: Value<'g>) -> Result<Value<'g>> {
    let kept = sides.iter().map(|side| side.take(0, index)).collect::<Result<Vec<_>>>()?;
    let area = |sides: &[Value<'g>]| sides[2].minus(sides[0])?.times(sides[3].minus(sides[1])?);
    let shared = |low: usize| sides[low + 2].min(kept[low + 2])?.minus(sides[low].max(kept[low])?)?.max(0);
    let (areas, kept_area, intersections) = (area(sides)?, area(&kept)?, shared(0)?.times(shared(1)?)?);
    let ratios = intersections.over(kept_area.plus(areas)?.minus(intersections)?)?;
    areas.greater(0)?.and(kept_area.greater(0)?)?.select(ratios, 0)
}

impl<'g> Candidates<'g> {
    /// All classes share one loop, which ends as soon as nothing is left to keep.
    pub fn suppress(&self, rule: &impl Rule, settings: &[Value<'g>]) -> Result<Kept<'g>> {
        let (graph, limit) = (self.scores.graph, self.limit);
        let [classes, boxes] = self.scores.extents("the scores")?;
        let zeros = |dtype, shape: &[usize]| graph.generate(dtype, shape, |_| 0);
        let kept = [zeros(DType::I32, &[])?, zeros(DType::I32, &[limit])?, zeros(DType::F32, &[limit])?];
        if limit == 0 || self.scores.elements() == 0 {
            return Ok(Kept { count: kept[0], positions: kept[1], scores: kept[2] });
        }
        let [position, score] = best(self.scores)?;
        let running = [position, score, self.scores, zeros(DType::I32, &[classes, 1])?];
        let values = [&kept[..], &running, &self.sides, settings].concat();

        let test = graph.nested();
        let [count, _, _, _, score, ..] = test.mirror(&values)?[..] else { unreachable!() };
        let goes_on = count.less(limit as i64)?.and(score.greater(DROPPED)?)?;

        let body = graph.nested();
        let [count, positions, kept_scores, position, score, scores, tallies, ref fixed @ ..] =
            body.mirror(&values)?[..]
        else {
            unreachable!()
        };
        let class = position.over(boxes as i64)?;
        let index = position.minus(class.times(boxes as i64)?)?;
        let in_class = body.iota(classes, 0, 2)?.equal(class)?;
        let tallies = tallies.plus(in_class.cast(DType::I32)?)?;
        let rescored = rule.rescore(scores.take(0, class)?, overlaps(&fixed[..4], index)?, &fixed[4..])?;
        let has_room = tallies.take(0, class)?.less(self.limit_per_class as i64)?;
        let is_other = body.iota(boxes, 0, 1)?.equal(index)?.unary(Op::LogicalNot)?;
        let scores = scores.with_row(class, has_room.and(is_other)?.select(rescored, DROPPED)?)?;
        let kept =
            [count.plus(1)?, positions.with_row(count, position)?, kept_scores.with_row(count, score)?];
        let next = [&kept[..], &best(scores)?, &[scores, tallies], fixed].concat();

        let results = graph.while_loop(test.finish(&[goes_on]), body.finish(&next), &values)?;
        Ok(Kept { count: results[0], positions: results[1], scores: results[2] })
    }
}

/// The rule of the built-in operators. Its settings are the two thresholds, then the spread of soft suppression.
struct BuiltIn;

impl Rule for BuiltIn {
    fn rescore<'r>(
        &self,
        scores: Value<'r>,
        overlaps: Value<'r>,
        settings: &[Value<'r>],
    ) -> Result<Value<'r>> {
        let mut scores = scores;
        if let Some(&sigma) = settings.get(2) {
            let rate = sigma.greater(0)?.select(sigma.graph.scalar(DType::F32, -0.5).over(sigma)?, 0)?;
            scores = scores.times(rate.times(overlaps)?.times(overlaps)?.unary(Op::Exp)?)?;
        }
        overlaps.less(settings[0])?.and(scores.greater(settings[1])?)?.select(scores, DROPPED)
    }
}

/// NON_MAX_SUPPRESSION_V4, and V5, which is `soft`.
pub fn non_max_suppression(cx: Context, soft: bool) -> Result<Vec<Value>> {
    let (boxes, scores) = (cx.input(0)?, cx.input(1)?);
    let [count] = scores.extents("the scores")?;
    ensure!(
        boxes.shape() == [count, 4] && scores.dtype() == DType::F32,
        "it has the boxes {} and the scores {}; expected four corners and one f32 score for each",
        boxes.ty(),
        scores.ty(),
    );
    let [limit] = cx.shape_operand(2, "a count", |declared| Some(declared.to_vec()))?[..] else {
        invalid!("input 2 is {}; expected one count", cx.input(2)?.ty());
    };
    let settings = (3..if soft { 6 } else { 5 }).map(|at| cx.scalar_input(at)).collect::<Result<Vec<_>>>()?;
    // The two corners come in either order.
    let column = |at: usize| boxes.slice_axis(1, at, 1)?.reshape(&[count]);
    let (y1, x1, y2, x2) = (column(0)?, column(1)?, column(2)?, column(3)?);
    let candidates = Candidates {
        sides: [y1.min(y2)?, x1.min(x2)?, y1.max(y2)?, x1.max(x2)?],
        scores: scores.greater(settings[1])?.select(scores, DROPPED)?.expand_rank(2)?,
        limit,
        limit_per_class: limit,
    };
    let Kept { count, positions, scores } = candidates.suppress(&BuiltIn, &settings)?;
    Ok(if soft { vec![positions, scores, count] } else { vec![positions, count] })
}
