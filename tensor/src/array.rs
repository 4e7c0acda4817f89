//! Tensor values.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use crate::{DType, Element, Scalar, with_element};

/// The value of a tensor: its elements in row-major order. Cloning shares them.
///
/// Two are equal when their types, their shapes and the bits of their elements are.
///
/// ```
/// # use tenon_tensor::{Array, DType};
/// let matrix = Array::from_vec(&[2, 2], vec![1f32, 2.0, 3.0, 4.0])?;
/// assert_eq!((matrix.dtype(), matrix.shape()), (DType::F32, &[2, 2][..]));
/// assert_eq!(matrix.elements::<f32>()?[2], 3.0);
/// assert!(matrix.to_vec::<i32>().is_err());
/// # Ok::<(), tenon_tensor::ArrayError>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    /// May be a part of a file's contents, and so unaligned.
    bytes: Bytes,
}

/// Why an [`Array`] could not be made or read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ArrayError {
    /// The data is too long or too short for the shape.
    #[error("{bytes} bytes do not make a {dtype} tensor of shape {shape:?}")]
    Size {
        /// The element type asked for.
        dtype: DType,
        /// The shape asked for.
        shape: Vec<usize>,
        /// The length of the data.
        bytes: usize,
    },
    /// There are too many elements for the shape, or too few.
    #[error("{count} elements do not make a {dtype} tensor of shape {shape:?}")]
    Count {
        /// The element type asked for.
        dtype: DType,
        /// The shape asked for.
        shape: Vec<usize>,
        /// The number of elements.
        count: usize,
    },
    /// The parts of a map do not fit together.
    #[error("the keys and the values of a map must be vectors of one length")]
    Map,
    /// The elements were asked for as another type than they have.
    #[error("the tensor holds {found}, not {expected}")]
    DType {
        /// The type asked for.
        expected: DType,
        /// The tensor's type.
        found: DType,
    },
    /// The system refused the memory.
    #[error("there is not enough memory for a {dtype} tensor of shape {shape:?}")]
    Memory {
        /// The element type asked for.
        dtype: DType,
        /// The shape asked for.
        shape: Vec<usize>,
    },
}

/// The number of elements of a shape, unless it overflows.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent))
}

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The bits of `value` as a `T`, which has their size.
fn stored<T: Element>(value: Scalar) -> T {
    Scalar::from_bits(T::DTYPE, value.bits()).get()
}

impl Array {
    /// Shares little-endian `bytes`, which need no alignment.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Array, ArrayError> {
        let size = element_count(shape).and_then(|count| count.checked_mul(dtype.size()));
        if size != Some(bytes.len()) {
            return Err(ArrayError::Size { dtype, shape: shape.to_vec(), bytes: bytes.len() });
        }
        // A search that could stop early would go byte by byte.
        let bytes = if dtype == DType::Bool && bytes.iter().fold(0, |all, byte| all | byte) > 1 {
            bytes.iter().map(|&byte| u8::from(byte != 0)).collect()
        } else if dtype.bits() < 8
            && bytes.iter().fold(0, |all, byte| all | byte) >> dtype.bits() > 0
        {
            bytes.iter().map(|&byte| byte % (1 << dtype.bits())).collect()
        } else {
            bytes
        };
        Ok(Array { dtype, shape: shape.to_vec(), bytes })
    }

    /// Takes over `elements` without copying them.
    pub fn from_vec<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Array, ArrayError> {
        Array::from_bytes(T::DTYPE, shape, Bytes::from_owner(Elements(elements)))
    }

    /// Copies `elements`.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Array, ArrayError> {
        Array::from_vec(shape, elements.to_vec())
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: Vec<T>) -> Array {
        let shape = vec![elements.len()];
        Array { dtype: T::DTYPE, shape, bytes: Bytes::from_owner(Elements(elements)) }
    }

    /// A tensor of rank 0.
    pub fn scalar(value: impl Into<Scalar>) -> Array {
        let value = value.into();
        let vector = with_element!(value.dtype(), T => Array::vector(vec![stored::<T>(value)]));
        Array { dtype: value.dtype(), shape: Vec::new(), ..vector }
    }

    /// The tensor whose element at each row-major position is `element(position)`, cast to `dtype`.
    pub fn from_fn(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(usize) -> Scalar,
    ) -> Result<Array, ArrayError> {
        fn fill<T: Element>(
            dtype: DType,
            shape: &[usize],
            element: &mut dyn FnMut(usize) -> Scalar,
        ) -> Result<Array, ArrayError> {
            let refused = || ArrayError::Memory { dtype, shape: shape.to_vec() };
            let count = element_count(shape).ok_or_else(refused)?;
            let mut elements = Vec::new();
            elements.try_reserve_exact(count).map_err(|_| refused())?;
            elements.extend((0..count).map(|position| stored::<T>(element(position).cast(dtype))));
            Ok(Array { dtype, ..Array::from_vec(shape, elements)? })
        }
        with_element!(dtype, T => fill::<T>(dtype, shape, &mut element))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether some extent is 0.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements as little-endian bytes.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The elements, borrowed unless they are unaligned.
    pub fn elements<T: Element>(&self) -> Result<Cow<'_, [T]>, ArrayError> {
        if T::DTYPE != self.dtype {
            return Err(ArrayError::DType { expected: T::DTYPE, found: self.dtype });
        }
        Ok(match bytemuck::checked::try_cast_slice(&self.bytes) {
            Ok(aligned) => Cow::Borrowed(aligned),
            Err(_) => (self.bytes.chunks_exact(size_of::<T>()))
                .map(bytemuck::checked::pod_read_unaligned::<T>)
                .collect(),
        })
    }

    /// A copy of the elements.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>, ArrayError> {
        self.elements().map(Cow::into_owned)
    }

    /// The element at a row-major position.
    ///
    /// # Panics
    /// If `position` is not below [`len`](Self::len).
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.dtype.size();
        let mut bits = [0; 8];
        bits[..size].copy_from_slice(&self.bytes[position * size..][..size]);
        Scalar::from_bits(self.dtype, u64::from_le_bytes(bits))
    }

    /// Every element, in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.get(position))
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Array, ArrayError> {
        Array::from_bytes(self.dtype, shape, self.bytes.clone())
    }
}

/// A tensor of rank 1, which takes over the elements.
impl<T: Element> From<Vec<T>> for Array {
    fn from(elements: Vec<T>) -> Array {
        Array::vector(elements)
    }
}

/// A tensor of rank 1, with a copy of the elements.
impl<T: Element> From<&[T]> for Array {
    fn from(elements: &[T]) -> Array {
        Array::vector(elements.to_vec())
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let shown: Vec<_> = self.scalars().take(SHOWN).map(|value| value.to_string()).collect();
        let rest = if self.len() > SHOWN { ", ..." } else { "" };
        write!(f, "{}{:?} [{}{rest}]", self.dtype, self.shape, shown.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unaligned_bytes_are_read() {
        let padded = Array::vector(vec![0x0100u32, 0x0200, 0]).bytes().slice(1..9);
        let array = Array::from_bytes(DType::U32, &[2], padded).unwrap();
        assert_eq!(*array.elements::<u32>().unwrap(), [1, 2]);
    }

    #[test]
    fn impossible_shapes_are_errors() {
        assert!(Array::from_vec(&[3], vec![1f32]).is_err());
        assert!(Array::from_fn(DType::F32, &[usize::MAX, 2], |_| 0f32.into()).is_err());
    }
}
