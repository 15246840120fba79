//! Loops and branches: what is in which register where paths meet.

use std::cmp::Reverse;

use super::liveness::needs;
use super::{Allocator, CLASSES, State, bits};
use crate::code::{Action, Condition, Home, Reg};
use crate::machine::Encoder;

/// By class: the registers that stay free for values that have none of their own in a loop.
const FOR_GUESTS: [usize; 2] = [2, 1];
const USUAL_WEIGHT: u32 = 8;

struct Loop {
    /// Every round starts from this.
    state: State,
    label: usize,
    end: u32,
}

/// How a loop uses a value from outside.
#[derive(Clone, Copy, Default)]
struct Demand {
    weight: u32,
    written: bool,
}

pub struct Control {
    loops: Vec<Loop>,
    loops_started: usize,
    /// For each open branch, the jump that is still to land and the state that it brings.
    jumps: Vec<(usize, State)>,
    /// By value. All are zero between loops.
    demands: Vec<Demand>,
}

impl Control {
    pub fn new(values: usize) -> Self {
        Self {
            loops: Vec::new(),
            loops_started: 0,
            jumps: Vec::new(),
            demands: vec![Demand::default(); values],
        }
    }
}

impl<E: Encoder> Allocator<'_, E> {
    pub(super) fn block_end(&self) -> u32 {
        self.control.loops.last().map_or(u32::MAX - 1, |open| open.end)
    }

    /// The register in which the next round expects a value, and those in which it expects others, as bits.
    pub(super) fn expected(&self, reg: Reg) -> (u32, u32) {
        let Some(open) = self.control.loops.last() else { return (0, 0) };
        let file = &open.state[self.class(reg)];
        let is_local = self.liveness.lives[reg.at()].end < open.end;
        let own = if is_local { None } else { file.holders.iter().position(|&holder| holder == reg) };
        let own = own.map_or(0, |number| 1 << number);
        (own, file.taken & !own)
    }

    /// How many instructions from now a value is wanted in a register.
    pub(super) fn distance(&mut self, reg: Reg) -> u32 {
        match (self.liveness.next_use(reg, self.now), self.block_end()) {
            (next, end) if next <= end => next - self.now,
            (_, end) if self.expected(reg).0 != 0 => end - self.now + 1,
            _ => u32::MAX,
        }
    }

    /// Whether a value in a register is at home too, and neither this round nor the next wants it there.
    pub(super) fn is_idle(&mut self, reg: Reg) -> bool {
        let dirty = self.state[self.class(reg)].dirty;
        self.held[reg.at()].is_some_and(|number| dirty >> number & 1 == 0) && self.distance(reg) == u32::MAX
    }

    pub(super) fn follow(&mut self, action: Action<E::Opcode>) {
        match action {
            Action::Loop => self.enter_loop(),
            Action::Repeat(condition) => {
                let Loop { state, label, .. } = self.control.loops.pop().expect("a loop is open");
                self.conform(&state, self.now);
                self.encoder.jump_back(condition, label);
            }
            Action::If(condition) => {
                self.control.jumps.push((self.encoder.jump(Some(condition)), self.state))
            }
            Action::Else => {
                let (jump, state) = self.control.jumps.pop().expect("a branch is open");
                self.control.jumps.push((self.encoder.jump(None), self.state));
                self.encoder.land(jump);
                for reg in self.occupants(0).chain(self.occupants(1)) {
                    self.release(reg);
                }
                for file in state {
                    for number in bits(file.taken) {
                        self.bind(file.holders[usize::from(number)], number, file.dirty >> number & 1 == 1);
                    }
                }
            }
            _ => {
                let (jump, state) = self.control.jumps.pop().expect("a branch is open");
                self.conform(&state, self.now + 1);
                self.encoder.land(jump);
                for (file, other) in self.state.iter_mut().zip(state) {
                    file.dirty |= other.dirty & file.taken;
                }
            }
        }
        self.drop_dead();
    }

    /// Moves the values that last until `needed` to where `goal` has them.
    fn conform(&mut self, goal: &State, needed: u32) {
        for (class, goal) in goal.iter().enumerate() {
            let is_live = |this: &Self, reg: Reg| this.liveness.lives[reg.at()].end >= needed;
            for reg in self.occupants(class) {
                if !is_live(self, reg) {
                    self.release(reg);
                } else if !goal.holders.contains(&reg) {
                    self.evict(reg);
                }
            }
            let wanted = |number: u8| goal.holders[usize::from(number)];
            let is_missing = |&number: &u8| {
                is_live(self, wanted(number)) && self.held[wanted(number).at()] != Some(number)
            };
            let mut missing =
                bits(goal.taken).filter(is_missing).fold(0u32, |mask, number| mask | 1 << number);
            while missing != 0 {
                // A cycle of moves is broken through the stack.
                let number = bits(missing & !self.state[class].taken).next().unwrap_or_else(|| {
                    let number = missing.trailing_zeros();
                    self.evict(self.state[class].holders[number as usize]);
                    number as u8
                });
                self.bring(wanted(number), number);
                let dirty = self.release(wanted(number));
                self.bind(wanted(number), number, dirty);
                missing &= !(1 << number);
            }
        }
    }

    /// What the loop that starts now takes from outside, the most of its own values that are alive at once in
    /// each class, and whether it holds no other loop.
    fn survey(&mut self, end: u32) -> (Vec<(Reg, Demand)>, [usize; 2], bool) {
        let (mut outsiders, mut alive, mut most) = (Vec::new(), [0usize; 2], [0; 2]);
        // For each open loop and branch, how often its instructions run, roughly.
        let (mut weights, mut innermost) = (vec![USUAL_WEIGHT], true);
        let (lives, demands, registers) = (&self.liveness.lives, &mut self.control.demands, self.registers);
        // Values that outlast their last use, each with the end of the inner loop that keeps it.
        let mut ending: Vec<(u32, usize)> = Vec::new();
        for (now, inst) in (self.now + 1..end).zip(&self.insts[self.now as usize..]) {
            let weight = weights[weights.len() - 1];
            match inst.action {
                // Such a branch skips work that the data seldom asks for.
                Action::If(Condition::Unequal) => weights.push(weight.div_ceil(8)),
                Action::If(_) => weights.push(weight),
                Action::End => drop(weights.pop()),
                Action::Loop => {
                    weights.push((8 * weight).min(1 << 24));
                    innermost = false;
                }
                Action::Repeat(_) => {
                    weights.pop();
                    ending.retain(|&(end, class)| {
                        alive[class] -= usize::from(end == now);
                        end != now
                    });
                }
                _ => {}
            }
            let mut demand = |reg: Reg, written: bool| {
                let demand = &mut demands[reg.at()];
                if demand.weight == 0 {
                    outsiders.push(reg);
                }
                demand.weight = demand.weight.saturating_add(weight);
                demand.written |= written;
            };
            let (mut seen, mut count, mut dying) = ([Reg::NONE; 16], 0, [0; 2]);
            needs(inst, registers, |reg| {
                let (life, class) = (lives[reg.at()], registers[reg.at()].class as usize);
                if life.start < self.now {
                    demand(reg, false);
                } else if (life.start == now || life.end == now) && !seen[..count].contains(&reg) {
                    (seen[count], count) = (reg, count + 1);
                    let is_operand =
                        life.start == life.end && inst.rules.memory.is_some() && dying[class] == 0;
                    alive[class] += usize::from(life.start == now);
                    dying[class] += usize::from(life.end == now);
                    most[class] = most[class].max(alive[class] - usize::from(is_operand));
                }
            });
            alive = [0, 1].map(|class| alive[class] - dying[class]);
            if inst.result.exists() {
                let (life, class) = (lives[inst.result.at()], registers[inst.result.at()].class as usize);
                if life.start < self.now {
                    demand(inst.result, true);
                } else if life.start == now {
                    alive[class] += 1;
                    most[class] = most[class].max(alive[class]);
                    if matches!(self.insts[life.end as usize - 1].action, Action::Repeat(_)) {
                        ending.push((life.end, class));
                    }
                }
            }
        }
        let outsiders =
            outsiders.into_iter().map(|reg| (reg, std::mem::take(&mut demands[reg.at()]))).collect();
        (outsiders, most, innermost)
    }

    fn enter_loop(&mut self) {
        let end = self.liveness.loop_ends[self.control.loops_started];
        self.control.loops_started += 1;
        let (mut outsiders, own, innermost) = self.survey(end);
        let worth = |demand: &Demand| u64::from(demand.weight) << (2 * u8::from(demand.written));
        outsiders.sort_by_key(|(_, demand)| Reverse(worth(demand)));
        for class in 0..2 {
            let mut room =
                (self.encoder.registers(CLASSES[class]).count_ones() as usize).saturating_sub(own[class]);
            // An integer costs as little to make as to keep, unless the loop is the innermost.
            let is_candidate = |reg: Reg| {
                self.class(reg) == class
                    && (innermost || !matches!(self.registers[reg.at()].home, Home::Integer(_)))
            };
            let mut residents: Vec<_> = outsiders.iter().filter(|(reg, _)| is_candidate(*reg)).collect();
            if residents.len() > room {
                let written = residents.iter().take_while(|(_, demand)| demand.written).count();
                residents.truncate(room.saturating_sub(FOR_GUESTS[class]).max(written.min(room)));
                room = 0;
            }
            // What only passes through the loop stays if there is room, the soonest needed first.
            let mut passing: Vec<Reg> = self
                .occupants(class)
                .filter(|reg| residents.iter().all(|(resident, _)| resident != reg))
                .collect();
            passing.sort_by_cached_key(|&reg| self.liveness.next_use(reg, self.now));
            passing.into_iter().skip(room.saturating_sub(residents.len())).for_each(|reg| self.evict(reg));
            self.locked[class] = self.state[class].taken;
            for (reg, _) in residents {
                self.fetch(*reg);
            }
        }
        for (reg, demand) in outsiders {
            if let Some(number) = self.held[reg.at()].filter(|_| demand.written) {
                self.bind(reg, number, true);
            }
        }
        self.control.loops.push(Loop { state: self.state, label: self.encoder.label(innermost), end });
    }
}
