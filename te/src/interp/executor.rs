//! Runs instructions.

use std::ops::Range;

use super::instructions::{
    Block, Coordinate, Instruction, Operation, Place, Register, Storage, Tuple, Uniform,
};
use super::{InterpError, rows};
use crate::with_element;

/// The most elements in a row: enough to hide the cost of an instruction, few enough to stay in the cache.
pub(super) const ROW_LENGTH: usize = 512;

/// The state of one thread's interpretation.
pub(super) struct Executor {
    /// Every register's row, one after another. Words, so that each is aligned for any type.
    registers: Vec<u64>,
    row_length: usize,
    /// The position on the row's axis of the row's first element.
    pub row_start: i64,
    pub slots: Vec<i64>,
    pub buffers: Vec<Vec<u8>>,
    /// Scratch for the positions of elements that are not evenly spaced.
    positions: Vec<i64>,
}

/// The part of the row that is being computed. It is never empty.
type Lanes = Range<usize>;

/// Failures are boxed to keep the result of an instruction small.
pub(super) type Executed<T = ()> = Result<T, Box<InterpError>>;

/// Where the elements of a [`Place`] are, in row-major positions.
enum Located {
    Strided {
        first: i64,
        stride: i64,
    },
    /// In [`Executor::positions`].
    Scattered,
}

#[inline]
fn bytes_of(register: Register, row_length: usize, lanes: &Lanes) -> Range<usize> {
    let (start, size) = (register.number * row_length * size_of::<u64>(), register.dtype.size());
    start + lanes.start * size..start + lanes.end * size
}

impl Executor {
    pub fn new(register_count: usize, slot_count: usize, row_length: usize) -> Executor {
        Executor {
            registers: vec![0; register_count * row_length],
            row_length,
            row_start: 0,
            slots: vec![0; slot_count],
            buffers: Vec::new(),
            positions: Vec::new(),
        }
    }

    /// The values of a block in `lanes`.
    pub fn evaluate(&mut self, block: &Block, lanes: &Lanes) -> Executed<&[u8]> {
        self.run(&block.instructions, lanes)?;
        Ok(self.row(block.value, lanes))
    }

    /// Evaluates a tuple in `lanes`, and copies its values to `registers`.
    pub fn assign(&mut self, registers: &[Register], tuple: &Tuple, lanes: &Lanes) -> Executed {
        self.run(&tuple.instructions, lanes)?;
        for (&value, &register) in tuple.values.iter().zip(registers) {
            self.copy(value, register, lanes);
        }
        Ok(())
    }

    fn copy(&mut self, from: Register, to: Register, lanes: &Lanes) {
        let [from, to] = [from, to].map(|row| bytes_of(row, self.row_length, lanes));
        bytemuck::cast_slice_mut::<_, u8>(&mut self.registers).copy_within(from, to.start);
    }

    /// Moves `axes` on like an odometer. Returns `false` when they are back where they began.
    pub fn advance(
        &mut self,
        axes: impl DoubleEndedIterator<Item = usize>,
        extents: &[usize],
    ) -> bool {
        axes.rev().any(|axis| {
            let next = self.slots[axis] + 1;
            self.slots[axis] = if next < extents[axis] as i64 { next } else { 0 };
            self.slots[axis] != 0
        })
    }

    pub fn run(&mut self, instructions: &[Instruction], lanes: &Lanes) -> Executed {
        for instruction in instructions {
            match instruction {
                Instruction::Fill(register, operation) => self.fill(*register, operation, lanes)?,
                Instruction::Apply(slot, op, a, b) => {
                    let (a, b) = (self.uniform(a), self.uniform(b));
                    self.slots[*slot] = op.eval(a, b).ok_or(InterpError::Divisor(b))?;
                }
                Instruction::Pick(slot, register) => {
                    self.slots[*slot] = self.integers(*register, lanes)[0]
                }
                Instruction::Check { indices, extents } => {
                    let pairs =
                        self.integers(*indices, lanes).iter().zip(self.integers(*extents, lanes));
                    for (&index, &extent) in pairs {
                        if !(0..extent).contains(&index) {
                            return Err(InterpError::IndexOutOfRange { index, extent }.into());
                        }
                    }
                }
                Instruction::For { counter, extent, body } => {
                    for count in 0..self.uniform(extent) {
                        self.slots[*counter] = count;
                        self.run(body, lanes)?;
                    }
                }
                Instruction::While { condition, body } => {
                    while self.evaluate(condition, lanes)?[0] != 0 {
                        self.run(body, lanes)?;
                    }
                }
                Instruction::If { condition, then, otherwise } => {
                    let holds = self.row(*condition, lanes)[0] != 0;
                    self.run(if holds { then } else { otherwise }, lanes)?;
                }
                Instruction::Store(place, value) => self.store(place, *value, lanes)?,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn row(&self, register: Register, lanes: &Lanes) -> &[u8] {
        &bytemuck::cast_slice(&self.registers)[bytes_of(register, self.row_length, lanes)]
    }

    fn integers(&self, register: Register, lanes: &Lanes) -> &[i64] {
        bytemuck::cast_slice(self.row(register, lanes))
    }

    #[inline(always)]
    fn uniform(&self, uniform: &Uniform) -> i64 {
        let mut sum = uniform.constant;
        for (coefficient, slots) in &uniform.terms {
            let product =
                slots.iter().fold(*coefficient, |all, &slot| all.wrapping_mul(self.slots[slot]));
            sum = sum.wrapping_add(product);
        }
        sum
    }

    /// A ramp's value in the first of `lanes`, and its step.
    #[inline(always)]
    fn ramp(&self, start: &Uniform, step: &Uniform, lanes: &Lanes) -> (i64, i64) {
        let step = self.uniform(step);
        let offset = step.wrapping_mul(self.row_start + lanes.start as i64);
        (self.uniform(start).wrapping_add(offset), step)
    }

    fn fill(&mut self, result: Register, operation: &Operation, lanes: &Lanes) -> Executed {
        let (first, step) = match operation {
            Operation::Read(place) => return self.read(result, place, lanes),
            Operation::Guard { conditions, inside, outside } => {
                return self.guard(result, conditions, [outside, inside], lanes);
            }
            Operation::Ramp { start, step } => self.ramp(start, step, lanes),
            _ => (0, 0),
        };
        let row_length = self.row_length;
        let range = bytes_of(result, row_length, lanes);
        let (older, out) =
            bytemuck::cast_slice_mut::<_, u8>(&mut self.registers).split_at_mut(range.start);
        let out = &mut out[..range.len()];
        let row = |register: &Register| &older[bytes_of(*register, row_length, lanes)];
        match operation {
            Operation::Constant(value) => {
                rows::copy_strided(out, &value.bits().to_le_bytes(), result.dtype.size(), 0, 0);
            }
            Operation::Ramp { .. } => rows::ramp(out, first, step),
            Operation::Unary(op, a) => {
                with_element!(a.dtype, T => rows::unary::<T>(out, *op, row(a)))
            }
            Operation::Binary(op, a, b) => {
                with_element!(a.dtype, T => rows::binary::<T>(out, *op, row(a), row(b)));
            }
            Operation::Compare(op, a, b) => {
                with_element!(a.dtype, T => rows::compare::<T>(out, *op, row(a), row(b)));
            }
            Operation::Index(op, a, b) => rows::index(out, *op, row(a), row(b))?,
            Operation::Copy(a) => out.copy_from_slice(row(a)),
            Operation::Cast(a) => rows::cast(out, result.dtype, row(a), a.dtype),
            Operation::Select(condition, a, b) => rows::select(out, row(condition), row(a), row(b)),
            Operation::Read(_) | Operation::Guard { .. } => {}
        }
        Ok(())
    }

    /// Evaluates each arm on the runs of lanes that choose it, and on no others.
    fn guard(
        &mut self,
        result: Register,
        conditions: &[Coordinate],
        arms: [&Block; 2],
        lanes: &Lanes,
    ) -> Executed {
        let mut rest = lanes.clone();
        while !rest.is_empty() {
            let (holds, length) = self.leading_run(conditions, &rest);
            let (run, arm) = (rest.start..rest.start + length, arms[usize::from(holds)]);
            self.run(&arm.instructions, &run)?;
            self.copy(arm.value, result, &run);
            rest.start = run.end;
        }
        Ok(())
    }

    /// Whether every condition holds in the first of `lanes`, and for how long that stays so.
    fn leading_run(&self, conditions: &[Coordinate], lanes: &Lanes) -> (bool, usize) {
        let mut length = lanes.len();
        for condition in conditions {
            let (holds, lasts) = match condition {
                Coordinate::Row(register) => {
                    let values = self.integers(*register, lanes);
                    let holds = values[0] >= 0;
                    (holds, values.iter().take_while(|&&value| (value >= 0) == holds).count())
                }
                Coordinate::Ramp { start, step } => match self.ramp(start, step, lanes) {
                    (first @ 0.., step @ ..0) => {
                        (true, (first as u64 / step.unsigned_abs() + 1) as usize)
                    }
                    (first @ ..0, step @ 1..) => {
                        (false, first.unsigned_abs().div_ceil(step as u64) as usize)
                    }
                    (first, _) => (first >= 0, lanes.len()),
                },
            };
            if !holds {
                return (false, lasts.min(lanes.len()));
            }
            length = length.min(lasts);
        }
        (true, length)
    }

    #[inline]
    fn locate(&mut self, place: &Place, lanes: &Lanes) -> Executed<Located> {
        let (mut first, mut stride, mut scattered) = (0i64, 0i64, false);
        for (axis, (coordinate, extent)) in place.axes.iter().enumerate() {
            let check = |coordinate: i64| {
                let inside = (0..*extent).contains(&coordinate);
                if inside { Ok(()) } else { Err(out_of_bounds(place, axis, coordinate)) }
            };
            (first, stride) = (first.wrapping_mul(*extent), stride.wrapping_mul(*extent));
            match coordinate {
                Coordinate::Ramp { start, step } => {
                    let (start, step) = self.ramp(start, step, lanes);
                    check(start)?;
                    check(start.saturating_add(step.saturating_mul(lanes.len() as i64 - 1)))?;
                    (first, stride) = (first.wrapping_add(start), stride.wrapping_add(step));
                }
                Coordinate::Row(register) => {
                    self.integers(*register, lanes).iter().copied().try_for_each(check)?;
                    scattered = true;
                }
            }
        }
        if !scattered {
            return Ok(Located::Strided { first, stride });
        }
        let mut positions = std::mem::take(&mut self.positions);
        positions.clear();
        positions.extend((0..lanes.len() as i64).map(|lane| first + lane * stride));
        let mut axis_stride = 1;
        for (coordinate, extent) in place.axes.iter().rev() {
            if let Coordinate::Row(register) = coordinate {
                for (position, index) in positions.iter_mut().zip(self.integers(*register, lanes)) {
                    *position += index * axis_stride;
                }
            }
            axis_stride *= extent;
        }
        self.positions = positions;
        Ok(Located::Scattered)
    }

    fn read(&mut self, result: Register, place: &Place, lanes: &Lanes) -> Executed {
        let located = self.locate(place, lanes)?;
        let source = match place.storage {
            Storage::Finished(bytes) => bytes,
            Storage::Buffer(number) => &self.buffers[number],
        };
        let range = bytes_of(result, self.row_length, lanes);
        let out = &mut bytemuck::cast_slice_mut(&mut self.registers)[range];
        let size = result.dtype.size();
        match located {
            Located::Strided { first, stride } => {
                rows::copy_strided(out, source, size, first, stride)
            }
            Located::Scattered => rows::gather(out, source, size, &self.positions),
        }
        Ok(())
    }

    fn store(&mut self, place: &Place, value: Register, lanes: &Lanes) -> Executed {
        let located = self.locate(place, lanes)?;
        let (Located::Strided { first, .. }, Storage::Buffer(number)) = (located, place.storage)
        else {
            unreachable!("a procedure stores single elements, and only to its own buffers");
        };
        let element: &[u8] =
            &bytemuck::cast_slice(&self.registers)[bytes_of(value, self.row_length, lanes)];
        self.buffers[number][first as usize * element.len()..][..element.len()]
            .copy_from_slice(element);
        Ok(())
    }
}

#[cold]
fn out_of_bounds(place: &Place, axis: usize, coordinate: i64) -> Box<InterpError> {
    let (tensor, extent) = (place.tensor.name().to_owned(), place.axes[axis].1);
    Box::new(InterpError::OutOfBounds { tensor, axis, coordinate, extent })
}
