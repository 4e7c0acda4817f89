//! Gives a block's values registers, in one pass over its lines.
//!
//! When none is free, the value that is needed last makes way. That is the best choice in straight
//! code. A loop fixes where its values are at its head, puts them back there at its end, and leaves
//! them there when it exits or is skipped, so no two paths ever disagree.

use smallvec::SmallVec;

use super::liveness::Liveness;
use super::steps::{FILES, Line, Operands, Program};
use crate::vector::ir::{Carried, Value};

/// The most registers that one step needs.
const WORKING_REGISTERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// By its position in its file.
    Register(usize),
    /// In the frame. Each holds a vector.
    Slot(usize),
    /// The value is an argument or a number, which can be had at any time.
    Remade(Value),
}

pub type Registers = SmallVec<[(Value, usize); 5]>;

pub enum Action {
    Move {
        file: usize,
        from: Location,
        to: Location,
    },
    /// The step of this line.
    Step(usize, Registers),
    /// The head of a loop, with where its count is if that must be tested first.
    Enter(Option<Location>),
    /// Counts down the innermost loop.
    Repeat(Location),
}

/// The actions, and the number of slots. Each file has as many registers as `sizes` says.
pub fn allocate(program: &Program, sizes: [usize; FILES]) -> (Vec<Action>, usize) {
    let values = program.block.values.len();
    let mut this = Allocator {
        program,
        liveness: Liveness::new(program),
        position: 0,
        holders: sizes.map(|size| vec![None; size]),
        slots: vec![None; values],
        hints: vec![None; values],
        free_slots: Vec::new(),
        slot_count: 0,
        loops: Vec::new(),
        actions: Vec::with_capacity(program.lines.len()),
    };
    for (position, line) in program.lines.iter().enumerate() {
        this.position = position;
        match line {
            Line::Start => {}
            Line::Step(_, operands) => this.step(operands),
            Line::Enter { carried, end, may_be_skipped } => {
                this.enter(carried, *end, *may_be_skipped)
            }
            Line::Repeat { carried } => this.repeat(carried),
        }
    }
    (this.actions, this.slot_count)
}

struct Allocator<'a> {
    program: &'a Program,
    liveness: Liveness,
    position: usize,
    /// The value in each register of each file.
    holders: [Vec<Option<Value>>; FILES],
    /// The slot that each value has been saved in.
    slots: Vec<Option<usize>>,
    /// The register that each value will have to be moved to, if it is anywhere else.
    hints: Vec<Option<usize>>,
    free_slots: Vec<usize>,
    slot_count: usize,
    loops: Vec<Head>,
    actions: Vec<Action>,
}

/// Where the values are when a pass of a loop begins.
struct Head {
    end: usize,
    holders: [Vec<Option<Value>>; FILES],
    /// Those of the carried values.
    homes: Vec<Location>,
    /// The values that outlive it, each with whether it has a slot.
    outliving: Vec<(Value, bool)>,
}

impl Allocator<'_> {
    fn register_of(&self, value: Value) -> Option<usize> {
        self.holders[self.program.file(value)].iter().position(|own| *own == Some(value))
    }

    fn location(&self, value: Value) -> Location {
        let slot = self.slots[value.0 as usize].map(Location::Slot);
        self.register_of(value).map(Location::Register).or(slot).unwrap_or(Location::Remade(value))
    }

    fn new_slot(&mut self) -> usize {
        self.free_slots.pop().unwrap_or_else(|| {
            self.slot_count += 1;
            self.slot_count - 1
        })
    }

    /// Makes sure that a value can be had again without its register.
    fn save(&mut self, value: Value) {
        if self.slots[value.0 as usize].is_none() && !self.program.can_remake(value) {
            let (file, from, slot) =
                (self.program.file(value), self.location(value), self.new_slot());
            self.actions.push(Action::Move { file, from, to: Location::Slot(slot) });
            self.slots[value.0 as usize] = Some(slot);
        }
    }

    /// A slot that a loop carries a value in is its own until it ends.
    fn release_slot(&mut self, value: Value) {
        let is_home = |slot: &usize| {
            self.loops.iter().any(|head| head.homes.contains(&Location::Slot(*slot)))
        };
        let slot = self.slots[value.0 as usize].take().filter(|slot| !is_home(slot));
        self.free_slots.extend(slot);
    }

    fn release_if_dead(&mut self, value: Value) {
        if !self.liveness.is_live_after(value, self.position) {
            if let Some(register) = self.register_of(value) {
                self.holders[self.program.file(value)][register] = None;
            }
            self.release_slot(value);
        }
    }

    /// Whether the innermost loop needs a register back at its end.
    fn is_claimed(&self, file: usize, register: usize) -> bool {
        self.loops.last().is_some_and(|head| head.holders[file][register].is_some())
    }

    /// An empty register, perhaps at the cost of a value that is not among the `kept`.
    fn vacate(&mut self, file: usize, kept: &Registers) -> usize {
        let is_kept = |register: usize| {
            kept.iter().any(|&(value, own)| own == register && self.program.file(value) == file)
        };
        let head = self.loops.last();
        let idleness = |&register: &usize| match self.holders[file][register] {
            None => usize::MAX - usize::from(self.is_claimed(file, register)),
            Some(value) => {
                let returns = head.filter(|head| head.holders[file].contains(&Some(value)));
                let next = self.liveness.next_use(value, self.position - 1);
                next.unwrap_or(usize::MAX - 2).min(returns.map_or(usize::MAX, |head| head.end))
            }
        };
        // Of equals the first is taken, since the last scalar registers have to be saved.
        let open = (0..self.holders[file].len()).rev().filter(|&register| !is_kept(register));
        let register = open.max_by_key(idleness).expect("a step leaves registers to spare");
        if let Some(value) = self.holders[file][register] {
            self.save(value);
            self.holders[file][register] = None;
        }
        register
    }

    fn step(&mut self, Operands { read, result, overwrites, temporary }: &Operands) {
        let held = read.iter().filter_map(|&value| Some((value, self.register_of(value)?)));
        let mut registers: Registers = held.collect();
        for &value in read {
            if self.register_of(value).is_none() {
                let (file, from) = (self.program.file(value), self.location(value));
                let register = self.vacate(file, &registers);
                self.actions.push(Action::Move { file, from, to: Location::Register(register) });
                self.holders[file][register] = Some(value);
                registers.push((value, register));
            }
        }
        if let Some(temporary) = *temporary {
            let register = self.vacate(self.program.file(temporary), &registers);
            registers.push((temporary, register));
        }
        let overwritten = overwrites.then(|| self.register_of(read[0])).flatten();
        read.iter().for_each(|&value| self.release_if_dead(value));
        if let Some(result) = *result {
            let file = self.program.file(result);
            let is_free = |register: &usize| self.holders[file][*register].is_none();
            let register = match overwritten {
                Some(register) if is_free(&register) => register,
                Some(original) => {
                    let copy = self.vacate(file, &registers);
                    let [from, to] = [original, copy].map(Location::Register);
                    self.actions.push(Action::Move { file, from, to });
                    copy
                }
                None => {
                    // A chain of sums stays in the register that its loop carries it in.
                    let of_file = registers.iter().filter(|own| self.program.file(own.0) == file);
                    let mut claimed =
                        of_file.map(|own| own.1).filter(|&own| self.is_claimed(file, own));
                    let hint = self.hints[result.0 as usize].filter(is_free);
                    // It may take the register of an operand, which is read first.
                    hint.or_else(|| claimed.find(is_free))
                        .unwrap_or_else(|| self.vacate(file, &Registers::new()))
                }
            };
            self.holders[file][register] = Some(result);
            registers.push((result, register));
            self.release_if_dead(result);
        }
        self.actions.push(Action::Step(self.position, registers));
    }

    fn enter(&mut self, carried: &[Carried], end: usize, may_be_skipped: bool) {
        let (span, program) = ([self.position, end], self.program);
        let outliving = self.liveness.outliving(span);
        let mut holders = self.holders.each_ref().map(|file| vec![None; file.len()]);
        for (file, holders) in holders.iter_mut().enumerate() {
            let older = outliving.iter().filter(|own| program.file(own.0) == file);
            let within = self.liveness.most_live(span, file) - older.clone().count() as isize;
            let room = (holders.len() as isize - within).max(0) as usize;
            // Those that do not fit take turns in one register.
            let room =
                room.saturating_sub(usize::from(older.clone().filter(|own| own.1).count() > room));
            let wanted = older.clone().filter(|own| own.1 || self.register_of(own.0).is_some());
            let kept: Vec<Value> = wanted.map(|own| own.0).take(room).collect();
            older.filter(|own| !kept.contains(&own.0)).for_each(|own| self.save(own.0));
            let own = carried.iter().filter(|own| program.file(own.current) == file);
            let most =
                holders.len() - if within > holders.len() as isize { WORKING_REGISTERS } else { 0 };
            let entering = kept.iter().map(|&value| (value, value));
            let entering = entering.chain(own.take(most).map(|own| (own.initial, own.current)));
            let mut moving = Vec::new();
            for (source, value) in entering {
                match self.register_of(source).filter(|&register| holders[register].is_none()) {
                    Some(register) => holders[register] = Some(value),
                    None => moving.push(value),
                }
            }
            holders
                .iter_mut()
                .filter(|own| own.is_none())
                .zip(moving)
                .for_each(|(own, value)| *own = Some(value));
        }
        let mut homes = Vec::new();
        for own in carried {
            let register = holders[program.file(own.current)]
                .iter()
                .position(|held| *held == Some(own.current));
            self.hints[own.next.0 as usize] = register;
            homes
                .push(register.map_or_else(|| Location::Slot(self.new_slot()), Location::Register));
        }
        let has_slot =
            |&(value, _): &(Value, bool)| (value, self.slots[value.0 as usize].is_some());
        let outliving = outliving.iter().map(has_slot).collect();
        let head = Head { end, holders, homes, outliving };
        self.arrange(&head, carried.iter().map(|own| own.initial));
        carried.iter().for_each(|own| self.release_if_dead(own.initial));
        self.rename(&head, carried.iter().map(|own| own.current));
        self.actions.push(Action::Enter(may_be_skipped.then(|| head.homes[0])));
        self.loops.push(head);
        carried.iter().for_each(|own| self.release_if_dead(own.current));
    }

    fn repeat(&mut self, carried: &[Carried]) {
        let head = self.loops.pop().expect("a loop is open");
        self.arrange(&head, carried.iter().map(|own| own.next));
        self.actions.push(Action::Repeat(head.homes[0]));
        // What was saved inside was not if the loop is skipped.
        let unsaved = head.outliving.iter().filter(|own| !own.1).map(|own| own.0);
        let inner = carried
            .iter()
            .map(|own| own.next)
            .filter(|next| head.outliving.iter().all(|own| own.0 != *next));
        for value in unsaved.chain(inner) {
            self.slots[value.0 as usize]
                .take_if(|slot| head.homes.contains(&Location::Slot(*slot)));
            self.release_slot(value);
        }
        self.rename(&head, carried.iter().map(|own| own.result));
        let left =
            head.outliving.iter().map(|own| own.0).chain(carried.iter().map(|own| own.result));
        left.for_each(|value| self.release_if_dead(value));
    }

    /// Notes that the values are where `head` has them, with these in the places of the carried ones.
    fn rename(&mut self, head: &Head, values: impl Iterator<Item = Value>) {
        self.holders.clone_from(&head.holders);
        for (value, home) in values.zip(&head.homes) {
            match *home {
                Location::Register(own) => {
                    self.holders[self.program.file(value)][own] = Some(value)
                }
                Location::Slot(slot) => self.slots[value.0 as usize] = Some(slot),
                Location::Remade(_) => unreachable!("a carried value has a place"),
            }
        }
    }

    /// Moves the values to where `head` has them, with these in the places of the carried ones.
    fn arrange(&mut self, head: &Head, values: impl Iterator<Item = Value>) {
        let kept = head.outliving.iter().filter_map(|&(value, _)| {
            let holders = &head.holders[self.program.file(value)];
            Some((value, Location::Register(holders.iter().position(|own| *own == Some(value))?)))
        });
        let moves = values.zip(head.homes.iter().copied()).chain(kept);
        let mut moves: Vec<_> = moves
            .map(|(value, to)| (self.program.file(value), self.location(value), to))
            .filter(|(_, from, to)| from != to)
            .collect();
        let mut borrowed = Vec::new();
        while let Some(&(file, from, _)) = moves.first() {
            let is_read = |file, place| moves.iter().any(|own| (own.0, own.1) == (file, place));
            match moves.iter().position(|&(file, _, to)| !is_read(file, to)) {
                Some(ready) => {
                    let (file, from, to) = moves.remove(ready);
                    self.actions.push(Action::Move { file, from, to });
                }
                // Only cycles are left.
                None => {
                    borrowed.push(self.new_slot());
                    let to = Location::Slot(borrowed[borrowed.len() - 1]);
                    self.actions.push(Action::Move { file, from, to });
                    moves[0].1 = to;
                }
            }
        }
        self.free_slots.extend(borrowed);
    }
}
