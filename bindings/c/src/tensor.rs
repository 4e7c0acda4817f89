//! Tensors and their types, as C sees them.

use std::ffi::{CString, c_char, c_void};

use tenon_runtime::{Array, DType, View};

use crate::pointers::{items, text};
use crate::status::{Outcome, bad_input, c_string};

/// A tensor with its name. It owns nothing that it points to.
#[repr(C)]
pub struct TenonTensor {
    /// The name of an input or an output.
    pub name: *const c_char,
    /// The element type as Relay text and NumPy name it, such as "float32", "int64" or "bool".
    pub dtype: *const c_char,
    /// The number of axes.
    pub rank: usize,
    /// The extent of each. In a model's description, one that varies is -1.
    pub shape: *const i64,
    /// The elements, in row-major order. In a model's description it is NULL.
    pub data: *const c_void,
    /// The size of all the elements.
    pub bytes: usize,
}

impl TenonTensor {
    /// Its name and its elements, where they are.
    ///
    /// # Safety
    /// Its pointers keep to the header's rules.
    pub(crate) unsafe fn view(&self) -> Outcome<(&str, View<'_>)> {
        // SAFETY: the caller undertakes that.
        let (name, dtype, shape, bytes) = unsafe {
            (
                text(self.name, "an input's name")?,
                text(self.dtype, "an input's dtype")?,
                items(self.shape, self.rank, "an input's shape")?,
                items(self.data.cast::<u8>(), self.bytes, "an input's data")?,
            )
        };
        let fault = |reason: String| bad_input(format!("input {name:?}: {reason}"));
        let dtype = DType::from_name(dtype)
            .ok_or_else(|| fault(format!("there is no element type {dtype:?}")))?;
        let extent =
            |&own: &i64| usize::try_from(own).map_err(|_| fault(format!("an extent is {own}")));
        let shape = shape.iter().map(extent).collect::<Outcome<Vec<_>>>()?;
        Ok((name, View::from_bytes(dtype, &shape, bytes).map_err(|own| fault(own.to_string()))?))
    }
}

/// What a [`TenonTensor`] that the library gives out points to.
pub struct Described {
    name: CString,
    dtype: CString,
    shape: Vec<i64>,
    elements: Option<Array>,
}

impl Described {
    pub fn port(name: &str, dtype: DType, shape: impl Iterator<Item = Option<i64>>) -> Self {
        let shape = shape.map(|extent| extent.unwrap_or(-1)).collect();
        Self { name: c_string(name), dtype: c_string(dtype.name()), shape, elements: None }
    }

    pub fn result(name: &str, array: &Array) -> Outcome<Self> {
        let (dtype, shape) = (array.dtype(), array.shape());
        // A constant lies where its file had it, and C may not read it there.
        let elements = if array.bytes().as_ptr().addr().is_multiple_of(dtype.size()) {
            array.clone()
        } else {
            let mut room = vec![0; array.bytes().len() + dtype.size()];
            let start = room.as_ptr().align_offset(dtype.size());
            let place = start..start + array.bytes().len();
            room[place.clone()].copy_from_slice(array.bytes());
            let room = Array::vector(room);
            Array::from_bytes(dtype, shape, room.bytes().slice(place)).map_err(bad_input)?
        };
        let shape = shape.iter().map(|&extent| Some(extent as i64));
        Ok(Self { elements: Some(elements), ..Self::port(name, dtype, shape) })
    }
}

/// The one at `index`.
pub fn tensor_at(all: &[Described], index: usize) -> Outcome<TenonTensor> {
    let missing = || bad_input(format!("the index is {index}, and there are {}", all.len()));
    let Described { name, dtype, shape, elements } = all.get(index).ok_or_else(missing)?;
    let bytes = elements.as_ref().map(Array::bytes);
    Ok(TenonTensor {
        name: name.as_ptr(),
        dtype: dtype.as_ptr(),
        rank: shape.len(),
        shape: shape.as_ptr(),
        data: bytes.map_or(std::ptr::null(), |own| own.as_ptr().cast()),
        bytes: bytes.map_or(0, |own| own.len()),
    })
}
