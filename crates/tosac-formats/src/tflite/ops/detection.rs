//! TFLite_Detection_PostProcess, which ends SSD models: decodes boxes against their anchors and keeps the best.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use super::convert::dequantize_with;
use super::suppression::{Candidates, DROPPED, Rule, Sides};
use super::top_k::largest;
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

    fn decode<'g>(&self, encodings: Value<'g>, anchors: Value<'g>) -> Result<Sides<'g>> {
        let column =
            |matrix: Value<'g>, at: usize| matrix.slice_axis(1, at, 1)?.reshape(&matrix.shape()[..1]);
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
        Ok([top, left, bottom, right])
    }
}

impl Rule for Settings {
    fn rescore<'r>(&self, scores: Value<'r>, overlaps: Value<'r>, _: &[Value<'r>]) -> Result<Value<'r>> {
        overlaps.greater(self.overlap_threshold)?.select(scores.graph.scalar(DType::F32, DROPPED), scores)
    }
}

/// The boxes, classes, scores and number of the detections. Entries past that number are 0.
pub fn post_process(cx: Context) -> Result<Vec<Value>> {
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
    let sides = settings.decode(encodings, dequantize_with(anchors, cx.tensor(2)?)?)?;
    // Quantized scores keep their order, so they stay narrow for as long as possible.
    let stored = predictions.reshape(&[boxes, columns])?.slice_axis(1, columns - classes, classes)?;
    let ranked = match settings.by_class {
        true => stored.transpose(&[1, 0])?,
        false => stored.unary(Op::ReduceMax { axis: 1, nan_mode: NanMode::Ignore })?.reshape(&[1, boxes])?,
    };
    let ranked = dequantize_with(ranked, cx.tensor(1)?)?;
    let scores = ranked.at_least(settings.score_threshold)?.select(ranked, DROPPED)?;
    let candidates =
        Candidates { sides, scores, limit: detections, limit_per_class: settings.detections_per_class };
    let kept = candidates.suppress(&settings, &[])?;

    // From here on a detection is a row, with a column for each of its classes.
    let (indices, labels, scores) = if settings.by_class {
        let labels = kept.positions.over(boxes as i64)?;
        (kept.positions.minus(labels.times(boxes as i64)?)?, labels.along(0, 2)?, kept.scores.along(0, 2)?)
    } else {
        let (scores, labels) = largest(stored.take(0, kept.positions)?, classes_per_detection.min(classes))?;
        (kept.positions, labels, dequantize_with(scores, cx.tensor(1)?)?)
    };
    let is_kept = cx.graph.iota(detections, 0, 2)?.less(kept.count)?;
    let entries = detections * classes_per_detection;
    let lay_out = |rows| -> Result<_> {
        let rows = is_kept.select(rows, 0)?.broadcast_to(&labels.shape())?;
        let rows = match settings.by_class {
            true => rows.pad_axis(0, [0, entries - detections], 0)?,
            false => rows.pad_axis(1, [0, classes_per_detection.saturating_sub(classes)], 0)?,
        };
        rows.reshape(&[1, entries])
    };
    let corners = sides.map(|side| lay_out(side.take(0, indices)?.along(0, 2)?)?.along(1, 3));
    Ok(vec![
        cx.graph.concat(&corners.into_iter().collect::<Result<Vec<_>>>()?, 2)?,
        lay_out(labels.cast(DType::F32)?)?,
        lay_out(scores)?,
        kept.count.cast(DType::F32)?.reshape(&[1])?,
    ])
}
