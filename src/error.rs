//! Everything that can go wrong.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tenon_onnx::ImportError;
use tenon_relay::{self as relay, Origin, Span, TensorType, TypeError};
use tenon_runtime::{self as runtime, Failure, Fault, RunError};
use tenon_te::{ArrayError, DType};

use crate::files::FileError;

/// Why a model could not be loaded, compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// An ONNX file could not be imported.
    #[error(transparent)]
    Onnx(#[from] OnnxError),
    /// A Caffe2 net could not be read or translated.
    #[error(transparent)]
    Caffe2(#[from] Caffe2Error),
    /// The program is malformed or ill-typed, or cannot be compiled.
    #[error("{0}")]
    Program(Diagnostics),
    /// The program failed while it ran, as when an index is out of range. [`Error::fault`] tells how.
    #[error("{0}")]
    Run(Diagnostics),
    /// The inputs are not those that the model takes.
    #[error(transparent)]
    Input(#[from] InputError),
    /// A tensor could not be made or read.
    #[error(transparent)]
    Array(#[from] ArrayError),
    /// A tensor expression is malformed, or a step of its schedule is illegal.
    #[error(transparent)]
    Schedule(#[from] tenon_te::ScheduleError),
    /// The text of a rule or a pattern is malformed.
    #[error(transparent)]
    Pattern(#[from] relay::PatternError),
    /// The GPU that was asked for is not there, or cannot be used.
    #[error(transparent)]
    Adapter(#[from] crate::AdapterError),
    /// The run was stopped by its [`Cancel`](crate::Cancel).
    #[error("the run was cancelled")]
    Cancelled,
}

impl Error {
    /// A fault of the program that is found before it runs.
    pub(crate) fn program(message: impl ToString, origin: &Origin) -> Self {
        relay::Error::new(TypeError::Invalid(message.to_string()), origin.clone()).into()
    }

    /// What went wrong, if the program failed while it ran.
    ///
    /// ```
    /// use tenon::{Array, Fault, Model, Options};
    ///
    /// let pick = Model::parse(r#"fn (%i: int32) { take([4, 5], %i, mode="fast") }"#)?;
    /// let error = pick.compile(&Options::new())?.run(&[Array::scalar(7)]).unwrap_err();
    /// assert_eq!(error.fault(), Some(&Fault::Index { index: 7, extent: 2 }));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn fault(&self) -> Option<&Fault> {
        self.diagnostics()?.while_running.as_deref()
    }

    /// The same error, with the text that its places refer to.
    pub(crate) fn in_source(mut self, source: Option<&Arc<Source>>) -> Self {
        if let Self::Program(diagnostics) | Self::Run(diagnostics) = &mut self {
            diagnostics.source = diagnostics.source.take().or(source.cloned());
        }
        self
    }

    /// The faults and their places, if the error is in the program.
    pub fn diagnostics(&self) -> Option<&Diagnostics> {
        match self {
            Self::Program(diagnostics) | Self::Run(diagnostics) => Some(diagnostics),
            _ => None,
        }
    }
}

#[doc(hidden)]
impl From<tenon_lower::Error> for Error {
    fn from(error: tenon_lower::Error) -> Self {
        match error {
            tenon_lower::Error::Program(fault) => fault.into(),
            tenon_lower::Error::Folding(fault) => fault.into(),
            tenon_lower::Error::Adapter(fault) => fault.into(),
        }
    }
}

#[doc(hidden)]
impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Failed(failure) | RunError::Unmet(failure) => {
                let Failure { fault, operator, origin } = *failure;
                let origin = match origin {
                    runtime::Origin::Unknown => Origin::Unknown,
                    runtime::Origin::Text(bytes) => {
                        Origin::Text(Span { start: bytes.start, end: bytes.end })
                    }
                    runtime::Origin::Code(_, Some(line)) => Origin::Code(line),
                    runtime::Origin::Name(name) | runtime::Origin::Code(name, None) => {
                        Origin::Name(name)
                    }
                };
                let mut placed = relay::Error::new(TypeError::Invalid(fault.to_string()), origin);
                placed.operator = operator.as_deref().map(str::to_owned);
                Self::Run(Diagnostics {
                    source: None,
                    faults: vec![placed],
                    while_running: Some(fault.into()),
                })
            }
            RunError::Cancelled => Self::Cancelled,
            RunError::Compiler(cause) => match cause.downcast::<tenon_lower::Error>() {
                Ok(own) => (*own).into(),
                Err(cause) => cause
                    .downcast()
                    .map_or_else(|other| Self::program(other, &Origin::Unknown), |own| *own),
            },
            other => RunError::from(Fault::Invalid(other.to_string())).into(),
        }
    }
}

impl From<Vec<relay::Error>> for Error {
    fn from(faults: Vec<relay::Error>) -> Self {
        Self::Program(Diagnostics { source: None, faults, while_running: None })
    }
}

impl From<relay::Error> for Error {
    fn from(fault: relay::Error) -> Self {
        vec![fault].into()
    }
}

/// Why an ONNX file could not be imported.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct OnnxError {
    file: String,
    cause: Box<ImportError>,
}

pub(crate) fn in_file(file: &str, cause: ImportError) -> Error {
    OnnxError { file: file.to_owned(), cause: Box::new(cause) }.into()
}

/// Why a Caffe2 net could not be read or translated.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct Caffe2Error {
    file: String,
    cause: tenon_caffe2::Error,
}

pub(crate) fn in_net(file: &str, cause: tenon_caffe2::Error) -> Error {
    Caffe2Error { file: file.to_owned(), cause }.into()
}

/// The text of a program.
#[derive(Debug)]
#[non_exhaustive]
pub struct Source {
    /// Its path, or a description.
    pub name: String,
    /// The text.
    pub text: String,
}

impl Source {
    /// The line and column of a byte, both counted from 1.
    pub fn line_and_column(&self, offset: usize) -> (usize, usize) {
        let before = self.text.get(..offset).unwrap_or(&self.text);
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }
}

/// One or more faults in a program, each with its place.
///
/// ```
/// let error = tenon::Model::parse("(sqeeze([1]),\n exp(1.5))").unwrap_err();
/// assert_eq!(error.diagnostics().map(|found| found.faults.len()), Some(2));
/// assert!(error.to_string().contains(":2:6: a float needs a suffix"));
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Diagnostics {
    /// The text that the places refer to, if the program came from text.
    pub source: Option<Arc<Source>>,
    /// The faults, in the order found.
    pub faults: Vec<relay::Error>,
    while_running: Option<Box<Fault>>,
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (position, fault) in self.faults.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "\n" })?;
            if let (Some(source), Origin::Text(span)) = (&self.source, &fault.origin) {
                let (line, column) = source.line_and_column(span.start);
                write!(f, "{}:{line}:{column}: ", source.name)?;
            }
            fault.fmt(f)?;
        }
        Ok(())
    }
}

/// A mismatch between what a model takes and what it was given.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum InputError {
    #[error("the model takes {expected} input(s), but was given {found}")]
    Count { expected: usize, found: usize },
    #[error("no value was given for {}", listed(.names))]
    Missing { names: Vec<String> },
    #[error("a Caffe2 net declares no types, and none was given for {}", listed(.names))]
    Untyped { names: Vec<String> },
    #[error("there is no {kind} {name:?}; the model has {}", listed(.known))]
    Unknown { kind: &'static str, name: String, known: Vec<String> },
    #[error("the model gives {expected} result(s), but {found} buffer(s) were given")]
    Buffers { expected: usize, found: usize },
    #[error("result {position} has type {ty}, which does not fit a buffer of {length} {dtype}")]
    Buffer { position: usize, ty: TensorType, length: usize, dtype: DType },
    #[error("the state {name:?} {reason}")]
    State { name: String, reason: String },
    #[error("input {name:?} is given twice")]
    Repeated { name: String },
    #[error("{} and {} give different values for {name:?}", first.display(), second.display())]
    Conflict { name: String, first: PathBuf, second: PathBuf },
    #[error(
        "input {name:?} must hold {expected}, but holds {found}; in NumPy, convert it with `.astype(\"{expected}\")`"
    )]
    ElementType { name: String, expected: DType, found: DType },
    #[error("input {name:?} must have type {expected}, but is {found}")]
    Kind { name: String, expected: String, found: String },
    #[error("input {name:?} must have type {expected}, but has {found}")]
    Shape { name: String, expected: TensorType, found: TensorType },
    #[error(
        "input {name:?} must have type {expected} with {dimension} = {value}, as an earlier input has it, but has {found}"
    )]
    Dimension {
        name: String,
        expected: TensorType,
        found: TensorType,
        dimension: String,
        value: i64,
    },
}

/// Quoted names, of which only the first few are shown.
pub(crate) fn listed(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}
