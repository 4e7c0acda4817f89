//! Replacing labels and categories.

use crate::converter::prelude::*;
use crate::shared::lookup::position_among;

/// The value at the position of each input among `keys`, or else the node's default for such values.
fn translated<'f>(n: &Node<'f>, keys: &Array, values: Array) -> One<'f> {
    require!(keys.len() == values.len(), "it has {} keys, but {} values", keys.len(), values.len());
    let default = match (n.tensor("default_tensor")?, values.dtype()) {
        (Some(default), dtype) => {
            require!(
                default.dtype() == dtype && default.len() == 1,
                "its default must be one {dtype}"
            );
            default
        }
        (None, DType::Str) => {
            n.string("default_string").unwrap_or_else(|| n.strings_of(&[], &["_Unused".to_owned()]))
        }
        (None, dtype) if dtype.is_float() => Array::scalar(n.float_or("default_float", -0.0)),
        (None, _) => Array::scalar(n.int("default_int64").unwrap_or(-1)),
    };
    let values = n.builder.constant(values).flatten();
    let table = n
        .builder
        .concatenate(&[values, n.builder.constant(default).flatten().cast(values.dtype())], 0);
    Ok(table.rows_at(position_among(keys, n.input(0))?))
}

/// Translates strings to their integers, or integers to their strings.
fn either_way<'f>(n: &Node<'f>, strings: Array, integers: Array) -> One<'f> {
    match n.input(0).dtype() {
        DType::Str => translated(n, &strings, integers),
        _ => translated(n, &integers, strings),
    }
}

fn label_encoder<'f>(n: &Node<'f>) -> One<'f> {
    if let Some(classes) = n.strings("classes_strings") {
        let positions = Array::vector((0..classes.len() as i64).collect());
        return either_way(n, classes, positions);
    }
    let listed = |what: &str| {
        let lists = [
            n.tensor(&format!("{what}_tensor"))?,
            n.strings(&format!("{what}_strings")),
            n.ints(&format!("{what}_int64s")).map(Array::vector),
            n.floats(&format!("{what}_floats")).map(Array::vector),
        ];
        let longest = lists.into_iter().flatten().max_by_key(Array::len);
        longest.ok_or_else(|| Fault::Here(format!("it has no {what}")))
    };
    translated(n, &listed("keys")?, listed("values")?)
}

fn category_mapper<'f>(n: &Node<'f>) -> One<'f> {
    let integers = Array::vector(n.required("cats_int64s", Node::ints)?);
    either_way(n, n.required("cats_strings", Node::strings)?, integers)
}

fn one_hot<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let (categories, sought) = match x.dtype() {
        DType::Str => (n.required("cats_strings", Node::strings)?, x),
        _ => (Array::vector(n.required("cats_int64s", Node::ints)?), x.cast(DType::I64)),
    };
    let count = Dim::from(categories.len());
    let mut positions = position_among(&categories, sought)?;
    if x.dtype().is_float() {
        // NaN would be cast to 0, which may be a category.
        positions = (!x.unary(ops::UnaryKind::IsNan)).select(positions, &count);
    }
    if n.int("zeros") == Some(0) {
        positions = n.below("the category, which it does not list,", positions, &count);
    }
    Ok(positions.unsqueeze(-1).eq(n.builder.iota(&count)).cast(DType::F32))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("CategoryMapper", 1, "cats_int64s cats_strings default_int64 default_string", category_mapper),
    one("LabelEncoder", 1, "classes_strings default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor", label_encoder),
    one("OneHotEncoder", 1, "cats_int64s cats_strings zeros", one_hot),
];
