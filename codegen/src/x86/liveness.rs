//! Where each value of a block is needed.

use smallvec::SmallVec;

use super::steps::{FILES, Line, Program};
use crate::vector::ir::Value;

/// Positions are those of the program's lines.
pub struct Liveness {
    /// That of each value's definition, or 0 for one that is made wherever it is wanted.
    born: Vec<usize>,
    /// That of each value's last use, or of the end of a loop that uses it in every pass.
    dies: Vec<usize>,
    uses: Vec<SmallVec<[usize; 4]>>,
    /// How many loops are around each line.
    depths: Vec<u32>,
    /// How many values of each file are live after each line, with that line's temporary.
    pressure: Vec<[isize; FILES]>,
}

impl Liveness {
    pub fn new(program: &Program) -> Liveness {
        let (values, lines) = (program.block.values.len(), program.lines.len());
        let mut this = Liveness {
            born: vec![0; values],
            dies: vec![0; values],
            uses: vec![SmallVec::new(); values],
            depths: Vec::with_capacity(lines),
            pressure: vec![[0; FILES]; lines + 1],
        };
        let mut loops: Vec<[usize; 2]> = Vec::new();
        for (position, line) in program.lines.iter().enumerate() {
            this.depths.push(loops.len() as u32);
            let (mut used, mut defined) =
                (SmallVec::<[Value; 8]>::new(), SmallVec::<[_; 8]>::new());
            match line {
                Line::Start => {}
                Line::Step(_, operands) => {
                    used.extend_from_slice(&operands.read);
                    defined.extend(operands.result.into_iter().chain(operands.temporary));
                }
                Line::Enter { carried, .. } => {
                    used.extend(carried.iter().map(|own| own.initial));
                    defined.extend(carried.iter().map(|own| own.current));
                }
                Line::Repeat { carried } => {
                    used.extend(carried.iter().map(|own| own.next));
                    defined.extend(carried.iter().map(|own| own.result));
                }
            }
            for value in used.iter().map(|value| value.0 as usize) {
                let again = loops.iter().find(|[start, _]| *start > this.born[value]);
                this.dies[value] = this.dies[value].max(again.map_or(position, |[_, end]| *end));
                this.uses[value].push(position);
            }
            for value in defined.iter().map(|value| value.0 as usize) {
                (this.born[value], this.dies[value]) = (position, position);
            }
            match line {
                Line::Enter { end, .. } => loops.push([position, *end]),
                Line::Repeat { .. } => _ = loops.pop(),
                Line::Start | Line::Step(..) => {}
            }
        }
        for value in (0..values).filter(|&value| this.dies[value] > 0) {
            let (file, born) = (program.file(Value(value as u32)), this.born[value]);
            this.pressure[born][file] += 1;
            this.pressure[this.dies[value].max(born + 1)][file] -= 1;
        }
        for position in 1..lines {
            let before = this.pressure[position - 1];
            this.pressure[position].iter_mut().zip(before).for_each(|(own, more)| *own += more);
        }
        this
    }

    pub fn is_live_after(&self, value: Value, position: usize) -> bool {
        self.dies[value.0 as usize] > position
    }

    fn uses_after(&self, value: Value, position: usize) -> &[usize] {
        let uses = &self.uses[value.0 as usize];
        &uses[uses.partition_point(|&own| own <= position)..]
    }

    pub fn next_use(&self, value: Value, position: usize) -> Option<usize> {
        self.uses_after(value, position).first().copied()
    }

    /// The values that are older than a loop and live throughout it, the most used in it first, each
    /// with whether it is used there at all.
    pub fn outliving(&self, [start, end]: [usize; 2]) -> Vec<(Value, bool)> {
        let weight = |value: Value| -> u64 {
            let inside = self.uses_after(value, start).iter().take_while(|&&own| own <= end);
            inside.map(|&own| 1 << (3 * self.depths[own].min(12))).sum()
        };
        let values = (0..self.born.len()).filter(|&n| self.born[n] < start && self.dies[n] >= end);
        let mut weighed: Vec<_> =
            values.map(|n| (Value(n as u32), weight(Value(n as u32)))).collect();
        weighed.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
        weighed.into_iter().map(|(value, weight)| (value, weight > 0)).collect()
    }

    /// The most values of a file that are live at once inside a loop.
    pub fn most_live(&self, [start, end]: [usize; 2], file: usize) -> isize {
        self.pressure[start..end].iter().map(|own| own[file]).max().unwrap_or(0)
    }
}
