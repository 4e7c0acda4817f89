//! Tensors whose elements are expressions over their coordinates: maps, reductions and scans.

use std::array;
use std::sync::Arc;

use crate::tensor::new_axes;
use crate::{BinaryOp, DType, Definition, Expr, ExprKind, Index, Reducer, Scalar};
use crate::{Tensor, Var, placeholder};

/// The definition of one or more tensors of the same shape, which are computed together.
#[derive(Clone, Debug)]
pub struct Compute {
    /// A placeholder with the name, shape and type of each.
    pub results: Vec<Tensor>,
    /// One for each axis of the results.
    pub axes: Vec<Var>,
    /// Empty unless it is a reduction.
    pub reduce_axes: Vec<Var>,
    /// For each result its element, or one term of it, in its [arithmetic](DType::arithmetic) type.
    pub values: Vec<Expr>,
    /// How the values make the elements.
    pub form: Form,
}

/// How the values of a [`Compute`] make its elements.
#[derive(Clone, Debug)]
pub enum Form {
    /// They are the elements.
    Plain,
    /// There is one, which is reduced over the reduction's axes.
    Reduce(Reducer),
    /// They are combined over the reduction's axes.
    Combine(Arc<Combiner>),
    /// They are the elements, and may use those before them on one axis.
    Scan(Scan),
}

/// A user's way to make one tuple of two.
#[derive(Debug)]
pub struct Combiner {
    /// The result of combining nothing.
    pub identity: Vec<Scalar>,
    /// Placeholders of rank 0, for the earlier tuple and for the later.
    pub operands: [Vec<Tensor>; 2],
    /// Arithmetic on those.
    pub combined: Vec<Expr>,
}

/// What a scan carries along its axis.
#[derive(Clone, Debug)]
pub struct Scan {
    /// The axis, by position.
    pub axis: usize,
    /// What comes before the first elements.
    pub initial: Vec<Expr>,
    /// Placeholders for the elements before the present ones. They are read at the present
    /// coordinates, so that an expression which uses them is seen to vary with every axis.
    pub previous: Vec<Tensor>,
}

impl Compute {
    /// The tensors whose elements at `i` are `elements(i)`.
    pub(crate) fn plain(
        results: Vec<Tensor>,
        elements: impl FnOnce(&[Index]) -> Vec<Expr>,
    ) -> Compute {
        let (axes, at) = new_axes("i", results[0].shape());
        let values = cast_for(&results, elements(&at));
        Compute { results, axes, reduce_axes: Vec::new(), values, form: Form::Plain }
    }

    /// The tensors whose elements at `i` combine `terms(i, r)` over every `r` below `extents`.
    pub(crate) fn reduction(
        results: Vec<Tensor>,
        form: Form,
        extents: &[Index],
        terms: impl FnOnce(&[Index], &[Index]) -> Vec<Expr>,
    ) -> Compute {
        let (axes, at) = new_axes("i", results[0].shape());
        let (reduce_axes, over) = new_axes("r", extents);
        let values = cast_for(&results, terms(&at, &over));
        Compute { results, axes, reduce_axes, values, form }
    }

    fn into_tensors<const N: usize>(self) -> [Tensor; N] {
        let compute = Arc::new(self);
        array::from_fn(|position| {
            let result = &compute.results[position];
            let definition = Definition::Compute(compute.clone(), position);
            Tensor::new(result.name(), result.shape(), result.dtype(), definition)
        })
    }

    /// The element, if it has one result and is neither a reduction nor a scan.
    pub fn as_element(&self) -> Option<&Expr> {
        match (&self.form, &self.values[..]) {
            (Form::Plain, [element]) => Some(element),
            _ => None,
        }
    }

    /// The reducer and the term, if it is a reduction by a built-in reducer.
    pub fn as_reduced(&self) -> Option<(Reducer, &Expr)> {
        match self.form {
            Form::Reduce(reducer) => Some((reducer, &self.values[0])),
            _ => None,
        }
    }

    pub(crate) fn as_scan(&self) -> Option<&Scan> {
        match &self.form {
            Form::Scan(scan) => Some(scan),
            _ => None,
        }
    }

    /// What the results of a reduction are when it has no terms.
    pub(crate) fn identity(&self) -> Option<Vec<Scalar>> {
        match &self.form {
            Form::Reduce(reducer) => Some(vec![reducer.identity(self.results[0].dtype())]),
            Form::Combine(combiner) => Some(combiner.identity.clone()),
            Form::Plain | Form::Scan(_) => None,
        }
    }

    pub(crate) fn is_reduction(&self) -> bool {
        matches!(self.form, Form::Reduce(_) | Form::Combine(_))
    }

    /// The axes from one value of which it hands results on to the next.
    pub(crate) fn carrying_axes(&self) -> &[Var] {
        self.as_scan().map_or(&self.reduce_axes, |scan| &self.axes[scan.axis..=scan.axis])
    }

    /// The expressions that may read tensors.
    pub(crate) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let initial = match &mut self.form {
            Form::Scan(scan) => &mut scan.initial[..],
            _ => &mut [],
        };
        self.values.iter_mut().chain(initial)
    }

    /// Every element of another tensor that it reads.
    pub fn reads(&self) -> Vec<(Tensor, Vec<Index>)> {
        let (initial, previous) =
            self.as_scan().map_or((&[][..], &[][..]), |scan| (&scan.initial, &scan.previous));
        let mut reads = Vec::new();
        Expr::visit_all(self.values.iter().chain(initial), &mut |expr| match expr.kind() {
            ExprKind::Read(tensor, at) if !previous.contains(tensor) => {
                reads.push((tensor.clone(), at.clone()))
            }
            _ => {}
        });
        reads
    }

    /// Roughly the instructions for one element, or for one term of it.
    pub(crate) fn operations(&self) -> usize {
        let combining = match &self.form {
            Form::Combine(combiner) => &combiner.combined[..],
            _ => &[],
        };
        Expr::operations(self.values.iter().chain(combining))
    }
}

fn cast_for(results: &[Tensor], values: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    let cast = |(value, result): (Expr, &Tensor)| value.cast(result.dtype().arithmetic());
    values.into_iter().zip(results).map(cast).collect()
}

/// Placeholders named `name`, `name_2`, `name_3`, ...
fn numbered<const N: usize>(name: &str, shape: &[Index], dtypes: [DType; N]) -> [Tensor; N] {
    const { assert!(N > 0, "a stage needs at least one result") };
    array::from_fn(|position| match position {
        0 => placeholder(name, shape, dtypes[0]),
        _ => placeholder(&format!("{name}_{}", position + 1), shape, dtypes[position]),
    })
}

/// The tensor whose element at `i` is `element(i)`, cast to `dtype`. Its axes are `i0`, `i1`, ...
pub fn compute(
    name: &str,
    shape: &[Index],
    dtype: DType,
    element: impl FnOnce(&[Index]) -> Expr,
) -> Tensor {
    let result = placeholder(name, shape, dtype);
    let [tensor] = Compute::plain(vec![result], |i| vec![element(i)]).into_tensors();
    tensor
}

/// The tensor whose element at `i` combines `term(i, r)` over every `r` below `extents`. Its axes
/// are `i0`, `i1`, ... and `r0`, `r1`, ... A `float16` reduction rounds only its result.
pub fn reduce(
    name: &str,
    shape: &[Index],
    dtype: DType,
    reducer: Reducer,
    extents: &[Index],
    term: impl FnOnce(&[Index], &[Index]) -> Expr,
) -> Tensor {
    let (results, form) =
        (vec![placeholder(name, shape, dtype.arithmetic())], Form::Reduce(reducer));
    let [total] =
        Compute::reduction(results, form, extents, |i, r| vec![term(i, r)]).into_tensors();
    if total.dtype() == dtype {
        return total;
    }
    // The extreme of nothing is that of the narrow type, where the wide one's would wrap.
    compute(name, shape, dtype, |i| match reducer.operation() {
        Some(op @ (BinaryOp::Min | BinaryOp::Max)) if dtype.is_int() => {
            total.at(i).binary(op, Expr::constant(reducer.identity(dtype)))
        }
        _ => total.at(i),
    })
}

/// The tensors whose elements at `i` start as `identity`, and are combined with `terms(i, r)` for
/// every `r` below `extents`. They have the identity's types, with `float32` for `float16`.
pub fn reduce_with<const N: usize>(
    name: &str,
    shape: &[Index],
    identity: [Scalar; N],
    combine: impl FnOnce([Expr; N], [Expr; N]) -> [Expr; N],
    extents: &[Index],
    terms: impl FnOnce(&[Index], &[Index]) -> [Expr; N],
) -> [Tensor; N] {
    let identity = identity.map(|value| value.cast(value.dtype().arithmetic()));
    let dtypes = identity.map(Scalar::dtype);
    let operands = ["a", "b"].map(|side| numbered(side, &[], dtypes));
    let [earlier, later] = operands.each_ref().map(|side| side.each_ref().map(|own| own.at(&[])));
    let combiner = Combiner {
        identity: identity.into(),
        combined: combine(earlier, later).into(),
        operands: operands.map(Vec::from),
    };
    let (results, form) = (numbered(name, shape, dtypes).into(), Form::Combine(combiner.into()));
    Compute::reduction(results, form, extents, |i, r| terms(i, r).into()).into_tensors()
}

/// The tensors whose elements at `i` are `step(i, previous)`, where `previous` are their elements
/// one before on `axis`. Before the first come `initial` of the other coordinates. What is carried
/// is cast to `dtypes`, except that `float16` is rounded only where it is stored.
pub fn scan<const N: usize>(
    name: &str,
    shape: &[Index],
    dtypes: [DType; N],
    axis: usize,
    initial: impl FnOnce(&[Index]) -> [Expr; N],
    step: impl FnOnce(&[Index], [Expr; N]) -> [Expr; N],
) -> [Tensor; N] {
    let results = numbered(name, shape, dtypes);
    let previous = numbered("previous", shape, dtypes.map(DType::arithmetic));
    let (axes, at) = new_axes("i", shape);
    let mut others = at.clone();
    // An axis that it lacks is reported when the computation is checked.
    if axis < others.len() {
        others.remove(axis);
    }
    let initial = cast_for(&results, initial(&others));
    let values = cast_for(&results, step(&at, previous.each_ref().map(|own| own.at(&at))));
    let form = Form::Scan(Scan { axis, initial, previous: previous.into() });
    Compute { results: results.into(), axes, reduce_axes: Vec::new(), values, form }.into_tensors()
}
