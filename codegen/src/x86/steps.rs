//! A block as a list of steps, each with the values that it needs in registers.

use rustc_hash::FxHashMap;
use tenon_te::Isa;

use crate::vector::ir::{
    self, Access, Address, Block, Carried, Class, Inst, Op, Stride, Value, Width,
};

/// The register files.
pub const SCALARS: usize = 0;
pub const MASKS: usize = 1;
pub const VECTORS: usize = 2;
pub const FILES: usize = 3;

#[derive(Debug)]
pub enum Step {
    Define(Value, Op),
    /// `a * b + c`, in the register of `a`. [`Op::MulAdd`] works in that of `c`.
    ScaleAndAdd(Width, Value, Value, Value),
    /// With a register to narrow the value in, if that needs one.
    Store(Access, Value, Option<Value>),
    Prefetch(Address),
}

#[derive(Default)]
pub struct Operands {
    pub read: ir::Operands,
    pub result: Option<Value>,
    /// Whether the result starts as the first value that is read.
    pub overwrites: bool,
    pub temporary: Option<Value>,
}

pub enum Line {
    Start,
    Step(Step, Operands),
    /// A loop, whose first carried value is the number of passes that are left.
    Enter {
        carried: Vec<Carried>,
        end: usize,
        may_be_skipped: bool,
    },
    Repeat {
        carried: Vec<Carried>,
    },
}

pub struct Program {
    pub block: Block,
    pub lines: Vec<Line>,
    /// The constants that the next instructions share, and their copies in registers.
    held: Vec<(Value, Value)>,
}

/// A constant stays in a register if one of this many following instructions uses it too.
const HOLDING_DISTANCE: usize = 4;

impl Program {
    pub fn new(mut block: Block) -> Program {
        let body = std::mem::take(&mut block.body);
        // The first line stands for the start, where arguments and numbers come into being.
        let mut program = Program { block, lines: vec![Line::Start], held: Vec::new() };
        program.add_all(&body, &[]);
        program
    }

    /// The number of a value's register file. Masks have their own with AVX-512.
    pub fn file(&self, value: Value) -> usize {
        match self.block.class(value) {
            Class::Scalar => SCALARS,
            Class::Mask if self.block.isa == Isa::Avx512 => MASKS,
            Class::Mask | Class::Vector => VECTORS,
        }
    }

    /// Whether a value is made wherever it is wanted, and so never has to be saved.
    pub fn can_remake(&self, value: Value) -> bool {
        matches!(self.block.op(value), Op::Argument(_) | Op::Integer(_))
    }

    fn reading(&self, values: impl IntoIterator<Item = Value>) -> Operands {
        let in_registers = values.into_iter().filter(|&value| self.block.constant(value).is_none());
        Operands { read: in_registers.collect(), ..Operands::default() }
    }

    fn add(&mut self, step: Step, operands: Operands) {
        self.lines.push(Line::Step(step, operands));
    }

    /// The copy of a constant that is held in a register, or else the value itself.
    fn nearest(&self, value: Value) -> Value {
        self.held.iter().find(|(constant, _)| *constant == value).map_or(value, |&(_, copy)| copy)
    }

    /// A constant is loaded afresh for each use that needs a register, so it never occupies one long.
    fn loaded(&mut self, value: Value) -> Value {
        let value = self.nearest(value);
        if self.block.constant(value).is_none() {
            return value;
        }
        let copy = self.block.push(Op::Carried, Class::Vector);
        self.add(
            Step::Define(copy, self.block.op(value).clone()),
            Operands { result: Some(copy), ..Operands::default() },
        );
        copy
    }

    /// `is_spent` tells whether a value is not needed afterwards.
    fn define(&mut self, value: Value, op: Op, is_spent: &dyn Fn(Value) -> bool) {
        // Only the operand that an instruction can take from memory may stay a constant. Some
        // instructions also overwrite one operand.
        let (op, overwritten) = match op {
            Op::Unary(op, width, a) => (Op::Unary(op, width, self.loaded(a)), None),
            Op::Binary(op, width, a, b) => {
                (Op::Binary(op, width, self.loaded(a), self.nearest(b)), None)
            }
            Op::Compare(op, width, a, b) => {
                (Op::Compare(op, width, self.loaded(a), self.nearest(b)), None)
            }
            Op::Select(width, mask, a, b) => {
                (Op::Select(width, mask, self.nearest(a), self.loaded(b)), None)
            }
            Op::DotBytesAdd(a, b, c) => {
                let (a, c) = (self.loaded(a), self.loaded(c));
                (Op::DotBytesAdd(a, self.nearest(b), c), Some(c))
            }
            Op::MulAdd(width, a, b, c) => {
                let is_constant = |value: Value| self.block.constant(value).is_some();
                if is_constant(c) || (!is_spent(c) && (is_spent(a) || is_spent(b))) {
                    let keeps_a = is_spent(b) || (is_constant(b) && !is_spent(a));
                    let (a, b) = if keeps_a { (b, a) } else { (a, b) };
                    let (a, b, c) = (self.loaded(a), self.loaded(b), self.nearest(c));
                    let operands = Operands {
                        result: Some(value),
                        overwrites: true,
                        ..self.reading([a, b, c])
                    };
                    return self.add(Step::ScaleAndAdd(width, value, b, c), operands);
                }
                let (a, b) = if is_constant(a) { (b, a) } else { (a, b) };
                (Op::MulAdd(width, self.loaded(a), self.nearest(b), c), Some(c))
            }
            other => (other, None),
        };
        let others = op.operands().into_iter().filter(|&own| Some(own) != overwritten);
        let reading = self.reading(overwritten.into_iter().chain(others));
        let operands =
            Operands { result: Some(value), overwrites: overwritten.is_some(), ..reading };
        self.add(Step::Define(value, op), operands);
    }

    /// Keeps in registers the constants that the first of these instructions shares with the next.
    fn hold_constants(&mut self, insts: &[Inst]) {
        let definitions = insts.iter().take(1 + HOLDING_DISTANCE).map_while(|inst| match inst {
            Inst::Define(value) => Some(self.block.op(*value).operands()),
            _ => None,
        });
        let operands: Vec<_> = definitions.collect();
        self.held.retain(|(constant, _)| operands.iter().any(|own| own.contains(constant)));
        let Some((first, next)) = operands.split_first() else { return };
        for &operand in first.iter().filter(|operand| next.iter().any(|own| own.contains(operand)))
        {
            if self.block.constant(self.nearest(operand)).is_some() {
                let copy = self.loaded(operand);
                self.held.push((operand, copy));
            }
        }
    }

    /// For each value that lives only in `body`, the position of the last instruction that uses it.
    fn last_uses(&self, body: &[Inst], carried: &[Carried]) -> FxHashMap<Value, usize> {
        let mut last: FxHashMap<_, _> = carried.iter().map(|own| (own.current, 0)).collect();
        for (position, inst) in body.iter().enumerate() {
            self.block.visit_uses(inst, &mut |value| {
                last.entry(value).and_modify(|last| *last = position);
            });
            match inst {
                Inst::Define(value) => _ = last.insert(*value, position),
                Inst::Loop { carried, .. } => {
                    last.extend(carried.iter().map(|own| (own.result, position)))
                }
                _ => {}
            }
        }
        carried.iter().for_each(|own| _ = last.remove(&own.next));
        last
    }

    fn add_all(&mut self, body: &[Inst], carried: &[Carried]) {
        let last_uses = self.last_uses(body, carried);
        for (position, inst) in body.iter().enumerate() {
            self.hold_constants(&body[position..]);
            match inst {
                Inst::Define(value) if self.can_remake(*value) => {}
                Inst::Define(value) => {
                    let is_spent = |operand| last_uses.get(&operand) == Some(&position);
                    self.define(*value, self.block.op(*value).clone(), &is_spent)
                }
                Inst::Prefetch(address) => {
                    self.add(Step::Prefetch(*address), self.reading([address.base]))
                }
                Inst::Loop { count, carried, body } => self.add_loop(*count, carried, body),
                Inst::Store(access, value) => {
                    let value = self.loaded(*value);
                    let packs = self.block.isa == Isa::Avx2
                        && access.dtype.size() < access.lane.bytes()
                        && !access.converts
                        && access.stride == Stride::Unit;
                    let temporary = packs.then(|| self.block.push(Op::Carried, Class::Vector));
                    let reading = self.reading(access.operands().into_iter().chain([value]));
                    let operands = Operands { temporary, ..reading };
                    self.add(Step::Store(*access, value, temporary), operands);
                }
            }
        }
        self.held.clear();
    }

    fn add_loop(&mut self, count: Value, carried: &[Carried], body: &[Inst]) {
        let [left, result] = [(); 2].map(|()| self.block.push(Op::Carried, Class::Scalar));
        let mut all = vec![Carried { initial: count, current: left, next: left, result }];
        all.extend(carried.iter().map(|own| Carried { initial: self.loaded(own.initial), ..*own }));
        let start = self.lines.len();
        self.lines.push(Line::Start);
        self.add_all(body, carried);
        all.iter_mut().for_each(|own| own.next = self.loaded(own.next));
        let may_be_skipped = !matches!(self.block.op(count), Op::Integer(1..));
        self.lines[start] =
            Line::Enter { carried: all.clone(), end: self.lines.len(), may_be_skipped };
        self.lines.push(Line::Repeat { carried: all });
    }
}
