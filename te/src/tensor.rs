//! Tensors as definitions: what each element is, with nothing about the order of the work.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Compute, DType, Expr, ExprKind, Index, Nest, Stmt, Var};

/// A stage of a computation: an input, or a tensor defined from other tensors. Clones are the same
/// stage.
#[derive(Clone)]
pub struct Tensor(Arc<TensorData>);

struct TensorData {
    name: String,
    shape: Vec<Index>,
    dtype: DType,
    definition: Definition,
    is_shared: bool,
}

/// How a [`Tensor`] gets its elements.
#[derive(Debug)]
pub enum Definition {
    /// They are given from outside. In a loop nest, every buffer is a placeholder.
    Placeholder,
    /// They are one of the results, by position, of expressions over their coordinates.
    Compute(Arc<Compute>, usize),
    /// They are one of the outputs, by position, of a loop nest.
    Procedure(Arc<Procedure>, usize),
}

/// Work that no index expression can state, as a loop nest.
#[derive(Debug)]
pub struct Procedure {
    /// The buffers that the body writes. They start as zeros.
    pub outputs: Vec<Tensor>,
    /// The statements.
    pub body: Vec<Stmt>,
}

impl Procedure {
    /// Its outputs, and the buffers that its blocks make.
    pub(crate) fn own_buffers(&self) -> Vec<Tensor> {
        let mut own = self.outputs.clone();
        Stmt::visit_all(&self.body, &mut |stmt| {
            if let Stmt::Allocate { buffer, .. } = stmt {
                own.push(buffer.clone());
            }
        });
        own
    }
}

impl Tensor {
    pub(crate) fn new(name: &str, shape: &[Index], dtype: DType, definition: Definition) -> Tensor {
        Tensor(Arc::new(TensorData {
            name: name.to_owned(),
            shape: shape.to_vec(),
            dtype,
            definition,
            is_shared: false,
        }))
    }

    /// A buffer like `whole` in the memory that the threads of a workgroup share.
    pub(crate) fn shared(whole: &Tensor, shape: &[Index]) -> Tensor {
        let (name, shape, dtype) = (whole.name().to_owned(), shape.to_vec(), whole.dtype());
        let definition = Definition::Placeholder;
        Tensor(Arc::new(TensorData { name, shape, dtype, definition, is_shared: true }))
    }

    /// Whether it is a buffer that the threads of a workgroup share.
    #[doc(hidden)]
    pub fn is_shared(&self) -> bool {
        self.0.is_shared
    }

    /// The name that it prints as, and that schedules know it by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[Index] {
        &self.0.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.shape.len()
    }

    /// The type of its elements in memory.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The number of elements.
    pub fn size(&self) -> Index {
        self.shape().iter().product()
    }

    /// How it gets its elements.
    #[doc(hidden)]
    pub fn definition(&self) -> &Definition {
        &self.0.definition
    }

    /// Its definition, if that is an expression.
    #[doc(hidden)]
    pub fn as_compute(&self) -> Option<&Compute> {
        match self.definition() {
            Definition::Compute(compute, _) => Some(compute),
            _ => None,
        }
    }

    /// The row-major position of the element at `coordinates`.
    #[doc(hidden)]
    pub fn offset(&self, coordinates: &[Index]) -> Index {
        Index::flatten(coordinates, self.shape())
    }

    /// The element at `coordinates`.
    pub fn at(&self, coordinates: &[Index]) -> Expr {
        Expr::new(ExprKind::Read(self.clone(), coordinates.to_vec()), self.dtype().arithmetic())
    }

    /// As [`at`](Self::at), for coordinates that are not in one slice: `x.read([&i[0], &r[0]])`.
    pub fn read(&self, coordinates: impl IntoIterator<Item = impl Into<Index>>) -> Expr {
        self.at(&coordinates.into_iter().map(Into::into).collect::<Vec<_>>())
    }

    /// The element that broadcasting puts at `coordinates`, which may be of a higher rank.
    pub fn at_broadcast(&self, coordinates: &[Index]) -> Expr {
        let aligned = &coordinates[coordinates.len().saturating_sub(self.rank())..];
        let pinned = |(at, extent): (&Index, &Index)| {
            if *extent == Index::ONE { Index::ZERO } else { at.clone() }
        };
        self.at(&aligned.iter().zip(self.shape()).map(pinned).collect::<Vec<_>>())
    }

    /// The tensors that its definition reads, each once. A procedure's own buffers are left out.
    pub fn operands(&self) -> Vec<Tensor> {
        let mut operands = Vec::new();
        let mut note = |(tensor, _): (Tensor, _)| {
            if !operands.contains(&tensor) {
                operands.push(tensor);
            }
        };
        match self.definition() {
            Definition::Placeholder => {}
            Definition::Compute(compute, _) => compute.reads().into_iter().for_each(note),
            Definition::Procedure(procedure, _) => {
                let own = procedure.own_buffers();
                Stmt::reads(&procedure.body).into_iter().for_each(&mut note);
                operands.retain(|tensor| !own.contains(tensor));
            }
        }
        operands
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?}", self.name(), self.dtype(), self.shape())
    }
}

/// New axes named `prefix` and a number, and their values: 0 for an axis of extent 1.
pub(crate) fn new_axes(prefix: &str, extents: &[Index]) -> (Vec<Var>, Vec<Index>) {
    let new_axis = |(number, extent): (usize, &Index)| {
        let axis = Var::axis(&format!("{prefix}{number}"), extent);
        let value = if *extent == Index::ONE { Index::ZERO } else { Index::from(&axis) };
        (axis, value)
    };
    extents.iter().enumerate().map(new_axis).unzip()
}

/// An input.
pub fn placeholder(name: &str, shape: &[Index], dtype: DType) -> Tensor {
    Tensor::new(name, shape, dtype, Definition::Placeholder)
}

/// Tensors of the given shapes and types, filled by the loop nest that `write` builds. It is given
/// the buffers to store to and read back, which start as zeros.
///
/// ```
/// # use tenon_te::{DType, Expr, Index, procedure};
/// # let x = tenon_te::placeholder("x", &[Index::from(8)], DType::I32);
/// let sums = procedure("sums", &[(x.shape().to_vec(), x.dtype())], |nest, out| {
///     let total = nest.variable("total", Expr::constant(0));
///     nest.for_all(x.shape(), |nest, at| {
///         nest.store(&total, &[], total.at(&[]) + x.at(at));
///         nest.store(&out[0], at, total.at(&[]));
///     });
/// });
/// assert_eq!(sums[0].operands(), [x]);
/// ```
pub fn procedure(
    name: &str,
    outputs: &[(Vec<Index>, DType)],
    write: impl FnOnce(&mut Nest, &[Tensor]),
) -> Vec<Tensor> {
    let buffers: Vec<_> =
        outputs.iter().map(|(shape, dtype)| placeholder(name, shape, *dtype)).collect();
    let body = Nest::build(|nest| write(nest, &buffers));
    let procedure = Arc::new(Procedure { outputs: buffers, body });
    let output = |(position, (shape, dtype)): (usize, &(Vec<Index>, DType))| {
        Tensor::new(name, shape, *dtype, Definition::Procedure(procedure.clone(), position))
    };
    outputs.iter().enumerate().map(output).collect()
}
