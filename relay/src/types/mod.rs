//! The types of Relay values.

mod quoting;

use std::fmt;
use std::sync::Arc;

use quoting::is_dimension_name;
pub(crate) use quoting::quote;
use rustc_hash::FxHashMap;
use tenon_te::{Array, DType, Index, Var};

/// The extent of an axis: an expression over numbers and symbols.
pub type Dim = Index;

/// What two extents broadcast to: the greater, unless the other is 0.
pub fn broadcast_extent(a: &Dim, b: &Dim) -> Dim {
    a.maximum(b).minimum(a * b)
}

/// How many symbols and operations `dim` is made of.
pub(crate) fn formula_size(dim: &Dim) -> usize {
    let mut size = 0;
    dim.visit_atoms(&mut |_| size += 1);
    size
}

/// Whether a formula has grown too long to be worth keeping.
pub(crate) fn is_unwieldy(dim: &Dim) -> bool {
    formula_size(dim) > crate::limits::MAX_DIMENSION_SIZE
}

/// Whether a tensor's extents, multiplied out as its addresses are, make too long a formula.
pub(crate) fn has_unwieldy_size(x: &TensorType) -> bool {
    let terms = |dim: &Dim| (dim.terms().len() + usize::from(dim.constant_term() != 0)).max(1);
    x.shape.iter().map(terms).fold(1, usize::saturating_mul) > 4 * crate::limits::MAX_DIMENSION_SIZE
}

/// Replacements for dimension symbols.
#[derive(Clone, Debug, Default)]
pub struct Substitution(FxHashMap<Var, Dim>);

impl Substitution {
    /// Replaces `symbol` by `value` from now on.
    pub fn insert(&mut self, symbol: Var, value: Dim) {
        self.0.insert(symbol, value);
    }

    /// What replaces `symbol`, if anything does.
    pub fn get(&self, symbol: &Var) -> Option<&Dim> {
        self.0.get(symbol)
    }

    /// Whether nothing is replaced.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `dim` with all replacements made at once.
    pub fn apply(&self, dim: &Dim) -> Dim {
        if self.is_empty() || dim.as_const().is_some() {
            return dim.clone();
        }
        dim.substitute(&|symbol| self.0.get(symbol).cloned())
    }

    /// Replaces each symbol that is a whole dimension of `formal` by the dimension of `actual` in
    /// that place, unless it has a replacement already.
    pub fn bind_shapes(&mut self, formal: &Type, actual: &Type) {
        if let (Type::Tensor(formal), Type::Tensor(actual)) = (formal, actual) {
            for (formal, actual) in formal.shape.iter().zip(&actual.shape) {
                if let Some(symbol) = formal.as_var() {
                    self.0.entry(symbol.clone()).or_insert_with(|| actual.clone());
                }
            }
        }
        formal.parts().zip(actual.parts()).for_each(|(f, a)| self.bind_shapes(f, a));
    }

    /// Adds a replacement, and makes it in the earlier ones too.
    pub fn compose(&mut self, symbol: Var, value: Dim) {
        let step = Self([(symbol.clone(), value.clone())].into_iter().collect());
        self.0.values_mut().for_each(|earlier| *earlier = step.apply(earlier));
        self.insert(symbol, value);
    }
}

/// The shape and element type of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// One extent for each axis.
    pub shape: Vec<Dim>,
    /// The type of every element.
    pub dtype: DType,
}

impl TensorType {
    /// A tensor type with these extents.
    pub fn new(shape: impl IntoIterator<Item = impl Into<Dim>>, dtype: DType) -> Self {
        Self { shape: shape.into_iter().map(Into::into).collect(), dtype }
    }

    /// The type of one element, a tensor of rank 0.
    pub fn scalar(dtype: DType) -> Self {
        Self { shape: Vec::new(), dtype }
    }

    /// The type of `array`.
    pub fn of(array: &Array) -> Self {
        Self::new(array.shape().iter().copied(), array.dtype())
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn size(&self) -> Dim {
        self.shape.iter().cloned().product()
    }

    /// The extents, if every one is a number.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| usize::try_from(dim.as_const()?).ok()).collect()
    }

    /// The same element type with another shape.
    pub fn with_shape(&self, shape: Vec<Dim>) -> Self {
        Self { shape, dtype: self.dtype }
    }

    /// The same shape with another element type.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { shape: self.shape.clone(), dtype }
    }

    /// The same type with another extent on one axis.
    pub fn with_extent(&self, axis: usize, extent: impl Into<Dim>) -> Self {
        let mut changed = self.clone();
        changed.shape[axis] = extent.into();
        changed
    }

    /// The type that is left when `axes` are dropped.
    pub fn without_axes(&self, axes: &[usize]) -> Self {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.with_shape(kept.map(|axis| self.shape[axis].clone()).collect())
    }
}

/// The type of a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FunctionType {
    /// The names that each call may replace by types of its own.
    pub type_parameters: Vec<Arc<str>>,
    /// The types of the arguments.
    pub parameters: Vec<Type>,
    /// The type of the result.
    pub result: Type,
}

/// The type of any value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// A tensor, which may be a scalar.
    Tensor(TensorType),
    /// A fixed number of fields.
    Tuple(Arc<[Type]>),
    /// A function or closure.
    Function(Arc<FunctionType>),
    /// A declared data type with its type arguments.
    Data(Arc<str>, Arc<[Type]>),
    /// A mutable cell.
    Ref(Arc<Type>),
    /// A type parameter of the enclosing function or data type.
    Parameter(Arc<str>),
    /// A type that inference has yet to find, by its number.
    Unknown(u32),
}

impl Type {
    /// A tuple of these fields.
    pub fn tuple(fields: impl IntoIterator<Item = impl Into<Type>>) -> Self {
        Self::Tuple(fields.into_iter().map(Into::into).collect())
    }

    /// A function without type parameters.
    pub fn function(parameters: Vec<Type>, result: Type) -> Self {
        Self::Function(Arc::new(FunctionType { type_parameters: Vec::new(), parameters, result }))
    }

    /// The tensor type, if this is one.
    pub fn as_tensor(&self) -> Option<&TensorType> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The tensors of this type in order, with tuples flattened.
    pub fn tensors(&self) -> Vec<&TensorType> {
        match self {
            Self::Tensor(tensor) => vec![tensor],
            Self::Tuple(fields) => fields.iter().flat_map(Self::tensors).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether this is a tensor, or a tuple that holds only tensors and such tuples.
    pub fn is_first_order(&self) -> bool {
        !self.any(&mut |part| !matches!(part, Self::Tensor(_) | Self::Tuple(_)))
    }

    /// The types directly inside this one.
    pub fn parts(&self) -> impl Iterator<Item = &Type> {
        let (list, last): (&[Type], Option<&Type>) = match self {
            Self::Tuple(parts) | Self::Data(_, parts) => (parts, None),
            Self::Function(function) => (&function.parameters, Some(&function.result)),
            Self::Ref(content) => (&[], Some(content)),
            Self::Tensor(_) | Self::Parameter(_) | Self::Unknown(_) => (&[], None),
        };
        list.iter().chain(last)
    }

    /// Whether `test` holds for this type or one inside it.
    #[doc(hidden)]
    pub fn any(&self, test: &mut dyn FnMut(&Type) -> bool) -> bool {
        test(self) || self.parts().any(|part| part.any(test))
    }

    /// This type with `change` applied to each type directly inside it.
    pub(crate) fn map_parts(&self, change: &mut dyn FnMut(&Type) -> Type) -> Type {
        match self {
            Self::Tuple(fields) => Self::Tuple(fields.iter().map(change).collect()),
            Self::Data(name, arguments) => {
                Self::Data(name.clone(), arguments.iter().map(change).collect())
            }
            Self::Function(function) => Self::Function(Arc::new(FunctionType {
                type_parameters: function.type_parameters.clone(),
                parameters: function.parameters.iter().map(&mut *change).collect(),
                result: change(&function.result),
            })),
            Self::Ref(content) => Self::Ref(Arc::new(change(content))),
            Self::Tensor(_) | Self::Parameter(_) | Self::Unknown(_) => self.clone(),
        }
    }

    /// This type with `change` applied to every dimension.
    pub(crate) fn map_dims(&self, change: &mut dyn FnMut(&Dim) -> Dim) -> Type {
        match self {
            Self::Tensor(tensor) => {
                tensor.with_shape(tensor.shape.iter().map(change).collect()).into()
            }
            _ => self.map_parts(&mut |part| part.map_dims(change)),
        }
    }

    /// This type with symbols replaced.
    #[doc(hidden)]
    pub fn substitute(&self, substitution: &Substitution) -> Type {
        if substitution.is_empty() {
            return self.clone();
        }
        self.map_dims(&mut |dim| substitution.apply(dim))
    }

    pub(crate) fn has_floats(&self) -> bool {
        self.tensors().iter().any(|tensor| tensor.dtype.is_float())
    }

    /// This type with a new symbol in place of each dimension that `is_open` picks.
    pub(crate) fn reopened(&self, is_open: impl Fn(&Dim) -> bool) -> Type {
        match self {
            Self::Tensor(_) | Self::Tuple(_) => self
                .map_dims(&mut |dim| if is_open(dim) { Var::fresh().into() } else { dim.clone() }),
            _ => self.clone(),
        }
    }

    /// The symbols in this type's tensors, in order and with repeats.
    #[doc(hidden)]
    pub fn symbols(&self) -> Vec<Var> {
        self.tensors().iter().flat_map(|tensor| &tensor.shape).flat_map(Dim::vars).collect()
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Self {
        Self::Tensor(tensor)
    }
}

/// A dimension as the text format writes it: `?` unless every symbol in it has a name.
pub(crate) struct ShownDim<'a>(pub &'a Dim);

impl fmt::Display for ShownDim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.0.vars().iter().all(Var::is_named) {
            return f.write_str("?");
        }
        let quoted = |symbol: &Var| {
            let name = symbol.name();
            (!is_dimension_name(name)).then(|| Var::named(&format!("?{}", quote(name))).into())
        };
        self.0.substitute(&quoted).fmt(f)
    }
}

pub(crate) fn shape_text(shape: &[Dim]) -> String {
    format!("({})", list(shape.iter().map(ShownDim)))
}

fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.rank() {
            0 => self.dtype.fmt(f),
            _ => write!(f, "Tensor[{}, {}]", shape_text(&self.shape), self.dtype),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Tuple(fields) if fields.len() == 1 => write!(f, "({},)", fields[0]),
            Self::Tuple(fields) => write!(f, "({})", list(fields.iter())),
            Self::Function(function) => {
                f.write_str("fn ")?;
                if !function.type_parameters.is_empty() {
                    write!(f, "[{}]", list(&function.type_parameters))?;
                }
                write!(f, "({}) -> {}", list(&function.parameters), function.result)
            }
            Self::Data(name, arguments) => write!(f, "{name}[{}]", list(arguments.iter())),
            Self::Ref(content) => write!(f, "ref({content})"),
            Self::Parameter(name) => f.write_str(name),
            Self::Unknown(_) => f.write_str("_"),
        }
    }
}

/// Whether two dimensions are anything but different numbers.
pub(crate) fn may_be_equal((a, b): (&Dim, &Dim)) -> bool {
    a == b || a.as_const().zip(b.as_const()).is_none()
}
