//! Conversions between [`Array`] and the arrays of the `ndarray` crate.

use std::borrow::Cow;

use ndarray::{ArrayD, ArrayView, ArrayViewD, CowArray, Dimension, IxDyn};

use crate::{Array, ArrayError, Element};

/// Takes over the elements without copying them, if they are in row-major order.
impl<T: Element, D: Dimension> From<ndarray::Array<T, D>> for Array {
    fn from(array: ndarray::Array<T, D>) -> Array {
        let (shape, count) = (array.shape().to_vec(), array.len());
        let elements = if array.is_standard_layout() {
            let (mut elements, offset) = array.into_raw_vec_and_offset();
            elements.drain(..offset.unwrap_or(0));
            elements.truncate(count);
            elements
        } else {
            array.iter().copied().collect()
        };
        Array::from_vec(&shape, elements)
            .expect("an ndarray has as many elements as its shape says")
    }
}

/// Copies the elements in row-major order.
impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Array {
    fn from(view: ArrayView<'_, T, D>) -> Array {
        view.as_standard_layout().into_owned().into()
    }
}

impl Array {
    /// The elements as an `ndarray`, borrowed unless they are unaligned.
    pub fn to_ndarray<T: Element>(&self) -> Result<CowArray<'_, T, IxDyn>, ArrayError> {
        let array = match self.elements()? {
            Cow::Borrowed(elements) => {
                ArrayViewD::from_shape(self.shape(), elements).map(CowArray::from)
            }
            Cow::Owned(elements) => {
                ArrayD::from_shape_vec(self.shape(), elements).map(CowArray::from)
            }
        };
        array.map_err(|_| ArrayError::Memory { dtype: self.dtype(), shape: self.shape().to_vec() })
    }
}
