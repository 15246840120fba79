//! Einstein sums, as matrix products of one pair of operands after another.

use tosac_ir::DType;
use tosac_legalize::Value;

use super::product::multiply;
use super::shape::without_axes;
use super::volume;
use crate::context::{Context, required};
use crate::layout::{self, permute};
use crate::{Result, ensure, invalid};

/// A letter, or below `b'A'` an axis of the ellipsis, counted from its end.
type Label = u8;

struct Term<'g> {
    value: Value<'g>,
    labels: Vec<Label>,
}

/// The labels that `text` spells, where an ellipsis stands for `hidden` axes.
fn labels(text: &str, hidden: usize) -> Result<Vec<Label>> {
    let (before, after, hidden) = text.split_once("...").map_or((text, "", 0), |(a, b)| (a, b, hidden));
    let is_letters = before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_letters, "its equation has the term {text:?}");
    Ok(before.bytes().chain((0..hidden as u8).rev()).chain(after.bytes()).collect())
}

impl<'g> Term<'g> {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn extent(&self, label: Label) -> usize {
        self.axis(label).map_or(1, |axis| self.value.shape()[axis])
    }

    /// The value with its axes in this order, which names each of them.
    fn arranged(&self, order: &[Label]) -> Result<Value<'g>> {
        permute(self.value, &order.iter().filter_map(|&label| self.axis(label)).collect::<Vec<_>>())
    }

    /// Takes the diagonal of each pair of axes with one label.
    fn without_repeats(mut self) -> Result<Self> {
        while let Some(second) = (0..self.labels.len()).find(|&at| self.axis(self.labels[at]) != Some(at)) {
            let (label, shape) = (self.labels[second], self.value.shape());
            let (first, extent) = (self.axis(label).unwrap_or(second), shape[second]);
            ensure!(shape[first] == extent, "it takes a diagonal of {}", self.value.ty());
            let others: Vec<usize> =
                (0..shape.len()).filter(|&axis| axis != first && axis != second).collect();
            let flat: Vec<usize> = others.iter().map(|&axis| shape[axis]).chain([extent * extent]).collect();
            let moved = permute(self.value, &[&others[..], &[first, second]].concat())?.reshape(&flat)?;
            let diagonal = moved.graph.generate(DType::I32, &[extent], |at| (at * (extent + 1)) as i64)?;
            self.value = moved.take(others.len(), diagonal)?;
            self.labels = others.iter().map(|&axis| self.labels[axis]).chain([label]).collect();
        }
        Ok(self)
    }

    /// Sums over the axes that are not needed.
    fn keeping(self, is_needed: impl Fn(Label) -> bool) -> Result<Self> {
        let summed: Vec<usize> =
            (0..self.labels.len()).filter(|&axis| !is_needed(self.labels[axis])).collect();
        let sums = summed.iter().try_fold(self.value, |value, &axis| value.sum(axis))?;
        Ok(Self {
            value: without_axes(sums, &summed)?,
            labels: self.labels.into_iter().filter(|&it| is_needed(it)).collect(),
        })
    }

    fn times(self, other: Self, is_needed: impl Fn(Label) -> bool) -> Result<Self> {
        let left = self.keeping(|label| is_needed(label) || other.labels.contains(&label))?;
        let right = other.keeping(|label| is_needed(label) || left.labels.contains(&label))?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            left.labels.iter().partition(|it| right.labels.contains(it));
        let (batch, summed): (Vec<Label>, Vec<Label>) = shared.iter().partition(|&&label| is_needed(label));
        let columns: Vec<Label> =
            right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let extent =
            |&label: &Label| if left.extent(label) == 1 { right.extent(label) } else { left.extent(label) };
        let extents = |labels: &[Label]| labels.iter().map(extent).collect::<Vec<_>>();
        let matrices = |term: &Self, groups: [&[Label]; 3]| {
            let full = term.arranged(&groups.concat())?.broadcast_to(&extents(&groups.concat()))?;
            layout::reshape(full, &groups.map(|group| volume(&extents(group))))
        };
        let sums = multiply(
            matrices(&left, [&batch, &rows, &summed])?,
            matrices(&right, [&batch, &summed, &columns])?,
        )?;
        let labels = [batch, rows, columns].concat();
        Ok(Self { value: sums.reshape(&extents(&labels))?, labels })
    }
}

pub fn einsum(cx: Context) -> Result<Value> {
    let (equation, inputs) =
        (required(cx.optional_text("equation")?, "equation")?.replace(' ', ""), cx.inputs()?);
    let (sources, target) =
        equation.split_once("->").map_or((&*equation, None), |(from, to)| (from, Some(to)));
    ensure!(sources.split(',').count() == inputs.len(), "{equation:?} is not for {} inputs", inputs.len());
    let (mut terms, mut hidden) = (Vec::new(), 0);
    for (text, value) in sources.split(',').zip(inputs) {
        let own = (value.rank() + 3).saturating_sub(text.len());
        let labels = labels(text, own)?;
        ensure!(labels.len() == value.rank(), "{text:?} does not name the axes of {}", value.ty());
        hidden = hidden.max(if text.contains("...") { own } else { 0 });
        terms.push(Term { value, labels }.without_repeats()?);
    }
    let once = (b'A'..=b'z').filter(|&letter| sources.bytes().filter(|&it| it == letter).count() == 1);
    let implied = format!("...{}", once.map(char::from).collect::<String>());
    let wanted = labels(target.unwrap_or(&implied), hidden)?;
    terms.reverse();
    let Some(mut result) = terms.pop() else { invalid!("it has no input") };
    while let Some(next) = terms.pop() {
        result = result.times(next, |label| {
            wanted.contains(&label) || terms.iter().any(|it| it.labels.contains(&label))
        })?;
    }
    let result = result.keeping(|label| wanted.contains(&label))?;
    ensure!(
        result.labels.len() == wanted.len(),
        "the result of {equation:?} has an axis twice, or one of no input"
    );
    result.arranged(&wanted)
}
