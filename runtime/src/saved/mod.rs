//! The file of a saved model. `docs/saved-models.md` describes the format.
//!
//! It has three sections: the plan, the plan's constants, and the program that the plan was made
//! from. The header and the program are the same in every release. The plan is not.

mod header;
mod reading;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
pub use header::MAGIC;
use header::{CONSTANTS, Header, PLAN, PROGRAM};
use reading::Origin;
use serde::{Deserialize, Serialize};
use tenon_tensor::{Array, DType};

use crate::plan::{Code, Plan};
use crate::processor::Instructions;
use crate::{ALIGNMENT, Platform, Program, Team};

/// The extension of a saved model's file. No file with another is ever loaded as one.
const EXTENSION: &str = "tenon";

/// Changes whenever a plan's types, or what kernels and their launcher agree on, do.
const PLAN_REVISION: u32 = 3;

/// Why a saved model cannot be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum SavedError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its name does not end in .{EXTENSION}")]
    Extension,
    #[error("it does not start as a saved model does")]
    NotSaved,
    #[error("it is in format {0}, which needs a later release")]
    Later(u32),
    #[error("it is cut or damaged: it has {found} bytes, and should have {expected}")]
    Length { expected: u64, found: u64 },
    #[error("it is damaged in its {0}")]
    Damaged(&'static str),
    /// The file is sound, and only a compiler can make use of it here.
    #[error(transparent)]
    NoCode(#[from] NoCode),
}

/// Why a sound file has no code that runs here.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum NoCode {
    #[error(
        "it holds no code, because it is for a GPU, has more than tensors, or the values of its inputs decide its shapes"
    )]
    ProgramOnly,
    #[error("its code is for {0:?}, and this is {this:?}", this = build(Platform::HOST))]
    Build(String),
    #[error("its code needs {0}, which this processor lacks")]
    Processor(&'static str),
}

/// All that must be the same for a plan to be read and its code to be called.
fn build(platform: Platform) -> String {
    format!("tenon {}/{PLAN_REVISION} on {platform}", env!("CARGO_PKG_VERSION"))
}

/// Where a constant is in its section.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(with = "crate::named")]
    dtype: DType,
    shape: Vec<usize>,
    offset: usize,
    length: usize,
}

/// Whether a path names a saved model.
pub fn is_saved(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
}

/// Writes a file with a plan, if there is one, and the concatenation of `program`.
pub fn write(
    out: &mut dyn Write,
    plan: Option<(&Plan, Instructions)>,
    program: &[&[u8]],
) -> io::Result<()> {
    let (mut pieces, mut offsets) = (Vec::<&[u8]>::new(), rustc_hash::FxHashMap::default());
    let (mut stored, mut end) = (Vec::new(), 0);
    for array in plan.iter().flat_map(|(plan, _)| plan.tables()).flat_map(|table| &table.0) {
        let length = array.bytes().len();
        // Constants that share their bytes are stored once.
        let offset = *offsets.entry(array.bytes().as_ptr_range()).or_insert_with(|| {
            let padded = length.next_multiple_of(ALIGNMENT);
            pieces.extend([&array.bytes()[..], &[0; ALIGNMENT][..padded - length]]);
            end += padded;
            end - padded
        });
        stored.push(Stored { dtype: array.dtype(), shape: array.shape().to_vec(), offset, length });
    }
    let encoded = plan.map(|(plan, instructions)| {
        postcard::to_stdvec(&(build(instructions.platform), instructions, stored, plan))
    });
    let encoded = encoded.transpose().map_err(io::Error::other)?.unwrap_or_default();
    Header::write(out, [&[&encoded], &pieces, program])
}

/// A saved model whose header has been checked.
pub struct Saved {
    origin: Origin,
    header: Header,
}

impl Saved {
    /// Opens a `.tenon` file. What is read from it does not depend on the file afterwards.
    pub fn open(path: &Path) -> Result<Self, SavedError> {
        Self::new(Origin::open(path)?)
    }

    /// As [`open`](Self::open), but the constants are the file's own pages.
    ///
    /// # Safety
    /// The file must not be modified or truncated while anything read from it is alive.
    pub unsafe fn map(path: &Path) -> Result<Self, SavedError> {
        // SAFETY: the caller undertakes the same.
        Self::new(unsafe { Origin::map(path) }?)
    }

    /// Takes the contents of a file, and shares them instead of copying them.
    pub fn from_bytes(contents: impl AsRef<[u8]> + Send + 'static) -> Result<Self, SavedError> {
        Self::new(Origin::Memory(Bytes::from_owner(contents)))
    }

    fn new(origin: Origin) -> Result<Self, SavedError> {
        Ok(Self { header: Header::read(&origin)?, origin })
    }

    fn check_section(&self, number: usize, team: &mut Team) -> Result<(), SavedError> {
        let section = &self.header.sections[number];
        section.verify(self.origin.checksum(section.offset, section.length, team)?)
    }

    /// Looks for damage in the whole file, and keeps none of it.
    pub fn check(&self, team: &mut Team) -> Result<(), SavedError> {
        [PLAN, CONSTANTS, PROGRAM]
            .into_iter()
            .try_for_each(|number| self.check_section(number, team))
    }

    /// The same for the [source](Self::source) alone, whose damage would otherwise show only on the
    /// day that it is needed.
    pub fn check_source(&self, team: &mut Team) -> Result<(), SavedError> {
        self.check_section(PROGRAM, team)
    }

    fn section(&self, number: usize, team: &mut Team) -> Result<Bytes, SavedError> {
        let section = &self.header.sections[number];
        let (bytes, checksum) = self.origin.read(section.offset, section.length, team)?;
        section.verify(checksum).map(|()| bytes)
    }

    /// The program that the plan was made from, as the compiler stored it.
    pub fn source(&self, team: &mut Team) -> Result<Bytes, SavedError> {
        self.section(PROGRAM, team)
    }

    /// The plan's section from after the build that it is for.
    fn plan_of_this_build(&self, team: &mut Team) -> Result<Bytes, SavedError> {
        let bytes = self.section(PLAN, team)?;
        if bytes.is_empty() {
            return Err(NoCode::ProgramOnly.into());
        }
        let (made_by, rest) = postcard::take_from_bytes::<String>(&bytes).map_err(undecodable)?;
        if made_by == build(Platform::HOST) {
            Ok(bytes.slice_ref(rest))
        } else {
            Err(NoCode::Build(made_by).into())
        }
    }

    fn decoded(&self, team: &mut Team) -> Result<(Instructions, Vec<Stored>, Plan), SavedError> {
        let bytes = self.plan_of_this_build(team)?;
        let (instructions, rest) =
            postcard::take_from_bytes::<Instructions>(&bytes).map_err(undecodable)?;
        if let Some(name) = instructions.missing() {
            return Err(NoCode::Processor(name).into());
        }
        let (stored, plan) = postcard::from_bytes(rest).map_err(undecodable)?;
        Ok((instructions, stored, plan))
    }

    /// The instructions that its code uses, if that can run here, and its plan with neither
    /// constants nor executable code.
    pub fn outline(&self) -> Result<(Instructions, Plan), SavedError> {
        let (instructions, _, plan) = self.decoded(&mut Team::new(1, None))?;
        Ok((instructions, plan))
    }

    /// Its plan, with the code made executable.
    ///
    /// # Safety
    /// The file holds machine code, which can do whatever the process can. It must have been written
    /// by tenon, for someone whom you would trust with a program. The checksums find damage, not malice.
    pub unsafe fn plan(&self, team: &mut Team) -> Result<Plan, SavedError> {
        let (_, stored, mut plan) = self.decoded(team)?;
        let (elements, mut stored) = (self.section(CONSTANTS, team)?, stored.into_iter());
        let mut next = || {
            let Stored { dtype, shape, offset, length } = stored.next()?;
            let bytes = elements.slice_ref(elements.get(offset..)?.get(..length)?);
            Array::from_bytes(dtype, &shape, bytes).ok()
        };
        for constant in plan.tables_mut().flat_map(|table| &mut table.0) {
            *constant = next().ok_or(SavedError::Damaged("constants"))?;
        }
        for launchable in plan.segments().flat_map(|segment| &segment.kernels) {
            if let Code::Machine(kernel) = &launchable.code {
                // SAFETY: the caller answers for tenon having written the file, whose build and
                // instructions have been found to be this machine's.
                unsafe { kernel.load() }.map_err(io::Error::other)?;
            }
        }
        Ok(plan)
    }

    /// Its [plan](Self::plan), ready to run with no compiler.
    ///
    /// # Safety
    /// As for [`plan`](Self::plan).
    pub unsafe fn program(&self, team: &mut Team) -> Result<Arc<Program>, SavedError> {
        self.check_source(team)?;
        // SAFETY: the caller undertakes the same.
        Ok(Arc::new(Program { plan: unsafe { self.plan(team) }?, specializer: None }))
    }
}

fn undecodable(_: postcard::Error) -> SavedError {
    SavedError::Damaged("plan")
}
