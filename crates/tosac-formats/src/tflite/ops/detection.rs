//! TFLite_Detection_PostProcess, which ends SSD models: decodes boxes against their anchors and keeps the best.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::{Value, take_from_rows, top_k};

use super::convert::dequantize_with;
use super::suppression::{count_kept, kept};
use crate::tflite::context::Context;
use crate::tflite::flexbuffer::NumberMap;
use crate::tflite::{Result, ensure};

/// The most boxes, classes or detections that an option may ask for.
const MAX_COUNT: f64 = (1 << 20) as f64;

struct Settings {
    detections: usize,
    classes_per_detection: usize,
    detections_per_class: usize,
    classes: usize,
    /// Whether each class is suppressed on its own, rather than each box by its best score.
    by_class: bool,
    score_threshold: f32,
    overlap_threshold: f32,
    /// What the encoded y, x, height and width have been multiplied by.
    scales: [f32; 4],
}

impl Settings {
    fn read(cx: Context) -> Result<Self> {
        let options = NumberMap::read(cx.operator.custom_options)?;
        let real = |name: &str| options.get(name, None).map(|number| number as f32);
        let count = |name: &str, default: Option<f64>| {
            let number = options.get(name, default)?;
            ensure!((1.0..=MAX_COUNT).contains(&number), "its {name} is {number}; expected 1 to {MAX_COUNT}");
            Ok(number as usize)
        };
        let (by_class, overlap_threshold) =
            (options.get("use_regular_nms", Some(0.0))? != 0.0, real("nms_iou_threshold")?);
        ensure!(
            overlap_threshold > 0.0 && overlap_threshold <= 1.0,
            "its nms_iou_threshold is {overlap_threshold}; expected above 0 and at most 1"
        );
        let detections = count("max_detections", None)?;
        Ok(Self {
            detections,
            classes_per_detection: count("max_classes_per_detection", None)?,
            detections_per_class: if by_class {
                count("detections_per_class", Some(100.0))?
            } else {
                detections
            },
            classes: count("num_classes", None)?,
            by_class,
            score_threshold: real("nms_score_threshold")?,
            overlap_threshold,
            scales: [real("y_scale")?, real("x_scale")?, real("h_scale")?, real("w_scale")?],
        })
    }

    /// A row of top, left, bottom and right for each box.
    fn decode<'g>(&self, encodings: Value<'g>, anchors: Value<'g>) -> Result<Value<'g>> {
        let column = |matrix: Value<'g>, at: usize| matrix.slice_axis(1, at, 1);
        let along = |axis: usize| -> Result<_> {
            let size = column(anchors, axis + 2)?;
            let centre = column(encodings, axis)?
                .over(self.scales[axis])?
                .times(size)?
                .plus(column(anchors, axis)?)?;
            let half = column(encodings, axis + 2)?
                .over(self.scales[axis + 2])?
                .unary(Op::Exp)?
                .times(size.times(0.5)?)?;
            Ok((centre.minus(half)?, centre.plus(half)?))
        };
        let ((top, bottom), (left, right)) = (along(0)?, along(1)?);
        encodings.graph.concat(&[top, left, bottom, right], 1)
    }

    /// Suppresses by each row of `scores`, among the boxes that reach `threshold`.
    fn suppress<'g>(
        &self,
        boxes: Value<'g>,
        scores: Value<'g>,
        threshold: Value<'g>,
        limit: usize,
    ) -> Result<[Value<'g>; 2]> {
        let (graph, scores) = (boxes.graph, scores.at_least(threshold)?.select(scores, f32::NEG_INFINITY)?);
        let [max_overlap, floor] =
            [self.overlap_threshold, f32::NEG_INFINITY].map(|it| graph.single(DType::F32, it));
        let operands = [boxes.expand_rank(3)?, scores.expand_rank(3)?, max_overlap, floor];
        kept(graph.op(Op::Suppress { limit, inclusive: false, heap_ties: false }, &operands)?)
    }

    /// Suppresses each box by its best score, and lists the best classes of those that are kept.
    fn by_best_score<'g>(
        &self,
        cx: Context<'g>,
        boxes: Value<'g>,
        stored: Value<'g>,
    ) -> Result<Detections<'g>> {
        let (real, count) =
            (|it| dequantize_with(it, cx.tensor(1)?), self.classes_per_detection.min(self.classes));
        let labels_of = |rows: Value<'g>| match count {
            1 => Ok(top_k(rows, 1, false)?.1),
            _ => rows.cast(DType::F32)?.unary(Op::HeapSelect { count }),
        };
        // The reference goes by the first of a box's classes, which among NaNs need not be the best.
        let best = match count > 1 && stored.dtype().is_float() {
            true => take_from_rows(stored, labels_of(stored)?.slice_axis(1, 0, 1)?)?,
            false => stored.unary(Op::ReduceMax { axis: 1, nan_mode: NanMode::Ignore })?,
        };
        let threshold = cx.graph.scalar(DType::F32, self.score_threshold);
        let [numbers, _] = self.suppress(boxes, real(best.along(1, 2)?)?, threshold, self.detections)?;
        let rows = stored.take(0, numbers)?;
        let labels = labels_of(rows)?;
        Ok(Detections { numbers, labels, scores: real(take_from_rows(rows, labels)?)? })
    }

    /// Suppresses each class on its own, and takes the best of all that are kept.
    fn by_each_class<'g>(
        &self,
        cx: Context<'g>,
        boxes: Value<'g>,
        stored: Value<'g>,
    ) -> Result<Detections<'g>> {
        let real = |it| dequantize_with(it, cx.tensor(1)?);
        let mut threshold = cx.graph.scalar(DType::F32, self.score_threshold);
        if self.detections <= self.classes {
            // Each class keeps its best box, so no detection scores less than that of so many classes.
            let best = stored.unary(Op::ReduceMax { axis: 0, nan_mode: NanMode::Ignore })?;
            let least =
                real(top_k(best, self.detections, false)?.0.slice_axis(1, self.detections - 1, 1)?)?;
            threshold = least.greater(threshold)?.select(least, threshold)?;
        }
        let each = self.detections_per_class.min(self.detections).min(boxes.shape()[0]);
        let [numbers, scores] = self.suppress(boxes, real(stored.transpose(&[1, 0])?)?, threshold, each)?;
        let scores = numbers.at_least(0)?.select(scores, f32::NAN)?;
        let (scores, places) = top_k(scores, self.detections.min(scores.elements()), false)?;
        let room = [0, self.detections - places.elements()];
        Ok(Detections {
            numbers: numbers.take(0, places)?.pad_axis(0, room, -1)?,
            labels: places.over(each as i64)?.pad_axis(0, room, 0)?.along(0, 2)?,
            scores: scores.pad_axis(0, room, 0)?.along(0, 2)?,
        })
    }
}

/// A row for each detection, and a column for each of its classes.
struct Detections<'g> {
    /// The numbers of the boxes, and -1 past the last.
    numbers: Value<'g>,
    labels: Value<'g>,
    scores: Value<'g>,
}

/// The boxes, classes, scores and number of the detections. Entries past that number are 0.
pub fn post_process<'g>(cx: Context<'g>) -> Result<Vec<Value<'g>>> {
    let settings = Settings::read(cx)?;
    let Settings { detections, classes, classes_per_detection, .. } = settings;
    let (encodings, predictions, anchors) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let [_, boxes, columns] = predictions.extents("the class scores")?;
    let [_, _, numbers] = encodings.extents("the boxes")?;
    ensure!(
        boxes > 0 && numbers >= 4 && encodings.shape()[..2] == [1, boxes] && anchors.shape() == [boxes, 4],
        "it has the boxes {}, the scores {} and the anchors {}; expected [1, n, 4], [1, n, classes] and [n, 4]",
        encodings.ty(),
        predictions.ty(),
        anchors.ty(),
    );
    ensure!(
        (classes..=classes + 1).contains(&columns),
        "it has {columns} scores for each box; expected {classes}, or one more for the background"
    );
    let encodings = dequantize_with(encodings, cx.tensor(0)?)?.reshape(&[boxes, numbers])?;
    let corners = settings.decode(encodings, dequantize_with(anchors, cx.tensor(2)?)?)?;
    // Quantized scores keep their order, so they stay narrow for as long as possible.
    let stored = predictions.reshape(&[boxes, columns])?.slice_axis(1, columns - classes, classes)?;
    let Detections { numbers, labels, scores } = match settings.by_class {
        true => settings.by_each_class(cx, corners, stored)?,
        false => settings.by_best_score(cx, corners, stored)?,
    };
    let (is_kept, entries) = (numbers.at_least(0)?.along(0, 3)?, detections * classes_per_detection);
    let lay_out = |rows: Value<'g>| {
        let width = rows.shape()[2];
        let rows = is_kept.select(rows, 0)?.broadcast_to(&[detections, labels.shape()[1], width])?;
        let rows = match settings.by_class {
            true => rows.pad_axis(0, [0, entries - detections], 0)?,
            false => rows.pad_axis(1, [0, classes_per_detection.saturating_sub(classes)], 0)?,
        };
        rows.reshape(&[1, entries, width])
    };
    Ok(vec![
        lay_out(corners.take(0, numbers.along(0, 2)?)?)?,
        lay_out(labels.cast(DType::F32)?.around(1)?)?.along(1, 2)?,
        lay_out(scores.around(1)?)?.along(1, 2)?,
        count_kept(numbers)?.cast(DType::F32)?,
    ])
}
