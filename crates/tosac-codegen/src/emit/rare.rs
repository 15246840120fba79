//! Finds costly work that only the chosen side of a select needs, so that it can be skipped when no lane
//! chooses it. The reduction of huge angles for `sin` is such work, and so are the special cases of `log` and `pow`.

use tosac_opt::expr::{Body, Id, Op, Term};

/// Fewer terms than this cost less than the test and its mispredictions.
const LEAST_TERMS: usize = 16;

pub struct Rare {
    pub mask: Id,
    /// The selects on the mask, in order.
    pub selects: Vec<Id>,
    /// The terms that only their first sides need, in order.
    pub terms: Vec<Id>,
}

impl Rare {
    /// All that the selects read.
    pub fn needed(&self, body: &Body) -> Vec<Id> {
        body.needed(
            &self.selects.iter().flat_map(|&id| body.term(id).operands()).copied().collect::<Vec<_>>(),
        )
    }
}

/// Whether a mask marks the numbers outside a range, by a sum that wraps and one comparison.
fn marks_outliers(body: &Body, mask: Id) -> bool {
    let Some(&[bound, sum]) = body.as_apply(mask, Op::Less) else { return false };
    let adds_literal = body.as_apply(sum, Op::Add).is_some_and(|terms| body.as_int(terms[1]).is_some());
    body.as_int(bound).is_some() && adds_literal && body.as_offset(sum).is_none()
}

/// Work among `needed` that can be skipped, and that gathers from memory or is for outliers. None of it is needed by
/// work earlier in the list.
pub fn find(body: &Body, needed: &[Id]) -> Vec<Rare> {
    let gathers = |id: &Id| matches!(body.term(*id), Term::Gather { .. });
    let mut found: Vec<Rare> = Vec::new();
    let has_gathers = needed.iter().any(gathers);
    let mut masks: Vec<Id> =
        needed.iter().filter_map(|&id| Some(body.as_apply(id, Op::Select)?[0])).collect();
    masks.retain(|&mask| has_gathers || marks_outliers(body, mask));
    masks.sort_by_key(|mask| mask.index());
    masks.dedup();
    for rare in masks.into_iter().map(|mask| behind(body, needed, mask)) {
        // Everything that the work reads must be known before the first select.
        let in_order = || rare.needed(body).iter().all(|id| !rare.selects.contains(id));
        let apart =
            || found.iter().all(|earlier| !earlier.needed(body).iter().any(|id| rare.terms.contains(id)));
        let pays = marks_outliers(body, rare.mask) || rare.terms.iter().any(gathers);
        if rare.terms.len() >= LEAST_TERMS && pays && in_order() && apart() {
            found.push(rare);
        }
    }
    found
}

fn behind(body: &Body, needed: &[Id], mask: Id) -> Rare {
    let sides = |id: Id| body.as_apply(id, Op::Select).filter(|operands| operands[0] == mask);
    let root = needed[needed.len() - 1].index();
    let mut always = vec![false; root + 1];
    always[root] = true;
    for &id in needed.iter().rev() {
        if always[id.index()] {
            let operands =
                sides(id).map_or_else(|| body.term(id).operands().to_vec(), |it| vec![it[0], it[2]]);
            operands.into_iter().for_each(|operand| always[operand.index()] = true);
        }
    }
    let (common, terms): (Vec<Id>, Vec<Id>) = needed.iter().partition(|id| always[id.index()]);
    let selects: Vec<Id> = common.into_iter().filter(|&id| sides(id).is_some()).collect();
    Rare { mask, selects, terms }
}
