//! Choosing the loops of a kernel that are worth measuring.

use tosac_opt::index::Counter;

use super::{Function, Statement};

/// Deeper loops are entered so often that their probes would be most of what is measured.
const DEEPEST: usize = 2;
/// Bounds the buffer that a device keeps.
const MOST: usize = 8;

impl Function {
    /// Marks the outer loops that hold other loops, and returns their names as the loop IR prints them.
    /// Loops with one counter, such as the two sides of a border test, share a probe.
    pub fn probe_loops(&mut self) -> Vec<String> {
        choose(&self.body, 0, &mut self.probed);
        self.probed.truncate(MOST);
        self.probed.iter().map(|counter| format!("loop i{}", counter.id)).collect()
    }

    /// The number of the probe around this statement, if it has one.
    pub fn probe_of(&self, statement: &Statement) -> Option<usize> {
        let Statement::For { counter, .. } = statement else { return None };
        self.probed.iter().position(|probed| probed.id == counter.id)
    }
}

/// Returns whether the statements hold a loop.
fn choose(statements: &[Statement], depth: usize, chosen: &mut Vec<Counter>) -> bool {
    let visit = |statement: &Statement| match statement {
        Statement::For { counter, body, .. } => {
            let position = chosen.len();
            let holds_loop = choose(body, depth + 1, chosen);
            if holds_loop && depth < DEEPEST && chosen.iter().all(|known| known.id != counter.id) {
                chosen.insert(position, *counter);
            }
            true
        }
        Statement::Tasks { body, .. } | Statement::Given { body, .. } => choose(body, depth, chosen),
        Statement::If { then, otherwise, .. } => {
            choose(then, depth, chosen) | choose(otherwise, depth, chosen)
        }
        _ => false,
    };
    statements.iter().map(visit).filter(|&found| found).count() > 0
}
