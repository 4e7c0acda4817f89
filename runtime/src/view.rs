//! Tensors that may be borrowed.

use tenon_tensor::{Array, ArrayError, DType, Element, Scalar, element_count};

/// A tensor that a run reads where it is: elements borrowed from the caller, or a shared [`Array`].
#[derive(Clone, Debug)]
pub struct View<'a>(Storage<'a>);

#[derive(Clone, Debug)]
enum Storage<'a> {
    Shared(Array),
    Borrowed { dtype: DType, shape: Vec<usize>, bytes: &'a [u8] },
}

impl<'a> View<'a> {
    /// Borrows `elements`, which are in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: &'a [T]) -> Result<Self, ArrayError> {
        let (dtype, shape, bytes) = (T::DTYPE, shape.to_vec(), bytemuck::cast_slice(elements));
        if element_count(&shape) != Some(elements.len()) {
            return Err(ArrayError::Size { dtype, shape, bytes: bytes.len() });
        }
        Ok(Self(Storage::Borrowed { dtype, shape, bytes }))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Storage::Shared(array) => array.dtype(),
            Storage::Borrowed { dtype, .. } => *dtype,
        }
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Storage::Shared(array) => array.shape(),
            Storage::Borrowed { shape, .. } => shape,
        }
    }

    /// The elements, as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Shared(array) => array.bytes(),
            Storage::Borrowed { bytes, .. } => bytes,
        }
    }

    /// The same tensor as an array. Borrowed elements are copied.
    pub fn into_array(self) -> Array {
        match self.0 {
            Storage::Shared(array) => array,
            Storage::Borrowed { dtype, shape, bytes } => {
                Array::from_bytes(dtype, &shape, bytes.to_vec().into())
                    .expect("its size was checked")
            }
        }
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
    pub(crate) fn reshaped(&self, shape: Vec<usize>) -> Result<Self, ArrayError> {
        match self.0 {
            Storage::Shared(ref array) => {
                Array::from_bytes(array.dtype(), &shape, array.bytes().clone()).map(Self::from)
            }
            Storage::Borrowed { dtype, bytes, .. } => {
                if element_count(&shape) != Some(bytes.len() / dtype.size()) {
                    return Err(ArrayError::Size { dtype, shape, bytes: bytes.len() });
                }
                Ok(Self(Storage::Borrowed { dtype, shape, bytes }))
            }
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
