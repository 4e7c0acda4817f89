//! Programs written in Rust, with operators and methods.
//!
//! The nodes are built by Relay's [`Value`]. An [`Expr`] adds the caller's line to each step, and
//! reports its fault at once.

use std::cell::RefCell;
use std::panic::Location;
use std::{fmt, ops};

use tenon_relay::ops::{
    ArgKind, ArgReduce, BinaryKind, Reduce, ReduceKind, Relu, Reshape, Softmax, SoftmaxKind,
    Squeeze, Transpose, UnaryKind,
};
use tenon_relay::{self as relay, Axes, NodeId, Op, Origin, SharedBuilder, TypeError, Value};

use crate::{Array, DType, Dim, Error, Model, Scalar, TensorType, Type};

/// A program under construction. Each step is type-checked at once, and an error names the line of
/// Rust that made it.
///
/// ```
/// use tenon::{Array, DType, Graph, Options, named};
///
/// let graph = Graph::new();
/// let x = graph.input("x", [named("batch"), 3.into()], DType::F32);
/// let centred = (x - x.mean(-1)?.expand_dims(-1)?)?;
/// let model = graph.finish(&[(centred * 2.0)?.relu()?])?;
///
/// let rows = Array::from_vec(&[1, 3], vec![1f32, 2.0, 6.0])?;
/// let results = model.compile(&Options::new())?.run(&[rows])?;
/// assert_eq!(results[0].elements::<f32>()?[..], [0.0, 0.0, 6.0]);
/// assert!(x.squeeze((0, 1)).unwrap_err().to_string().contains("axis 1 must have extent 1"));
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Graph {
    builder: SharedBuilder,
    inputs: RefCell<Vec<NodeId>>,
}

/// A value in a [`Graph`]. Arithmetic on it gives a `Result`, and takes another value, a number, or
/// a `Result` from other arithmetic, so a whole formula needs one `?`.
#[derive(Clone, Copy)]
pub struct Expr<'g> {
    graph: &'g Graph,
    id: NodeId,
}

type Built<'g> = Result<Expr<'g>, Error>;

/// The dimension with this name. A model is compiled once for all its values.
pub fn named(name: &str) -> Dim {
    tenon_te::Var::named(name).into()
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `step` with the caller's line as its place, once `operands` are known to belong here.
    #[track_caller]
    fn build<'g>(
        &'g self,
        operands: &[Expr],
        step: impl FnOnce(&[Value<'g>]) -> Value<'g>,
    ) -> Built<'g> {
        let origin = Origin::Code(Location::caller());
        if operands.iter().any(|operand| !std::ptr::eq(operand.graph, self)) {
            return Err(Error::program("an operand belongs to another graph", &origin));
        }
        self.builder.with(|b| b.set_origin(origin.clone()));
        let values: Vec<Value> =
            operands.iter().map(|operand| self.builder.value(operand.id)).collect();
        let id = step(&values).id();
        let placed = |mut fault: relay::Error| {
            fault.origin = origin;
            fault
        };
        self.builder.take_fault().map_err(placed)?;
        Ok(Expr { graph: self, id })
    }

    /// Adds an input. The model takes them in the order they were added.
    pub fn input(
        &self,
        name: &str,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
        dtype: DType,
    ) -> Expr<'_> {
        let ty = TensorType::new(shape, dtype);
        let id = self.builder.with(|b| b.variable(name, ty));
        self.inputs.borrow_mut().push(id);
        Expr { graph: self, id }
    }

    /// Adds a constant. Its elements are shared, not copied.
    pub fn constant(&self, array: impl Into<Array>) -> Expr<'_> {
        Expr { graph: self, id: self.builder.constant(array.into()).id() }
    }

    /// Calls any operator: one from [`ops`](crate::ops), or one's own.
    #[track_caller]
    pub fn call(&self, op: impl Into<Op>, operands: &[Expr]) -> Built<'_> {
        self.build(operands, |operands| self.builder.call(op, operands))
    }

    /// Joins tensors along an axis.
    #[track_caller]
    pub fn concatenate(&self, parts: &[Expr], axis: i64) -> Built<'_> {
        self.build(parts, |parts| self.builder.concatenate(parts, axis))
    }

    /// The model that computes `results` from the inputs so far.
    #[track_caller]
    pub fn finish(&self, results: &[Expr]) -> Result<Model, Error> {
        let result = self
            .build(results, |all| if let [only] = all { *only } else { self.builder.tuple(all) })?;
        let model =
            Model::from(self.builder.with(|b| b.clone()).finish(&self.inputs.borrow(), result.id));
        let mut names = std::collections::BTreeSet::new();
        for port in model.inputs() {
            port.ty
                .check_limits()
                .map_err(|cause| relay::Error::new(cause, Origin::Code(Location::caller())))?;
            if !names.insert(port.name.clone()) {
                return Err(crate::InputError::Repeated { name: port.name }.into());
            }
        }
        Ok(model)
    }
}

macro_rules! unary_methods {
    ($($method:ident $kind:ident),*) => {$(
        #[doc = concat!("`", stringify!($method), "` of each element.")]
        #[track_caller]
        pub fn $method(self) -> Built<'g> {
            self.then(|x| x.unary(UnaryKind::$kind))
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident $kind:ident),*) => {$(
        #[doc = concat!("`", stringify!($method), "` of each pair of elements, after broadcasting.")]
        #[track_caller]
        pub fn $method(self, other: impl Operand<'g>) -> Built<'g> {
            self.binary(BinaryKind::$kind, other)
        }
    )*};
}

macro_rules! reductions {
    ($($method:ident $kind:ident),*) => {$(
        #[doc = concat!("The `", stringify!($method), "` over `-1`, `[0, 2]`, `(0, 2)` or `..`. Those axes are dropped.")]
        #[track_caller]
        pub fn $method(self, axes: impl Into<Axes>) -> Built<'g> {
            self.apply(Reduce { axis: axes.into(), ..Reduce::new(ReduceKind::$kind) })
        }
    )*};
}

impl<'g> Expr<'g> {
    /// Its type.
    pub fn ty(self) -> Type {
        self.graph.builder.with(|b| b.ty(self.id).clone())
    }

    /// Calls an operator that takes one operand.
    #[track_caller]
    pub fn apply(self, op: impl Into<Op>) -> Built<'g> {
        self.graph.call(op, &[self])
    }

    #[track_caller]
    fn then(self, step: impl FnOnce(Value<'g>) -> Value<'g>) -> Built<'g> {
        self.graph.build(&[self], |x| step(x[0]))
    }

    #[track_caller]
    fn binary(self, kind: BinaryKind, other: impl Operand<'g>) -> Built<'g> {
        self.graph.build(&[self, other.beside(self)?], |x| x[0].binary(kind, x[1]))
    }

    unary_methods!(abs Abs, exp Exp, log Log, sqrt Sqrt, sigmoid Sigmoid, tanh Tanh, erf Erf, gelu Gelu, sin Sin, cos Cos);
    binary_methods!(maximum Maximum, minimum Minimum, power Power, equal Equal, less Less, greater Greater);
    reductions!(sum Sum, mean Mean, max Max, min Min, prod Prod);

    /// One field of a tuple.
    #[track_caller]
    pub fn field(self, index: usize) -> Built<'g> {
        self.then(|x| x.field(index))
    }

    /// Converts each element.
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Built<'g> {
        self.then(|x| x.cast(dtype))
    }

    /// `maximum(x, 0)`.
    #[track_caller]
    pub fn relu(self) -> Built<'g> {
        self.apply(Relu::new())
    }

    /// Keeps each element between two bounds.
    #[track_caller]
    pub fn clip(self, least: f64, greatest: f64) -> Built<'g> {
        self.then(|x| x.clip(least, greatest))
    }

    /// `then` where this holds and `otherwise` elsewhere.
    #[track_caller]
    pub fn select(self, then: Expr<'g>, otherwise: impl Operand<'g>) -> Built<'g> {
        self.graph.build(&[self, then, otherwise.beside(then)?], |x| x[0].select(x[1], x[2]))
    }

    /// The same elements under another shape, in which one extent may be -1.
    #[track_caller]
    pub fn reshape(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Built<'g> {
        self.apply(Reshape::to(&shape.into_iter().map(Into::into).collect::<Vec<_>>()))
    }

    /// Reorders the axes. `..` reverses them.
    #[track_caller]
    pub fn transpose(self, axes: impl Into<Axes>) -> Built<'g> {
        self.apply(Transpose { axes: axes.into() })
    }

    /// Drops axes of extent 1. `..` drops them all.
    #[track_caller]
    pub fn squeeze(self, axes: impl Into<Axes>) -> Built<'g> {
        self.apply(Squeeze { axis: axes.into() })
    }

    /// Inserts an axis of extent 1. -1 puts it last.
    #[track_caller]
    pub fn expand_dims(self, axis: i64) -> Built<'g> {
        self.then(|x| x.unsqueeze(axis))
    }

    /// The position of the greatest element along some axes, as `int32`.
    #[track_caller]
    pub fn argmax(self, axes: impl Into<Axes>) -> Built<'g> {
        self.apply(ArgReduce { axis: axes.into(), ..ArgReduce::new(ArgKind::Max) })
    }

    /// The matrix product over the last two axes. The others are broadcast.
    #[track_caller]
    pub fn matmul(self, other: Expr<'g>) -> Built<'g> {
        self.graph.build(&[self, other], |x| x[0].matmul(x[1]))
    }

    /// The softmax along an axis.
    #[track_caller]
    pub fn softmax(self, axis: i64) -> Built<'g> {
        self.apply(Softmax { kind: SoftmaxKind::Softmax, axis })
    }

    /// The logarithm of the softmax along an axis.
    #[track_caller]
    pub fn log_softmax(self, axis: i64) -> Built<'g> {
        self.apply(Softmax { kind: SoftmaxKind::LogSoftmax, axis })
    }

    /// A scalar of this tensor's element type, which must hold `value` if that type is not a float.
    #[track_caller]
    fn number(self, value: Scalar) -> Built<'g> {
        self.then(|x| {
            let dtype = x.dtype();
            if !dtype.is_float() && value.cast(dtype).to_f64() != value.to_f64() {
                x.builder().fail(TypeError::invalid(format!("{value} is not a value of {dtype}")));
            }
            x.builder().constant(Array::scalar(value.cast(dtype)))
        })
    }
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Expr({})", self.ty())
    }
}

/// The second operand of arithmetic on an [`Expr`].
pub trait Operand<'g> {
    /// The operand as a value. A number takes the element type of `first`.
    #[track_caller]
    fn beside(self, first: Expr<'g>) -> Built<'g>;
}

impl<'g> Operand<'g> for Expr<'g> {
    fn beside(self, _: Expr<'g>) -> Built<'g> {
        Ok(self)
    }
}

impl<'g> Operand<'g> for Built<'g> {
    fn beside(self, _: Expr<'g>) -> Built<'g> {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn beside(self, first: Expr<'g>) -> Built<'g> {
        first.number(self.into())
    }
}

impl<'g> Operand<'g> for i64 {
    fn beside(self, first: Expr<'g>) -> Built<'g> {
        first.number(self.into())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $kind:ident),*) => {$(
        impl<'g, T: Operand<'g>> ops::$trait<T> for Expr<'g> {
            type Output = Built<'g>;

            #[track_caller]
            fn $method(self, other: T) -> Built<'g> {
                self.binary(BinaryKind::$kind, other)
            }
        }

        impl<'g> ops::$trait<Expr<'g>> for Built<'g> {
            type Output = Built<'g>;

            #[track_caller]
            fn $method(self, other: Expr<'g>) -> Built<'g> {
                self?.binary(BinaryKind::$kind, other)
            }
        }

        impl<'g> ops::$trait<Expr<'g>> for f64 {
            type Output = Built<'g>;

            #[track_caller]
            fn $method(self, other: Expr<'g>) -> Built<'g> {
                self.beside(other)?.binary(BinaryKind::$kind, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);

impl<'g> ops::Neg for Expr<'g> {
    type Output = Built<'g>;

    #[track_caller]
    fn neg(self) -> Built<'g> {
        self.then(|x| x.unary(UnaryKind::Negative))
    }
}
