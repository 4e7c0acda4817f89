//! The types that a file declares for its inputs and outputs.

use std::fmt;

use tenon_relay::{Dim, TensorType};
use tenon_te::DType;

use crate::proto::{ContainerTypeProto, DimensionValue, TypeProto};
use crate::storage::element_type;

/// The type of an input or an output, which need not be a tensor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ValueType {
    /// A tensor of numbers or, with [`DType::Str`], of strings.
    Tensor {
        /// The type of its elements.
        dtype: DType,
        /// Its extents, unless even the rank is open.
        shape: Option<Vec<Dim>>,
    },
    /// Any number of values of one type.
    Sequence(Box<ValueType>),
    /// Pairs of a key and a single element.
    Map {
        /// The type of the keys.
        key: DType,
        /// The type of the elements.
        value: DType,
    },
    /// A value that may be absent.
    Optional(Box<ValueType>),
    /// The file does not say.
    Unknown,
}

/// Gives the extent that is declared for an axis.
pub(crate) type Extents<'a> = &'a mut dyn FnMut(usize, &Option<DimensionValue>) -> Dim;

impl ValueType {
    /// The type that is declared. An error names what tenon does not support.
    pub(crate) fn of(declared: Option<&TypeProto>, extent: Extents) -> Result<Self, String> {
        let Some(declared) = declared else { return Ok(Self::Unknown) };
        let dtype = |code: i32| element_type(code.into()).map_err(|fault| fault.subject());
        let mut inner =
            |own: &ContainerTypeProto| Self::of(own.elem_type.as_ref(), extent).map(Box::new);
        Ok(match declared {
            TypeProto { sequence_type: Some(own), .. } => Self::Sequence(inner(own)?),
            TypeProto { optional_type: Some(own), .. } => Self::Optional(inner(own)?),
            TypeProto { map_type: Some(own), .. } => {
                let values = own.value_type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
                let values = values.ok_or("a map whose values are not single elements")?;
                Self::Map { key: dtype(own.key_type)?, value: dtype(values.elem_type)? }
            }
            TypeProto { tensor_type: Some(own), .. } if own.elem_type == 0 => Self::Unknown,
            TypeProto { tensor_type: Some(own), .. } => Self::Tensor {
                dtype: dtype(own.elem_type)?,
                shape: own.shape.as_ref().map(|shape| {
                    shape
                        .dim
                        .iter()
                        .enumerate()
                        .map(|(axis, dim)| extent(axis, &dim.value))
                        .collect()
                }),
            },
            _ => return Err("a sparse tensor or an opaque value as an input or output".to_owned()),
        })
    }

    /// As [`of`](Self::of), where the extents do not matter.
    pub(crate) fn outline(declared: Option<&TypeProto>) -> Result<Self, String> {
        Self::of(declared, &mut |_, _| Dim::ZERO)
    }

    /// The type of an optional's element, or else the type itself.
    pub fn present(&self) -> &Self {
        if let Self::Optional(element) = self { element.present() } else { self }
    }

    pub(crate) fn has_strings(&self) -> bool {
        match self {
            Self::Tensor { dtype, .. } => *dtype == DType::Str,
            Self::Sequence(element) | Self::Optional(element) => element.has_strings(),
            Self::Map { key, value } => [*key, *value].contains(&DType::Str),
            Self::Unknown => false,
        }
    }
}

impl From<TensorType> for ValueType {
    fn from(ty: TensorType) -> Self {
        Self::Tensor { dtype: ty.dtype, shape: Some(ty.shape) }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor { dtype, shape: Some(shape) } => TensorType::new(shape, *dtype).fmt(f),
            Self::Tensor { dtype, shape: None } => write!(f, "Tensor[(...), {dtype}]"),
            Self::Sequence(element) => write!(f, "Sequence[{element}]"),
            Self::Map { key, value } => write!(f, "Map[{key}, {value}]"),
            Self::Optional(element) => write!(f, "Optional[{element}]"),
            Self::Unknown => f.write_str("no declared type"),
        }
    }
}
