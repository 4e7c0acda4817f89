//! Values of any kind as JSON.
//!
//! A tensor is nested arrays, a sequence is an array, a map is an object, and an absent optional is
//! `null`. JSON has no NaN or infinity, so those are the strings `"NaN"`, `"Infinity"` and `"-Infinity"`.

use std::path::Path;

use serde_json::Value as Json;

use crate::files::{self, Access, FileError};
use crate::{Array, DType, Map, Scalar, Strings, Value, ValueType};

pub(super) fn is_json(path: &Path) -> bool {
    files::has_extension(path, "json")
}

/// The value of this type that a file holds.
pub(super) fn read(path: &Path, ty: &ValueType) -> Result<Value, FileError> {
    let json = serde_json::from_slice(&files::contents(path, Access::Read)?)
        .map_err(|fault| fault.to_string());
    json.and_then(|json| value(&json, ty)).map_err(|reason| FileError::Contents {
        path: path.to_owned(),
        format: "JSON",
        reason: format!("{reason}, in a value of type {ty}"),
    })
}

fn value(json: &Json, ty: &ValueType) -> Result<Value, String> {
    match (ty, json) {
        (ValueType::Optional(_), Json::Null) => Ok(Value::Absent),
        (ValueType::Optional(element), _) => value(json, element),
        (ValueType::Sequence(element), Json::Array(items)) => items
            .iter()
            .map(|item| value(item, element))
            .collect::<Result<_, _>>()
            .map(Value::Sequence),
        (&ValueType::Map { key, value }, Json::Object(entries)) => {
            let keys: Vec<Json> = entries.keys().map(|own| Json::from(&**own)).collect();
            let keys = tensor(key, &[keys.len()], keys.iter().collect())?;
            let values = tensor(value, &[entries.len()], entries.values().collect())?;
            Map::new(keys, values).map(Value::from).map_err(|fault| fault.to_string())
        }
        (ValueType::Tensor { dtype, shape: declared }, _) => {
            let (mut shape, mut elements) = (Vec::new(), vec![json]);
            while let Some(Json::Array(first)) = elements.first().copied() {
                let rows = elements
                    .iter()
                    .map(|row| row.as_array().filter(|own| own.len() == first.len()));
                let rows: Option<Vec<_>> = rows.collect();
                shape.push(first.len());
                elements = rows
                    .ok_or("the rows of a tensor differ in length")?
                    .into_iter()
                    .flatten()
                    .collect();
            }
            // Nothing shows the extents within an empty array.
            let within =
                declared.iter().flatten().skip(shape.len()).filter(|_| elements.is_empty());
            shape.extend(within.map(|extent| extent.as_const().unwrap_or(0) as usize));
            tensor(*dtype, &shape, elements)
        }
        (ValueType::Map { .. }, _) => Err("a map must be an object".to_owned()),
        _ => Err("a sequence must be an array".to_owned()),
    }
}

fn tensor(dtype: DType, shape: &[usize], elements: Vec<&Json>) -> Result<Value, String> {
    let misfit = |json: &Json| format!("{:.40} is no {dtype}", json.to_string());
    let made = if dtype == DType::Str {
        let texts = elements.iter().map(|json| json.as_str().ok_or_else(|| misfit(json)));
        Strings::new(shape, texts.collect::<Result<Vec<_>, _>>()?).map(Value::from)
    } else {
        let numbers = elements.iter().map(|json| number(json, dtype).ok_or_else(|| misfit(json)));
        let numbers = numbers.collect::<Result<Vec<_>, _>>()?;
        Array::from_fn(dtype, shape, |position| numbers[position]).map(Value::from)
    };
    made.map_err(|fault| fault.to_string())
}

fn number(json: &Json, dtype: DType) -> Option<Scalar> {
    let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    match dtype {
        DType::Bool => json.as_bool().map(Scalar::from),
        DType::F32 => text.parse::<f32>().ok().map(Scalar::from),
        _ if dtype.is_float() => text.parse::<f64>().ok().map(Scalar::from),
        _ => Some(Scalar::from_i64(dtype, text.parse::<i128>().ok()? as i64))
            .filter(|own| own.to_string() == text),
    }
}

/// Every element of a tensor.
fn elements(tensor: &Value) -> Vec<Json> {
    let number = |number: Scalar| match number.to_f64() {
        _ if number.dtype() == DType::Bool => number.get::<bool>().into(),
        value if value.is_nan() => "NaN".into(),
        value if value.is_infinite() => if value > 0.0 { "Infinity" } else { "-Infinity" }.into(),
        value => number.to_string().parse().map_or_else(|_| value.into(), Json::Number),
    };
    match tensor {
        Value::Tensor(array) => array.scalars().map(number).collect(),
        Value::Strings(strings) => strings.items().iter().map(|text| Json::from(&**text)).collect(),
        _ => Vec::new(),
    }
}

fn nested(shape: &[usize], elements: &mut dyn Iterator<Item = Json>) -> Json {
    match shape.split_first() {
        Some((&extent, inner)) => (0..extent).map(|_| nested(inner, elements)).collect(),
        None => elements.next().unwrap_or_default(),
    }
}

pub(super) fn written(value: &Value) -> Json {
    match (value, value.tensor_type()) {
        (_, Some((_, shape))) => nested(shape, &mut elements(value).into_iter()),
        (Value::Sequence(items), _) => items.iter().map(written).collect(),
        (Value::Map(map), _) => {
            let keys = elements(map.keys())
                .into_iter()
                .map(|key| key.as_str().map_or_else(|| key.to_string(), str::to_owned));
            keys.zip(elements(map.values())).collect()
        }
        _ => Json::Null,
    }
}
