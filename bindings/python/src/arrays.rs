//! NumPy's arrays as tensors, and back.

use std::ffi::c_int;
use std::ptr;

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use tenon::{Array, DType, View};

use crate::errors::{InputError, InternalError, raised};

/// The types that other packages add to NumPy are numbered from here.
const FIRST_USER_TYPE: c_int = 256;
/// A result up to this size is copied, which costs less than the next run's getting another buffer.
const MOST_COPIED_BYTES: usize = 4096;

fn element_type(descriptor: &Bound<PyArrayDescr>) -> Option<DType> {
    if descriptor.num() >= FIRST_USER_TYPE {
        return DType::from_name(descriptor.typeobj().name().ok()?.to_str().ok()?);
    }
    Some(match (descriptor.kind(), descriptor.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        _ => return None,
    })
}

fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; DType::ALL.len()];
    let unknown = || InternalError::new_err(format!("NumPy has no type for {dtype}"));
    let position = DType::ALL.iter().position(|&own| own == dtype).ok_or_else(unknown)?;
    let known = KNOWN[position].get_or_try_init(py, || {
        let found = py.import("tenon._arrays")?.call_method1("dtype_named", (dtype.name(),))?;
        let found = found.cast_into::<PyArrayDescr>()?;
        if found.itemsize() == dtype.size() { Ok(found.unbind()) } else { Err(unknown()) }
    })?;
    Ok(known.bind(py).clone())
}

/// The address of an array's first element.
fn start(array: &Bound<PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is that of an array which `array` keeps alive.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// An array whose elements lie as tenon reads them.
pub struct Tensor<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
}

impl<'py> Tensor<'py> {
    fn as_it_is(value: &Bound<'py, PyAny>) -> Option<Self> {
        let array = value.cast_exact::<PyUntypedArray>().ok()?;
        let descriptor = array.dtype();
        let dtype = element_type(&descriptor).filter(|own| own.size() == descriptor.itemsize())?;
        let is_plain = array.is_c_contiguous() && descriptor.is_native_byteorder() != Some(false);
        is_plain.then(|| Self { array: array.clone(), dtype })
    }

    /// The value of the input `name`. Python's own numbers take the type that is `expected`.
    pub fn new(
        name: &str,
        value: &Bound<'py, PyAny>,
        expected: impl FnOnce() -> Option<DType>,
    ) -> PyResult<Self> {
        if let Some(tensor) = Self::as_it_is(value) {
            return Ok(tensor);
        }
        let arguments = (name, value, expected().map(DType::name));
        let array = value.py().import("tenon._arrays")?.call_method1("contiguous", arguments)?;
        Self::as_it_is(&array).ok_or_else(|| match array.getattr("dtype") {
            Ok(dtype) => InputError::new_err(format!(
                "input {name:?} holds {dtype}, which is no number type of tenon's"
            )),
            Err(fault) => fault,
        })
    }

    /// Its elements, where they are.
    pub fn view(&self) -> PyResult<View<'_>> {
        // Python code may have changed the array's shape and type since they were looked at.
        let Some(Self { array, dtype }) =
            Self::as_it_is(&self.array).filter(|own| own.dtype == self.dtype)
        else {
            return Err(InputError::new_err("an input was changed while it was being read"));
        };
        let bytes = match array.len() * dtype.size() {
            0 => &[],
            // SAFETY: a contiguous array has this many bytes, and `self` holds a reference to it, with
            // which NumPy neither frees nor resizes it. That no other thread writes to it meanwhile
            // is asked of the caller, as it is by NumPy's own functions that release the GIL.
            length => unsafe { std::slice::from_raw_parts(start(&array), length) },
        };
        View::from_bytes(dtype, array.shape(), bytes).map_err(raised)
    }

    /// A copy, which later changes of the array do not reach.
    pub fn to_array(&self) -> PyResult<Array> {
        Ok(self.view()?.into_array())
    }
}

/// Copies of named arrays, each of which may have a port to take its type from.
pub fn copied(named: &Bound<PyDict>, ports: &[tenon::Port]) -> PyResult<Vec<(String, Array)>> {
    let copy = |(name, value): (Bound<PyAny>, Bound<PyAny>)| {
        let name: String = name.extract()?;
        let array = Tensor::new(&name, &value, || type_of(ports, &name))?.to_array()?;
        Ok((name, array))
    };
    named.copy()?.iter().map(copy).collect()
}

/// The element type of the port with this name.
pub fn type_of(ports: &[tenon::Port], name: &str) -> Option<DType> {
    ports.iter().find(|port| port.name == name).map(|port| port.ty.dtype)
}

/// A new array of the tensor's type and shape, over `elements` or else over memory of its own.
///
/// # Safety
/// `elements` is null, or has the tensor's size and outlives the array.
unsafe fn new_array<'py>(
    py: Python<'py>,
    tensor: &Array,
    elements: *mut u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let (shape, descriptor) = (tensor.shape(), descriptor(py, tensor.dtype())?);
    let flags = if elements.is_null() { 0 } else { npyffi::NPY_ARRAY_WRITEABLE };
    // SAFETY: NumPy takes over the reference to the descriptor, only reads and checks the extents,
    // whose type has the size of its own, and gives a new reference to an array or else null.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            ptr::null_mut(),
            elements.cast(),
            flags,
            ptr::null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// A copy of a tensor.
pub fn to_numpy<'py>(py: Python<'py>, tensor: &Array) -> PyResult<Bound<'py, PyAny>> {
    let bytes = tensor.bytes();
    // SAFETY: the array is new, and has as many elements of the same size.
    unsafe {
        let array = new_array(py, tensor, ptr::null_mut())?;
        ptr::copy_nonoverlapping(bytes.as_ptr(), start(&array), bytes.len());
        Ok(array.into_any())
    }
}

/// Keeps the elements of an array alive.
#[pyclass(frozen, module = "tenon._native")]
struct Elements(Array);

/// An array over the elements of a result, which [`tenon::Outputs::hand_over`] has found unshared.
pub fn given_up(py: Python<'_>, tensor: Array) -> PyResult<Bound<'_, PyAny>> {
    if tensor.bytes().len() <= MOST_COPIED_BYTES {
        return to_numpy(py, &tensor);
    }
    let owner = Bound::new(py, Elements(tensor))?;
    let tensor = &owner.get().0;
    // SAFETY: the elements are in a run's own writable buffer, which no Rust code reads again before
    // `owner` is dropped. The array takes over the reference to that, whether or not the call succeeds.
    unsafe {
        let array = new_array(py, tensor, tensor.bytes().as_ptr().cast_mut())?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) {
            0 => Ok(array.into_any()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
