//! Inputs and outputs that are not tensors of numbers.

use std::fmt;
use std::sync::Arc;

use tenon_relay::text;
use tenon_te::{Array, ArrayError, DType, element_count};

/// What an ONNX model can take or give. An optional is its element, or else [`Absent`](Self::Absent).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A tensor of numbers.
    Tensor(Array),
    /// A tensor of strings.
    Strings(Strings),
    /// A sequence.
    Sequence(Vec<Value>),
    /// A map.
    Map(Map),
    /// An optional with no element.
    Absent,
}

/// A tensor of strings. Cloning shares them.
///
/// ```
/// let woods = tenon::Strings::new(&[2, 1], ["oak", "ash"])?;
/// assert_eq!(&*woods.items()[1], "ash");
/// # Ok::<(), tenon::ArrayError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Strings {
    shape: Vec<usize>,
    items: Arc<[Arc<str>]>,
}

impl Strings {
    /// The tensor with these strings in row-major order.
    pub fn new<S: Into<Arc<str>>>(
        shape: &[usize],
        items: impl IntoIterator<Item = S>,
    ) -> Result<Self, ArrayError> {
        let items: Arc<[_]> = items.into_iter().map(Into::into).collect();
        if element_count(shape) != Some(items.len()) {
            return Err(ArrayError::Count {
                dtype: DType::Str,
                shape: shape.to_vec(),
                count: items.len(),
            });
        }
        Ok(Self { shape: shape.to_vec(), items })
    }

    /// A tensor of rank 1.
    pub fn vector<S: Into<Arc<str>>>(items: impl IntoIterator<Item = S>) -> Self {
        let items: Arc<[_]> = items.into_iter().map(Into::into).collect();
        Self { shape: vec![items.len()], items }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The strings, in row-major order.
    pub fn items(&self) -> &[Arc<str>] {
        &self.items
    }
}

/// Keys with a value for each, as two vectors. Maps may share their keys.
///
/// ```
/// use tenon::{Array, Map, Strings};
///
/// let widths = Map::new(Strings::vector(["oak", "ash"]), Array::vector(vec![2f32, 3.5]))?;
/// assert_eq!(tenon::Value::from(widths).to_string(), r#"{"oak": 2f, "ash": 3.5f}"#);
/// # Ok::<(), tenon::ArrayError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    keys: Arc<Value>,
    values: Box<Value>,
}

impl Map {
    /// The map of two vectors that are equally long, each of numbers or of strings.
    pub fn new(keys: impl Into<Value>, values: impl Into<Value>) -> Result<Self, ArrayError> {
        let (keys, values) = (keys.into(), values.into());
        match (keys.tensor_type(), values.tensor_type()) {
            (Some((_, [length])), Some((_, [other]))) if length == other => {
                Ok(Self::sharing(keys.into(), values))
            }
            _ => Err(ArrayError::Map),
        }
    }

    /// Both are vectors of one length.
    pub(crate) fn sharing(keys: Arc<Value>, values: Value) -> Self {
        Self { keys, values: values.into() }
    }

    /// The vector of its keys.
    pub fn keys(&self) -> &Value {
        &self.keys
    }

    /// The vector of their values.
    pub fn values(&self) -> &Value {
        &self.values
    }
}

impl Value {
    /// The element type and the shape of a tensor, of numbers or of strings.
    pub(crate) fn tensor_type(&self) -> Option<(DType, &[usize])> {
        match self {
            Self::Tensor(array) => Some((array.dtype(), array.shape())),
            Self::Strings(strings) => Some((DType::Str, strings.shape())),
            _ => None,
        }
    }

    /// What it is, for a message.
    pub(crate) fn kind(&self) -> String {
        match (self, self.tensor_type()) {
            (_, Some((dtype, _))) => format!("a tensor of {dtype}"),
            (Self::Map(map), _) => {
                format!("a map from {} to {}", map.keys.kind(), map.values.kind())
            }
            (Self::Sequence(items), _) => {
                let kinds: std::collections::BTreeSet<_> = items.iter().map(Self::kind).collect();
                format!("a sequence of [{}]", Vec::from_iter(kinds).join(", "))
            }
            _ => "absent".to_owned(),
        }
    }

    /// One element of a tensor.
    fn element(&self, position: usize) -> String {
        match self {
            Self::Tensor(array) => text::literal(&Array::scalar(array.get(position))),
            Self::Strings(strings) => format!("{:?}", strings.items[position]),
            _ => String::new(),
        }
    }
}

/// The first few of `count` items, between commas.
fn first_few(count: usize, item: impl Fn(usize) -> String) -> String {
    const SHOWN: usize = 8;
    let shown = (0..count.min(SHOWN)).map(item).chain((count > SHOWN).then(|| "...".to_owned()));
    shown.collect::<Vec<_>>().join(", ")
}

/// The part of a tensor that has this shape and starts at position `first`.
fn rows(tensor: &Value, shape: &[usize], first: usize) -> String {
    let Some((&extent, inner)) = shape.split_first() else { return tensor.element(first) };
    let stride = element_count(inner).unwrap_or(0);
    let shown = if stride == 0 { 0 } else { extent };
    format!("[{}]", first_few(shown, |row| rows(tensor, inner, first + row * stride)))
}

/// Text for people, which leaves out the rest of what is long.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(array) => f.write_str(&text::abridged(array)),
            Self::Strings(strings) => f.write_str(&rows(self, strings.shape(), 0)),
            Self::Sequence(items) => {
                write!(f, "[{}]", first_few(items.len(), |at| items[at].to_string()))
            }
            Self::Map(Map { keys, values }) => {
                let length = keys.tensor_type().map_or(0, |(_, shape)| shape[0]);
                write!(
                    f,
                    "{{{}}}",
                    first_few(length, |at| format!("{}: {}", keys.element(at), values.element(at)))
                )
            }
            Self::Absent => f.write_str("absent"),
        }
    }
}

macro_rules! conversions {
    ($($variant:ident($from:ty)),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

conversions!(Tensor(Array), Strings(Strings), Sequence(Vec<Value>), Map(Map));
