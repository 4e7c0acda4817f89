//! Stretches of operator calls, and the forms that they are compiled to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Constants, Routine, Segment, Structure, TensorType};
use crate::{Formula, Origin, Symbol};

/// Operator calls with no control flow between them.
#[derive(Serialize, Deserialize)]
pub struct Region {
    /// What the types promise of each input tensor.
    pub inputs: Vec<RegionInput>,
    /// The symbols that the inputs or the attributes mention.
    pub symbols: Vec<Symbol>,
    /// The values that it gives.
    pub results: Vec<RegionResult>,
    /// The form for the symbolic types, unless it cannot be compiled before some values are known.
    pub general: Option<Form>,
}

/// What a region's general form takes an input tensor to be.
#[derive(Serialize, Deserialize)]
pub struct RegionInput {
    /// Its type.
    pub ty: TensorType,
    /// Its shape and its elements, if those were known when compiling.
    pub known: Option<(Vec<usize>, Vec<KnownElement>)>,
}

/// What was known of one element when compiling.
#[derive(Serialize, Deserialize)]
pub enum KnownElement {
    /// Its bits.
    Bits(u64),
    /// That it has this value.
    Formula(Formula),
    /// Nothing.
    Unknown,
}

/// One value that a region gives.
#[derive(Serialize, Deserialize)]
pub struct RegionResult {
    /// How it is made of the next tensors of a form's results.
    pub structure: Structure,
    /// The symbol whose value it is, if any.
    pub reads: Option<Symbol>,
}

/// A region compiled under some assumptions. Its tensors are numbered: the inputs, the constants,
/// and then the outputs of each stage.
#[derive(Serialize, Deserialize)]
pub struct Form {
    /// The constants among the results and the values read.
    pub constants: Constants,
    /// A new stage starts where a dimension has been read from data.
    pub stages: Vec<Stage>,
    /// The tensors that it gives.
    pub results: Vec<usize>,
}

/// A part of a form for which all symbols have values.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    /// What must hold before it runs.
    pub checks: Vec<Check>,
    /// What computes its outputs, if it has any.
    pub work: Option<Work>,
    /// The tensors that the work takes.
    pub inputs: Vec<usize>,
    /// How many it gives.
    pub outputs: usize,
    /// The symbols that get their values afterwards, and from which tensors.
    pub reads: Vec<(Symbol, usize, Origin)>,
}

/// What computes the outputs of a stage.
#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Kernels.
    Segment(Segment),
    /// Something of the compiler's, which cannot be saved.
    #[serde(skip)]
    Routine(Arc<dyn Routine>),
}

/// A condition, and the call to blame if it does not hold.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the summary names the fields")]
pub struct Check {
    pub condition: Condition,
    pub operator: Arc<str>,
    pub origin: Origin,
}

/// Something that must hold of the symbols.
#[derive(Serialize, Deserialize)]
pub enum Condition {
    /// The two are equal.
    Equal(Formula, Formula),
    /// This is zero or more.
    NonNegative(Formula),
}

impl Condition {
    /// No tensor has more elements.
    pub const MAX_ELEMENTS: i64 = 1 << 40;
}

impl Form {
    /// The segments of its stages.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.stages.iter().filter_map(|stage| match &stage.work {
            Some(Work::Segment(segment)) => Some(segment),
            _ => None,
        })
    }

    /// Its own constants, and those of its segments.
    pub fn tables(&self) -> impl Iterator<Item = &Constants> {
        self.segments().map(|segment| &segment.constants).chain([&self.constants])
    }

    /// As [`tables`](Self::tables).
    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut Constants> {
        let of_segments = self.stages.iter_mut().filter_map(|stage| match &mut stage.work {
            Some(Work::Segment(segment)) => Some(&mut segment.constants),
            _ => None,
        });
        of_segments.chain([&mut self.constants])
    }
}
