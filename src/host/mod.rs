//! The host evaluator: everything that happens between kernels.
//!
//! A module becomes a [`Program`] of simple instructions for control flow, closures, data types
//! and references. Each stretch of operator calls is one instruction, a [`Region`], which is
//! compiled once for all the shapes that its symbolic types allow.

mod constants;
mod emit;
mod keys;
mod machine;
mod plan;
mod region;
mod shapes;
mod value;

use std::sync::Arc;

pub(crate) use keys::{Keys, Runs};
pub(crate) use machine::call;
pub(crate) use region::{Region, Runner};
use rustc_hash::FxHashMap;
pub(crate) use shapes::{bind_shape, has_shape};
use tenon_relay::{Origin, Type};
pub(crate) use value::{Tag, Value};

use crate::Options;

/// A place for a value in a call's frame.
type Slot = usize;

/// A module, ready to run.
pub(crate) struct Program {
    functions: Vec<Function>,
    blocks: Vec<Block>,
    globals: FxHashMap<Arc<str>, usize>,
    options: Options,
}

#[derive(Default)]
struct Function {
    /// Where the arguments go, with the types from which they give symbols their values.
    parameters: Vec<(Slot, Type)>,
    /// Where the closure's captured values go.
    captures: Vec<Slot>,
    /// Where the closure itself goes, so that it can recurse without holding itself.
    itself: Slot,
    slots: usize,
    body: usize,
}

/// Instructions that run in order, and the value that they give.
#[derive(Default)]
struct Block {
    instructions: Vec<Instruction>,
    result: Operand,
}

#[derive(Clone)]
enum Operand {
    Slot(Slot),
    Value(Value),
    Global(Arc<str>),
}

impl Default for Operand {
    fn default() -> Self {
        Self::Slot(0)
    }
}

/// Where a result goes.
struct Target {
    slot: Slot,
    /// Its type, if symbols in that get their values from it.
    defines: Option<Type>,
}

enum Instruction {
    Region { region: Box<Region>, inputs: Vec<Operand>, outputs: Vec<Target> },
    Step { step: Step, target: Target, origin: Origin },
}

enum Step {
    Tuple(Vec<Operand>),
    Field(Operand, usize),
    Closure { function: usize, captures: Vec<Operand> },
    Apply { callee: Operand, arguments: Vec<Operand> },
    If { condition: Operand, then: usize, otherwise: usize },
    Match { subject: Operand, arms: Vec<(Pattern, usize)> },
    RandomKey { seed: Option<i64> },
    NewRef(Operand),
    ReadRef(Operand),
    WriteRef(Operand, Operand),
}

enum Pattern {
    Wildcard,
    Bind(Target),
    /// A tuple, or a value from the named constructor.
    Fields(Option<Arc<str>>, Vec<Pattern>),
}

impl Program {
    /// Every region, in the order of the program's blocks.
    pub(crate) fn regions(&self) -> impl Iterator<Item = &Region> {
        let instructions = self.blocks.iter().flat_map(|block| &block.instructions);
        instructions.filter_map(|instruction| match instruction {
            Instruction::Region { region, .. } => Some(&**region),
            Instruction::Step { .. } => None,
        })
    }

    /// The module's function of this name.
    pub(crate) fn global(self: &Arc<Self>, name: &str) -> Option<Value> {
        Some(Value::closure(self.clone(), *self.globals.get(name)?, Default::default(), Vec::new()))
    }
}
