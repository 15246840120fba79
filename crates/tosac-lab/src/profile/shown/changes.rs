//! A comparison's figures and tables.

use super::Content::{Change, Name, Number, Operator, Shapes, Text};
use super::{Cell, Figure, Row, Sheet, Tone};
use crate::profile::{Comparison, Pair};

/// A smaller relative change is called neither better nor worse.
const UNCHANGED: f64 = 0.02;

fn tone(difference: f64, change: Option<f64>) -> Option<Tone> {
    let has_changed = difference != 0.0 && change.is_none_or(|change| change.abs() >= UNCHANGED);
    has_changed.then_some(if difference > 0.0 { Tone::Worse } else { Tone::Better })
}

fn signed_percent(change: f64) -> String {
    if change.abs() < 0.0005 { "0.0 %".to_owned() } else { format!("{:+.1} %", 100.0 * change) }
}

impl Comparison {
    /// What a reader should know besides the profile's own notes.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.baseline_notes.iter().map(|note| format!("in the baseline, {note}"))
    }

    pub fn figures(&self) -> Vec<Figure> {
        let show = |value| self.unit.show(value);
        let change = |title, now: f64, before: f64, change: Option<f64>| {
            let value = change.map_or("-".to_owned(), signed_percent);
            let remark = format!("from {} to {}", show(before), show(now));
            Figure { tone: tone(now - before, change), ..Figure::new(title, value, remark) }
        };
        let mut figures = vec![change("total", self.total_ns, self.baseline_ns, self.change)];
        if let Some(Pair { duration_ns: Some(now), baseline_ns: Some(before), change: by, .. }) =
            self.unprofiled
        {
            figures.insert(0, change("unprofiled", now, before, by));
        }
        let [new, gone] =
            [|pair: &&Pair| pair.baseline_ns.is_none(), |pair: &&Pair| pair.duration_ns.is_none()]
                .map(|is_alone| self.ops.iter().filter(is_alone).count());
        let paired = self.ops.len() - new - gone;
        figures.push(Figure::new("paired kernels", paired.to_string(), format!("{new} new, {gone} gone")));
        figures
    }

    /// The tables that have rows, each with its largest differences first, at most `top`.
    pub fn sheets(&self, top: Option<usize>) -> Vec<Sheet> {
        let sheets = [
            self.sheet(["changed-kernels", "Changes by kernel"], &self.ops, top, true),
            self.sheet(["changed-operators", "Changes by operator"], &self.by_operator, None, false),
            self.sheet(["changed-layers", "Changes by layer"], &self.by_layer, top, false),
        ];
        sheets.into_iter().filter(|sheet| sheet.of > 0).collect()
    }

    fn sheet(
        &self,
        [key, title]: [&'static str; 2],
        pairs: &[Pair],
        top: Option<usize>,
        of_kernels: bool,
    ) -> Sheet {
        let mut pairs: Vec<(usize, &Pair)> = pairs.iter().enumerate().collect();
        pairs.sort_by(|(_, a), (_, b)| a.order(b));
        let side =
            |value: Option<f64>| value.map_or(Cell::text("-"), |value| Cell::duration(value, self.unit));
        let signed = |value: f64| format!("{}{}", if value > 0.0 { "+" } else { "" }, self.unit.show(value));
        let change = |pair: &Pair| match (pair.change, pair.duration_ns, pair.baseline_ns) {
            (Some(change), ..) => Cell::figure(change, signed_percent),
            (_, _, None) => Cell::text("new"),
            (_, None, _) => Cell::text("gone"),
            _ => Cell::text("-"),
        };
        Sheet::new(
            [key, title, "largest"],
            &pairs,
            top,
            &[
                ("id", Number, &|(_, pair)| Cell::whole(pair.id)),
                ("id before", Number, &|(_, pair)| {
                    Cell::whole(pair.baseline_id.filter(|&id| Some(id) != pair.id))
                }),
                ("difference", Change, &|(_, pair)| Cell::figure(pair.difference_ns(), signed)),
                ("change", Change, &|(_, pair)| change(pair)),
                ("operator", Operator, &|(_, pair)| Cell::text(&pair.operator)),
                ("layer", Name, &|(_, pair)| Cell::layer(&pair.name, &pair.operator)),
                ("baseline", Number, &|(_, pair)| side(pair.baseline_ns)),
                ("this", Number, &|(_, pair)| side(pair.duration_ns)),
                ("shapes", Shapes, &|(_, pair)| Cell::shapes(&pair.inputs, &pair.outputs)),
                ("shapes before", Shapes, &|(_, pair)| {
                    Cell::shapes(&pair.baseline_inputs, &pair.baseline_outputs)
                }),
                ("schedule", Text, &|(_, pair)| Cell::text(&pair.schedule)),
            ],
            |&(at, pair)| Row {
                kernel: (of_kernels && pair.duration_ns.is_some()).then_some(at),
                tone: tone(pair.difference_ns(), pair.change),
                ..Row::default()
            },
        )
    }
}
