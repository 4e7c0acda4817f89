//! What an operator is: the trait that defines one, and the handle that a call holds.

mod anchored;
mod intrinsics;
mod registry;
mod solver;

use std::any::{Any, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

pub use anchored::Anchored;
pub(crate) use intrinsics::register as register_intrinsics;
pub use intrinsics::{Assume, Dimensions, ReadDimension};
pub use registry::{Definition, Example, Outcome, Registry};
pub(crate) use solver::Inferred;
pub use solver::{Assumption, Condition, Solver};
use tenon_te::{self as te, Computation, Var};

use crate::{
    AttributeError, AttributeValue, Attributes, Builder, Error, NodeId, Substitution, TensorType,
    Type, TypeError, require,
};

/// How a primitive reads its operands, which decides what it can be fused with. The member of a
/// fused group with the highest class is its anchor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fusion {
    /// Each result element is computed from the operands' elements at the same (broadcast) index.
    Elementwise,
    /// Each result element is computed from a fixed number of elements anywhere in the operands.
    Injective,
    /// Each result element combines a range of one operand's elements.
    Reduction,
    /// A sum of products, such as a matrix product or a convolution.
    Contraction,
    /// Always a kernel of its own.
    Opaque,
}

/// How a primitive reads one operand, which decides what can be computed in the place of that operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// About once for each element, so element-wise and indexing work is done on the spot.
    Once,
    /// As `Once`, but only for a part of the result, as a concatenation reads each operand.
    Part,
    /// Many times for each element, so only a view such as a slice is read through.
    Repeated,
    /// As `Repeated`, but one element at a time, so a narrow float is widened beforehand too.
    Broadcast,
    /// At coordinates that come from data, so only a view that keeps rows whole is read through.
    LookedUp,
    /// From memory: nothing is fused into this operand.
    Stored,
}

/// A call whose gradient is being built.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Backward<'a> {
    /// The call's operands.
    pub operands: &'a [NodeId],
    /// The call itself.
    pub result: NodeId,
    /// The gradient with respect to the result, which has the result's type.
    pub gradient: NodeId,
}

/// What does the work of a call outside any kernel: from its operands to its results, or to a fault.
#[doc(hidden)]
pub type HostFunction = Box<dyn Fn(&[te::Array]) -> Result<Vec<te::Array>, String> + Send + Sync>;

/// An operator together with the values of its attributes.
///
/// A *primitive* implements [`compute`](Self::compute), and a *composite* implements
/// [`expand`](Self::expand). Both need a [`relation`](Self::relation). Declare the struct with
/// [`attributes!`](crate::attributes).
pub trait Operator: Attributes + Any + fmt::Debug + Send + Sync {
    /// Checks the operands' types and gives the result's. Every other method may rely on what
    /// this one has checked.
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError>;

    /// Builds the same value from other operators, or gives `None` if this call is a primitive.
    /// A primitive may also expand to its own canonical form, such as one with no negative axis.
    fn expand(&self, _: &mut Builder, _operands: &[NodeId]) -> Result<Option<NodeId>, Error> {
        Ok(None)
    }

    /// Defines each element of each result. It is asked only of a call that does not expand.
    fn compute(
        &self,
        _operands: &[te::Tensor],
        _results: &[TensorType],
    ) -> Result<Vec<te::Tensor>, TypeError> {
        Err(TypeError::invalid("can be type-checked but not run: it has no compute"))
    }

    /// What stands for the compute of a primitive that no kernel can do, such as one on strings.
    #[doc(hidden)]
    fn on_host(&self) -> Option<HostFunction> {
        None
    }

    /// How the compute reads its operands.
    fn fusion(&self) -> Fusion {
        Fusion::Opaque
    }

    /// How the compute reads the operand at this position. By default, a reduction or an injective
    /// operator reads its first operand once, and takes the others for weights or indices.
    fn access(&self, operand: usize) -> Access {
        match self.fusion() {
            Fusion::Contraction | Fusion::Opaque => Access::Stored,
            Fusion::Injective | Fusion::Reduction if operand > 0 => Access::Repeated,
            _ => Access::Once,
        }
    }

    /// The operator that does the same in another layout: given operands that are transposed by
    /// `order`, it gives the result transposed by `order`. With `None`, the data is moved back to
    /// its own layout for this call. An element-wise operator needs no such method.
    ///
    /// It is asked only of a primitive whose result and first operand have `order.len()` axes.
    /// Operands with fewer are not transposed. The types are those from before the transposes.
    fn transposed(&self, _order: &[usize], _operands: &[TensorType]) -> Option<Op> {
        None
    }

    /// Schedules a kernel whose anchor is this call. What it leaves open is filled in by the
    /// [default](te::schedules::automatic).
    fn schedule(&self, _: &mut Anchored, _: &te::Target) -> Result<(), te::ScheduleError> {
        Ok(())
    }

    /// As [`schedule`](Self::schedule), for a GPU, with [its default](te::schedules::gpu::automatic).
    fn gpu_schedule(&self, _: &mut Anchored, _: &te::GpuTarget) -> Result<(), te::ScheduleError> {
        Ok(())
    }

    /// The arithmetic instructions of a call, if counting those of its compute would not do.
    #[doc(hidden)]
    fn operations(&self, _operands: &[TensorType]) -> Option<f64> {
        None
    }

    /// Builds the gradient with respect to the float operand at position `operand`, or gives
    /// `None` if it is zero. A composite needs no rule: without one it is differentiated through
    /// its expansion, as is a call that expands to its own canonical form.
    fn gradient(
        &self,
        _: &mut Builder,
        _call: Backward,
        _operand: usize,
    ) -> Result<Option<NodeId>, Error> {
        Err(TypeError::NoGradient.into())
    }

    /// The operands whose values [`expand`](Self::expand) needs, because they decide an axis or a
    /// rank. The call is compiled again for each value that they take.
    #[doc(hidden)]
    fn demands(&self) -> Range<usize> {
        0..0
    }

    /// Whether the two operands can change places.
    fn is_commutative(&self) -> bool {
        false
    }

    /// Whether equal calls may give different values, so that they are never folded or merged.
    #[doc(hidden)]
    fn is_random(&self) -> bool {
        false
    }

    /// Whether the result is the operand's bytes under another shape.
    #[doc(hidden)]
    fn is_view(&self) -> bool {
        false
    }

    /// The order in which the result has the axes of an operand of this rank, if that is all it does.
    #[doc(hidden)]
    fn permutation(&self, _rank: usize) -> Option<Vec<usize>> {
        None
    }

    /// For a call that drops axes, the operator that leaves them with an extent of 1.
    #[doc(hidden)]
    fn keeping_axes(&self) -> Option<Op> {
        None
    }

    /// Whether it broadcasts to a shape that the call states, and so cannot be applied to operands
    /// of another.
    #[doc(hidden)]
    fn states_shape(&self) -> bool {
        false
    }
}

/// Refuses what one of an operator's methods has made, if it cannot have the type `expected`.
pub(crate) fn check_kept(method: &str, expected: &Type, found: &Type) -> Result<(), TypeError> {
    let tensors = expected.tensors().into_iter().zip(found.tensors());
    let mut extents = tensors.flat_map(|(expected, found)| expected.shape.iter().zip(&found.shape));
    require!(
        expected == found
            || (expected.join(found).is_some() && extents.all(crate::types::may_be_equal)),
        "{method} must give {expected}, but gives {found}"
    );
    Ok(())
}

/// What one call computes, from placeholders for its operands.
pub fn computation_of(
    op: &Op,
    operands: &[TensorType],
    results: &[TensorType],
) -> Result<Computation, TypeError> {
    let placeholder = |(position, x): (usize, &TensorType)| {
        te::placeholder(&format!("x{position}"), &x.shape, x.dtype)
    };
    let inputs: Vec<_> = operands.iter().enumerate().map(placeholder).collect();
    Ok(Computation::new(&inputs, &op.checked_compute(&inputs, results)?))
}

type Constructor = fn(&str, &[(String, AttributeValue)]) -> Result<Op, AttributeError>;

struct Shared {
    operator: Box<dyn Operator>,
    attributes: Vec<(String, AttributeValue)>,
    symbols: Vec<Var>,
    construct: Constructor,
    is_built_in: bool,
}

/// A cheap handle to an [`Operator`]. Two are equal when their names and attributes are.
#[derive(Clone)]
pub struct Op(Arc<Shared>);

impl Op {
    /// Wraps an operator.
    pub fn new<T: Operator>(operator: T) -> Self {
        let attributes = operator.values();
        let mut symbols = Vec::new();
        attributes.iter().for_each(|(_, value)| value.collect_symbols(&mut symbols));
        let construct = Self::construct::<T>;
        let is_built_in = type_name::<T>().starts_with(concat!(env!("CARGO_CRATE_NAME"), "::"));
        let operator = Box::new(operator);
        Self(Arc::new(Shared { operator, attributes, symbols, construct, is_built_in }))
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.0.is_built_in
    }

    pub(crate) fn construct<T: Operator>(
        name: &str,
        attributes: &[(String, AttributeValue)],
    ) -> Result<Self, AttributeError> {
        T::from_values(name, attributes).map(Self::new)
    }

    /// The operator as its own type, if it is a `T`.
    pub fn downcast_ref<T: Operator>(&self) -> Option<&T> {
        (&*self.0.operator as &dyn Any).downcast_ref()
    }

    /// Whether the operator is a `T`.
    pub fn is<T: Operator>(&self) -> bool {
        self.downcast_ref::<T>().is_some()
    }

    /// Every attribute with its value, in the order declared.
    pub fn attributes(&self) -> &[(String, AttributeValue)] {
        &self.0.attributes
    }

    /// The dimension symbols in the attributes.
    #[doc(hidden)]
    pub fn symbols(&self) -> &[Var] {
        &self.0.symbols
    }

    /// The same operator with symbols in its attributes replaced.
    #[doc(hidden)]
    pub fn substitute(&self, substitution: &Substitution) -> Self {
        if self.symbols().iter().all(|symbol| substitution.get(symbol).is_none()) {
            return self.clone();
        }
        let replaced =
            |(key, value): &(String, AttributeValue)| (key.clone(), value.substitute(substitution));
        let attributes: Vec<_> = self.attributes().iter().map(replaced).collect();
        self.with_attributes(&attributes).unwrap_or_else(|_| self.clone())
    }

    /// The same operator with other attributes.
    pub(crate) fn with_attributes(
        &self,
        attributes: &[(String, AttributeValue)],
    ) -> Result<Self, AttributeError> {
        (self.0.construct)(self.name(), attributes)
    }

    /// [`Operator::compute`], refused unless it gives the results that the relation promised.
    #[doc(hidden)]
    pub fn checked_compute(
        &self,
        operands: &[te::Tensor],
        results: &[TensorType],
    ) -> Result<Vec<te::Tensor>, TypeError> {
        let tensors = self.compute(operands, results)?;
        let types = tensors.iter().map(|tensor| TensorType::new(tensor.shape(), tensor.dtype()));
        check_kept("its compute", &Type::tuple(results.iter().cloned()), &Type::tuple(types))?;
        Ok(tensors)
    }

    /// Whether it is element-wise, and so the same operator however its operands' elements are arranged.
    #[doc(hidden)]
    pub fn ignores_shapes(&self) -> bool {
        self.fusion() == Fusion::Elementwise && self.symbols().is_empty() && !self.states_shape()
    }

    /// [`Operator::transposed`] for any call whose result has `order.len()` axes. An element-wise
    /// operator is its own answer, and its operands of a lower rank must be broadcast first.
    #[doc(hidden)]
    pub fn on_transposed(&self, order: &[usize], operands: &[TensorType]) -> Option<Op> {
        if self.ignores_shapes() {
            return Some(self.clone());
        }
        let fits = operands.first()?.rank() == order.len()
            && operands.iter().all(|operand| operand.rank() <= order.len());
        fits.then(|| self.transposed(order, operands))?
    }

    /// The result type for operands of these types. What the relation assumes is not reported.
    pub fn result_type(&self, operands: &[Type]) -> Result<Type, TypeError> {
        Ok(Solver::run(self, operands, &[], None)?.result)
    }
}

impl<T: Operator> From<T> for Op {
    fn from(operator: T) -> Self {
        Self::new(operator)
    }
}

impl Deref for Op {
    type Target = dyn Operator;

    fn deref(&self) -> &Self::Target {
        &*self.0.operator
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.name() == other.name()
                && self.is_built_in() == other.is_built_in()
                && self.attributes() == other.attributes())
    }
}

impl Eq for Op {}

impl Hash for Op {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
        self.attributes().iter().for_each(|(_, value)| value.hash(state));
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.operator.fmt(f)
    }
}
