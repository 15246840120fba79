//! When each value is needed, after dropping what is not and leaving loaded values at home in their memory.

use crate::code::{Action, Class, Home, Inst, Reg, Register};

/// Calls `visit` with each register that an instruction needs, and with those that lead to their homes.
#[inline]
pub fn needs<O>(inst: &Inst<O>, registers: &[Register], mut visit: impl FnMut(Reg)) {
    inst.reads(|reg| {
        visit(reg);
        if let Home::Memory(_, address) = &registers[reg.at()].home {
            visit(address.base);
            if address.index.exists() {
                visit(address.index);
            }
        }
    });
}

#[derive(Clone, Copy, Default)]
struct Usage {
    reads: u32,
    writes: u32,
    last_read: u32,
    in_address: bool,
}

/// Removes unread results, and the loads that can just as well happen at any of their uses. The allocator then
/// makes such a load an operand, or repeats it where it would otherwise go through the stack.
pub fn prune<O: Copy>(insts: &mut Vec<Inst<O>>, registers: &mut [Register]) {
    let mut usage = vec![Usage::default(); registers.len()];
    for inst in insts.iter() {
        inst.reads(|reg| usage[reg.at()].reads += 1);
        if inst.result.exists() {
            usage[inst.result.at()].writes += 1;
        }
    }
    let mut kept = vec![true; insts.len()];
    // The next instructions that may change an address or leave the block, and that may change memory.
    let (mut boundary, mut store) = (u32::MAX, u32::MAX);
    for (at, inst) in insts.iter().enumerate().rev() {
        let result = inst.result.exists().then(|| usage[inst.result.at()]);
        if result.is_some_and(|result| result.reads == 0) {
            inst.reads(|reg| usage[reg.at()].reads -= 1);
            kept[at] = false;
            continue;
        }
        let mut until = at as u32;
        if let (Action::Load(access), Some(address), Some(result)) = (inst.action, inst.address, result)
            && result.writes == 1
            && !result.in_address
            && result.last_read <= if address.constant { boundary } else { boundary.min(store) }
        {
            registers[inst.result.at()].home = Home::Memory(access, address);
            (kept[at], until) = (false, result.last_read);
        }
        inst.reads(|reg| usage[reg.at()].last_read = until.max(usage[reg.at()].last_read));
        for reg in
            inst.address.iter().flat_map(|address| [address.base, address.index]).filter(|reg| reg.exists())
        {
            usage[reg.at()].in_address = true;
        }
        let moves_pointer =
            |result: Usage| result.writes > 1 && registers[inst.result.at()].class == Class::General;
        if inst.action.is_control() || result.is_some_and(moves_pointer) {
            boundary = at as u32;
        } else if result.is_none() && inst.address.is_some() {
            store = at as u32;
        }
    }
    let mut kept = kept.into_iter();
    insts.retain(|_| kept.next() == Some(true));
}

/// Positions count instructions from one. Parameters and constants start at zero.
#[derive(Clone, Copy, Default)]
pub struct Life {
    pub start: u32,
    /// What a loop takes from outside lasts to the loop's end.
    pub end: u32,
    /// The part of [`Liveness::uses`] that is still to come.
    next: u32,
    stop: u32,
}

pub struct Liveness {
    pub lives: Vec<Life>,
    /// Each value's positions in turn.
    uses: Vec<u32>,
    /// The position at which each loop ends, in the order in which they start.
    pub loop_ends: Vec<u32>,
}

impl Liveness {
    pub fn of<O>(insts: &[Inst<O>], registers: &[Register]) -> Self {
        let mut lives = vec![Life::default(); registers.len()];
        let (mut loop_ends, mut open) = (Vec::new(), Vec::new());
        for (now, inst) in (1..).zip(insts) {
            needs(inst, registers, |reg| lives[reg.at()].stop += 1);
            match inst.action {
                Action::Loop => {
                    open.push(loop_ends.len());
                    loop_ends.push(0);
                }
                Action::Repeat(_) => loop_ends[open.pop().expect("a loop is open")] = now,
                _ => {}
            }
        }
        let mut total = 0;
        for life in &mut lives {
            (life.next, life.stop, total) = (total, total, total + life.stop);
        }
        let (mut uses, mut ends) = (vec![0; total as usize], loop_ends.iter());
        let mut around: Vec<(u32, u32)> = Vec::new();
        for (now, inst) in (1..).zip(insts) {
            let reach = |life: &mut Life| {
                let entered = around.iter().find(|(start, _)| *start > life.start);
                life.end = life.end.max(entered.map_or(now, |(_, end)| *end));
            };
            needs(inst, registers, |reg| {
                let life = &mut lives[reg.at()];
                if life.start == 0 && matches!(registers[reg.at()].home, Home::Memory(..)) {
                    life.start = now;
                }
                uses[life.stop as usize] = now;
                life.stop += 1;
                reach(life);
            });
            if inst.result.exists() {
                let life = &mut lives[inst.result.at()];
                if life.start == 0 {
                    life.start = now;
                }
                reach(life);
            }
            match inst.action {
                Action::Loop => around.push((now, *ends.next().expect("each loop ends"))),
                Action::Repeat(_) => drop(around.pop()),
                _ => {}
            }
        }
        Self { lives, uses, loop_ends }
    }

    /// The first position after `now` that reads a value, in the order of the text. `now` never goes back.
    #[inline]
    pub fn next_use(&mut self, reg: Reg, now: u32) -> u32 {
        let life = &mut self.lives[reg.at()];
        while life.next < life.stop {
            match self.uses[life.next as usize] {
                at if at > now => return at,
                _ => life.next += 1,
            }
        }
        u32::MAX
    }
}
