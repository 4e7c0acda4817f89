//! Strings, sequences, maps and optionals, as ONNX Runtime's package has them.

use std::collections::HashMap;
use std::sync::Arc;

use numpy::{PyArray1, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyList, PyMapping, PyString, PyTuple};
use tenon::{Array, DType, Map, Strings, Value, ValuePort, ValueType};

use crate::arrays::{Tensor, to_numpy};
use crate::errors::{InputError, InternalError, raised};

fn unfit(name: &str, expected: &str, found: &Bound<PyAny>) -> PyErr {
    InputError::new_err(format!("input {name:?} must have {expected}, not {}", found.get_type()))
}

/// A value for each port, in order. An optional one may be left out.
pub fn inputs(ports: &[ValuePort], named: &[(PyBackedStr, Bound<PyAny>)]) -> PyResult<Vec<Value>> {
    if let Some((name, _)) =
        named.iter().find(|(name, _)| ports.iter().all(|own| own.name != **name))
    {
        return Err(unknown("input", name, ports));
    }
    let input = |ValuePort { name, ty, .. }: &ValuePort| match named
        .iter()
        .find(|(own, _)| **own == **name)
    {
        Some((_, given)) => value(name, ty, given),
        None if matches!(ty, ValueType::Optional(_)) => Ok(Value::Absent),
        None => Err(raised(tenon::InputError::Missing { names: vec![name.clone()] })),
    };
    ports.iter().map(input).collect()
}

/// The error for a name that none of `ports` has.
pub fn unknown(kind: &'static str, name: &str, ports: &[ValuePort]) -> PyErr {
    let known = ports.iter().map(|port| port.name.clone()).collect();
    raised(tenon::InputError::Unknown { kind, name: name.to_owned(), known })
}

fn value(name: &str, ty: &ValueType, given: &Bound<PyAny>) -> PyResult<Value> {
    match ty {
        ValueType::Tensor { dtype, .. } => tensor(name, *dtype, given),
        ValueType::Optional(_) if given.is_none() => Ok(Value::Absent),
        ValueType::Optional(element) => value(name, element, given),
        ValueType::Sequence(element) => {
            if !given.is_instance_of::<PyList>() && !given.is_instance_of::<PyTuple>() {
                return Err(unfit(name, "a list for a sequence", given));
            }
            let items = given.try_iter()?.map(|item| value(name, element, &item?));
            Ok(Value::Sequence(items.collect::<PyResult<_>>()?))
        }
        ValueType::Map { key, value } => {
            let map =
                given.cast::<PyMapping>().map_err(|_| unfit(name, "a dict for a map", given))?;
            let (keys, values) = (map.keys()?, map.values()?);
            let map = Map::new(tensor(name, *key, &keys)?, tensor(name, *value, &values)?);
            Ok(map.map_err(raised)?.into())
        }
        other => Err(InternalError::new_err(format!("input {name:?} has the type {other:?}"))),
    }
}

fn tensor(name: &str, dtype: DType, given: &Bound<PyAny>) -> PyResult<Value> {
    if dtype != DType::Str {
        return Ok(Tensor::new(name, given, || Some(dtype))?.to_array()?.into());
    }
    let py = given.py();
    let objects = match given.cast::<PyArrayDyn<Py<PyAny>>>() {
        Ok(array) if array.is_c_contiguous() => array.clone(),
        _ => py.import("tenon._arrays")?.call_method1("objects", (name, given))?.cast_into()?,
    };
    let text = |item: &Py<PyAny>| {
        let item = item.bind(py);
        let text = match item.cast::<PyString>() {
            Ok(text) => text.to_str().ok(),
            Err(_) => {
                item.cast::<PyBytes>().ok().and_then(|own| str::from_utf8(own.as_bytes()).ok())
            }
        };
        text.map(Arc::<str>::from).ok_or_else(|| unfit(name, "strings that UTF-8 can hold", item))
    };
    let items =
        objects.try_readonly()?.as_slice()?.iter().map(text).collect::<PyResult<Vec<_>>>()?;
    Ok(Strings::new(objects.shape(), items).map_err(raised)?.into())
}

/// A result as Python's value.
pub fn result<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Tensor(array) => to_numpy(py, array),
        Value::Strings(strings) => {
            let vector = PyArray1::from_vec(py, texts(py, strings));
            match strings.shape() {
                [_] => Ok(vector.into_any()),
                shape => Ok(vector.reshape(shape)?.into_any()),
            }
        }
        Value::Sequence(items) => {
            let (list, mut maps) = (PyList::empty(py), Maps::default());
            for item in items {
                match item {
                    Value::Map(map) => list.append(maps.dictionary(py, map)?)?,
                    other => list.append(result(py, other)?)?,
                }
            }
            Ok(list.into_any())
        }
        Value::Map(map) => Ok(Maps::default().dictionary(py, map)?.into_any()),
        Value::Absent => Ok(py.None().into_bound(py)),
        other => Err(InternalError::new_err(format!("Python has no value for {other}"))),
    }
}

/// Strings that are shared, as a classifier's labels are, become one object.
fn texts(py: Python, strings: &Strings) -> Vec<Py<PyAny>> {
    let new = |text: &str| PyString::new(py, text).into_any().unbind();
    if let [only] = strings.items() {
        return vec![new(only)];
    }
    let mut made = HashMap::new();
    let shared =
        |text: &Arc<str>| made.entry(text.as_ptr()).or_insert_with(|| new(text)).clone_ref(py);
    strings.items().iter().map(shared).collect()
}

fn number<'py>(py: Python<'py>, array: &Array, position: usize) -> PyResult<Bound<'py, PyAny>> {
    let scalar = array.get(position);
    Ok(match array.dtype() {
        dtype if dtype.is_float() => PyFloat::new(py, scalar.to_f64()).into_any(),
        DType::I64 => scalar.to_i64().into_pyobject(py)?.into_any(),
        _ => to_numpy(py, array)?.call_method1("item", (position,))?,
    })
}

/// The elements of a vector as Python's numbers or strings.
fn elements<'py>(py: Python<'py>, vector: &Value) -> PyResult<Vec<Bound<'py, PyAny>>> {
    match vector {
        Value::Tensor(array) => (0..array.len()).map(|at| number(py, array, at)).collect(),
        Value::Strings(strings) => {
            Ok(texts(py, strings).into_iter().map(|text| text.into_bound(py)).collect())
        }
        other => Err(InternalError::new_err(format!("a map holds {other}"))),
    }
}

/// The maps of one sequence, which usually share their keys.
#[derive(Default)]
struct Maps<'a, 'py> {
    source: Option<&'a Value>,
    keys: Vec<Bound<'py, PyAny>>,
}

impl<'a, 'py> Maps<'a, 'py> {
    fn dictionary(&mut self, py: Python<'py>, map: &'a Map) -> PyResult<Bound<'py, PyDict>> {
        if !self.source.is_some_and(|source| std::ptr::eq(source, map.keys())) {
            (self.source, self.keys) = (Some(map.keys()), elements(py, map.keys())?);
        }
        let dictionary = PyDict::new(py);
        let mut entries = self.keys.iter().zip(elements(py, map.values())?);
        entries.try_for_each(|(key, value)| dictionary.set_item(key, value))?;
        Ok(dictionary)
    }
}
