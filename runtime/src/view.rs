//! Tensors that may be borrowed.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use tenon_tensor::{Array, ArrayError, DType, Element, Scalar, element_count};

use crate::slot::{Lent, Slot};

pub(crate) type Shape = SmallVec<[usize; 4]>;

/// A tensor that a run reads where it is: elements borrowed from the caller, or a shared [`Array`].
#[derive(Clone, Debug)]
pub struct View<'a>(Storage<'a>);

#[derive(Clone, Debug)]
enum Storage<'a> {
    Shared(Array),
    Borrowed {
        dtype: DType,
        shape: Shape,
        bytes: &'a [u8],
    },
    /// By this run, which may write over it once nothing else holds it.
    Made {
        dtype: DType,
        shape: Shape,
        bytes: Arc<Lent>,
    },
}

struct Owner(Arc<Lent>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.0.contents.bytes()
    }
}

fn check_size(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<(), ArrayError> {
    if element_count(shape).and_then(|count| count.checked_mul(dtype.size())) == Some(bytes.len()) {
        return Ok(());
    }
    Err(ArrayError::Size { dtype, shape: shape.to_vec(), bytes: bytes.len() })
}

impl<'a> View<'a> {
    /// Borrows `elements`, which are in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: &'a [T]) -> Result<Self, ArrayError> {
        let (dtype, bytes) = (T::DTYPE, bytemuck::cast_slice(elements));
        check_size(dtype, shape, bytes)?;
        Ok(Self(Storage::Borrowed { dtype, shape: shape.into(), bytes }))
    }

    pub(crate) fn made(dtype: DType, shape: Shape, bytes: Arc<Lent>) -> Result<Self, ArrayError> {
        check_size(dtype, &shape, bytes.contents.bytes())?;
        Ok(Self(Storage::Made { dtype, shape, bytes }))
    }

    /// What stands for a tensor that has been taken away, or was never computed.
    pub(crate) fn blank() -> Self {
        Self(Storage::Borrowed { dtype: DType::U8, shape: [0][..].into(), bytes: &[] })
    }

    /// Its memory, if this run made it and nothing else holds it.
    pub(crate) fn as_own(&mut self) -> Option<&mut Slot> {
        let Storage::Made { bytes, .. } = &mut self.0 else { return None };
        Arc::get_mut(bytes).map(|lent| &mut lent.contents)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Storage::Shared(array) => array.dtype(),
            Storage::Borrowed { dtype, .. } | Storage::Made { dtype, .. } => *dtype,
        }
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Storage::Shared(array) => array.shape(),
            Storage::Borrowed { shape, .. } | Storage::Made { shape, .. } => shape,
        }
    }

    /// The elements, as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Shared(array) => array.bytes(),
            Storage::Borrowed { bytes, .. } => bytes,
            Storage::Made { bytes, .. } => bytes.contents.bytes(),
        }
    }

    /// The same tensor as an array. Borrowed elements are copied.
    pub fn into_array(self) -> Array {
        let (dtype, shape, bytes) = match self.0 {
            Storage::Shared(array) => return array,
            Storage::Borrowed { dtype, shape, bytes } => (dtype, shape, bytes.to_vec().into()),
            Storage::Made { dtype, shape, bytes } => {
                (dtype, shape, Bytes::from_owner(Owner(bytes)))
            }
        };
        Array::from_bytes(dtype, &shape, bytes).expect("its size was checked")
    }

    pub(crate) fn scalars(&self) -> impl Iterator<Item = Scalar> {
        let dtype = self.dtype();
        self.bytes().chunks_exact(dtype.size()).map(move |element| {
            let mut bits = [0; 8];
            bits[..element.len()].copy_from_slice(element);
            Scalar::from_bits(dtype, u64::from_le_bytes(bits))
        })
    }

    /// Its first element, which stands for an extent.
    pub(crate) fn extent(&self) -> i64 {
        self.scalars().next().map_or(0, Scalar::to_i64)
    }

    /// The same elements in another shape.
    pub(crate) fn reshaped(&self, shape: Shape) -> Result<Self, ArrayError> {
        match self.0 {
            Storage::Shared(ref array) => {
                Array::from_bytes(array.dtype(), &shape, array.bytes().clone()).map(Self::from)
            }
            Storage::Borrowed { dtype, bytes, .. } => {
                check_size(dtype, &shape, bytes)?;
                Ok(Self(Storage::Borrowed { dtype, shape, bytes }))
            }
            Storage::Made { dtype, ref bytes, .. } => Self::made(dtype, shape, bytes.clone()),
        }
    }
}

impl From<Array> for View<'_> {
    fn from(array: Array) -> Self {
        Self(Storage::Shared(array))
    }
}

impl From<&Array> for View<'_> {
    fn from(array: &Array) -> Self {
        array.clone().into()
    }
}
