//! Cuts a kernel into runs of workgroups, until each fits one dispatch and its bindings.

use std::collections::BTreeMap;
use std::ops::Range;

use tosac_opt::index::{Counter, Index};
use tosac_target::Gpu;

use crate::loops::{Binding, Expr, Function, Place, SCRATCH, Statement};
use crate::plan::{Dispatch, Portion};

/// Beyond this, the shaders would take longer to compile than the CPU takes to do their work.
const MOST_PIECES: usize = 256;
/// Rounds of all of one thread's loops. Drivers stop a thread that runs for long: Mesa's lavapipe at 65,535.
const MOST_ROUNDS: usize = 60_000;
/// A 64-bit division is a loop too.
const DIVISION_ROUNDS: usize = 65;

#[derive(Clone, Copy)]
pub struct Argument {
    pub bytes: usize,
    pub writable: bool,
    pub is_destination: bool,
}

impl Argument {
    pub fn whole(self, argument: usize) -> Portion {
        Portion { argument, start: 0, bytes: self.bytes.max(1).next_multiple_of(Portion::UNIT) }
    }
}

/// The dispatches that compute `function`, or why there are none.
pub fn split(
    function: &Function,
    arguments: &[Argument],
    gpu: &Gpu,
) -> Result<Vec<(Function, Dispatch)>, String> {
    let rounds = rounds(function, &function.body);
    if rounds > MOST_ROUNDS {
        return Err(format!("one thread would loop {rounds} times"));
    }
    let mut function = function.clone();
    // What is read from the destination goes through the destination's binding.
    let last = arguments.len() - 1;
    change(&mut function.body, &|_| {}, &|place| {
        if arguments.get(place.argument).is_some_and(|it| it.is_destination) {
            place.argument = last;
        }
    });
    let used: Vec<usize> = reach(&function, arguments).into_keys().collect();
    if used.len() > gpu.bindings {
        return Err(format!("it needs {} buffers, and a kernel may bind {}", used.len(), gpu.bindings));
    }

    let (threads, mut pieces) = (function.threads(), Vec::new());
    let bound = |function: Function, windows: Vec<Portion>| {
        let binding = |&Portion { argument, .. }: &Portion| Binding {
            argument,
            writable: arguments[argument].writable,
        };
        (
            Function { bindings: windows.iter().map(binding).collect(), ..function },
            Dispatch { threads, windows },
        )
    };
    let windows: Vec<Portion> = used.iter().map(|&argument| arguments[argument].whole(argument)).collect();
    let fits = |windows: &[Portion]| windows.iter().all(|window| window.bytes <= gpu.binding_bytes);
    if fits(&windows) && function.tasks <= gpu.groups {
        return Ok(vec![bound(function, windows)]);
    }
    let mut pending: Vec<Range<usize>> = std::iter::once(0..function.tasks).collect();
    while let Some(tasks) = pending.pop() {
        let (piece, windows) = piece(&function, tasks.clone(), arguments, gpu);
        if fits(&windows) && tasks.len() <= gpu.groups {
            pieces.push(bound(piece, windows));
        } else if tasks.len() == 1 {
            return Err(format!(
                "one workgroup reaches across more than the {} bytes of a binding",
                gpu.binding_bytes
            ));
        } else if pieces.len() + pending.len() >= MOST_PIECES {
            return Err(format!("it would take more than {MOST_PIECES} dispatches"));
        } else {
            let middle = tasks.start + tasks.len().next_power_of_two() / 2;
            pending.extend([middle..tasks.end, tasks.start..middle]);
        }
    }
    Ok(pieces)
}

fn rounds(function: &Function, statements: &[Statement]) -> usize {
    let each = |statement: &Statement| {
        let inside: usize = statement.blocks().into_iter().map(|block| rounds(function, block)).sum();
        match statement {
            Statement::For { counter, .. } => counter.extent.saturating_mul(inside + 1),
            Statement::Let(var, expr) if super::halves::loops(expr, function.ty(*var).kind) => {
                DIVISION_ROUNDS
            }
            _ => inside,
        }
    };
    statements.iter().map(each).fold(0, usize::saturating_add)
}

/// The function of these tasks alone, with its places counted from the starts of its windows.
fn piece(
    function: &Function,
    tasks: Range<usize>,
    arguments: &[Argument],
    gpu: &Gpu,
) -> (Function, Vec<Portion>) {
    let mut piece = Function { tasks: tasks.len(), ..function.clone() };
    let [Statement::Tasks { counter, body }] = &mut piece.body[..] else {
        unreachable!("a shader is its tasks")
    };
    counter.extent = tasks.len();
    let (id, task) = (counter.id, Index::counter(counter.id as usize, tasks.len()) + tasks.start);
    change(
        body,
        &|index| *index = index.substitute(&|it: Counter| (it.id == id).then(|| task.clone())),
        &|_| {},
    );
    take_decided_branches(body);
    let window = |(argument, bytes): (usize, Range<usize>)| {
        let start = bytes.start / gpu.alignment * gpu.alignment;
        Portion { argument, start, bytes: (bytes.end - start).next_multiple_of(Portion::UNIT) }
    };
    let windows: Vec<Portion> = reach(&piece, arguments).into_iter().map(window).collect();
    change(&mut piece.body, &|_| {}, &|place| {
        if let Some(window) = windows.iter().find(|window| window.argument == place.argument) {
            place.bytes = place.bytes.clone() - window.start;
        }
    });
    (piece, windows)
}

/// Only the last piece then reaches the last, shorter tile, and the others can share one shader.
fn take_decided_branches(statements: &mut Vec<Statement>) {
    for mut statement in std::mem::take(statements) {
        statement.blocks_mut().into_iter().for_each(take_decided_branches);
        match statement {
            Statement::If { index, bound, then, .. } if index.range().1 < bound as i64 => {
                statements.extend(then)
            }
            Statement::If { index, bound, otherwise, .. } if index.range().0 >= bound as i64 => {
                statements.extend(otherwise)
            }
            other => statements.push(other),
        }
    }
}

/// The bytes that the function may touch in each argument that it uses. No range is empty.
fn reach(function: &Function, arguments: &[Argument]) -> BTreeMap<usize, Range<usize>> {
    let mut reach: BTreeMap<usize, Range<usize>> = BTreeMap::new();
    for place in
        function.statements().into_iter().filter_map(Statement::place).filter(|it| it.argument != SCRATCH)
    {
        let last = arguments[place.argument].bytes.max(1) as i64 - 1;
        let (low, high) = if place.offset.is_some() { (0, last) } else { place.bytes.range() };
        // A load of bytes may take their whole word.
        let [start, end] =
            [low, high + place.storage.size().max(4) as i64 - 1].map(|it| it.clamp(0, last) as usize);
        let known = reach.entry(place.argument).or_insert(start..end + 1);
        *known = known.start.min(start)..known.end.max(end + 1);
    }
    reach
}

/// Calls `index` on every index, those of places included, and `place` on every place.
fn change(statements: &mut [Statement], index: &dyn Fn(&mut Index), place: &dyn Fn(&mut Place)) {
    for statement in statements {
        match statement {
            Statement::Let(_, Expr::Load { place: it, .. }) | Statement::Store { place: it, .. } => {
                index(&mut it.bytes);
                place(it);
            }
            Statement::Let(_, Expr::Position(it)) | Statement::If { index: it, .. } => index(it),
            Statement::For { start, end, .. } => [start, end].into_iter().for_each(index),
            _ => {}
        }
        statement.blocks_mut().into_iter().for_each(|block| change(block, index, place));
    }
}
