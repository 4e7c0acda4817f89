//! The instructions for all that happens between kernels. A call's values are in its *variables*.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Structure, TensorType};
use crate::Origin;

/// A function or closure.
#[derive(Default, Serialize, Deserialize)]
pub struct Function {
    /// The variables of the arguments, with the types from which they give symbols their values.
    pub parameters: Vec<(usize, Structure)>,
    /// The variables of the closure's captured values.
    pub captures: Vec<usize>,
    /// The variable of the closure itself, so that it can recurse without holding itself.
    pub itself: usize,
    /// How many variables it has.
    pub variables: usize,
    /// The number of its block.
    pub body: usize,
}

/// What a loop does in each pass. Its variables are among those of the function that it is in.
#[derive(Default, Serialize, Deserialize)]
pub struct Loop {
    /// What is the same in every pass: regions, tuples and fields. It runs before the first, if there is one.
    pub setup: Vec<Instruction>,
    /// The block of a pass. It gives a tuple of the next carried tensors, and then a slice for each stack.
    pub body: usize,
    /// The variable of the pass's number.
    pub pass: usize,
    /// The variables of the carried tensors, with the types from which they give symbols their values.
    pub carried: Vec<(usize, TensorType)>,
    /// The position of the carried `bool` that must hold for a pass to run.
    pub condition: Option<usize>,
    /// The type of each stack's slices.
    pub slices: Vec<TensorType>,
}

/// Instructions that run in order, and the value that they give.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the summary names the fields")]
pub struct Block {
    pub instructions: Vec<Instruction>,
    pub result: Operand,
}

/// Where a value is found.
#[derive(Clone, Serialize, Deserialize)]
pub enum Operand {
    /// In this variable.
    Variable(usize),
    /// In this variable, which nothing reads afterwards. So the value is moved out, and may be written over.
    Last(usize),
    /// Among the plan's constants.
    Constant(usize),
    /// It is the function of this name.
    Global(Arc<str>),
    /// It is this constructor, as a function.
    Constructor(Arc<str>),
    /// It is the value of this constructor, which has no fields.
    Data(Arc<str>),
}

impl Operand {
    /// The variable that it is in, if any.
    pub fn variable(&self) -> Option<usize> {
        match *self {
            Self::Variable(variable) | Self::Last(variable) => Some(variable),
            _ => None,
        }
    }
}

/// Where a result goes.
#[derive(Serialize, Deserialize)]
pub struct Destination {
    /// The variable.
    pub variable: usize,
    /// Its type, if symbols in that get their values from it.
    pub defines: Option<Structure>,
}

/// One instruction.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields' types say what they are")]
pub enum Instruction {
    /// Runs the region of this number.
    Region { region: usize, inputs: Vec<Operand>, outputs: Vec<Destination> },
    /// Does something that needs no kernel.
    Act { action: Action, destination: Destination, origin: Origin },
}

/// The constructs of Relay other than operator calls. Functions, loops and blocks are given by number.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is named after its construct")]
pub enum Action {
    Tuple(Vec<Operand>),
    Field(Operand, usize),
    Closure { function: usize, captures: Vec<Operand> },
    Apply { callee: Operand, arguments: Vec<Operand> },
    If { condition: Operand, then: usize, otherwise: usize },
    Loop { number: usize, limit: Option<Operand>, initial: Vec<Operand> },
    Match { subject: Operand, arms: Vec<(Pattern, usize)> },
    RandomKey { seed: Option<i64> },
    NewRef(Operand),
    ReadRef(Operand),
    WriteRef(Operand, Operand),
}

/// What an arm of a match accepts.
#[derive(Serialize, Deserialize)]
pub enum Pattern {
    /// Anything.
    Wildcard,
    /// Anything, which is kept.
    Bind(Destination),
    /// A tuple, or a value from the named constructor.
    Fields(Option<Arc<str>>, Vec<Pattern>),
}
