//! From maps to tensors, and back.

use super::scores::{labels, samples};
use crate::converter::items;
use crate::converter::prelude::*;
use crate::host;
use crate::item::Item;
use crate::shared::lookup::position_among;

/// The keys and the values of the first input.
fn entries<'f>(n: &Node<'f>) -> Result<[Value<'f>; 2], Fault> {
    match n.item(0) {
        Item::Map(keys, values) => Ok([keys, values].map(|id| n.builder.value(id))),
        _ => Err(Fault::Here("its input must be a map".into())),
    }
}

/// A row of `filling` with each value at its position. The position `width` is for what is left out.
fn placed<'f>(
    positions: Value<'f>,
    values: Value<'f>,
    width: &Dim,
    filling: Value<'f>,
) -> Value<'f> {
    let row = filling
        .broadcast_to(&[width + 1])
        .apply_with(ops::ScatterElements::new(), &[positions, values]);
    row.slice(0, 0, width).unsqueeze(0)
}

fn dict_vectorizer<'f>(n: &Node<'f>) -> One<'f> {
    let [keys, values] = entries(n)?;
    let vocabulary = match keys.dtype() {
        DType::Str => n.required("string_vocabulary", Node::strings)?,
        _ => Array::vector(n.required("int64_vocabulary", Node::ints)?),
    };
    Ok(placed(
        position_among(&vocabulary, keys)?,
        values,
        &vocabulary.len().into(),
        values.like(0.0),
    ))
}

fn cast_map<'f>(n: &Node<'f>) -> One<'f> {
    let [keys, values] = entries(n)?;
    require!(keys.dtype() == DType::I64, "its keys must be int64, but are {}", keys.dtype());
    let dtype = n.choice(
        "cast_to",
        &[("TO_FLOAT", DType::F32), ("TO_STRING", DType::Str), ("TO_INT64", DType::I64)],
    );
    let converted = |x: Value<'f>| match (x.dtype(), dtype) {
        (DType::Str, DType::Str) => x,
        (DType::Str, _) => n.on_host(host::Parse::new(dtype), &[x]),
        (_, DType::Str) => n.on_host(host::Format::new(), &[x]),
        _ => x.cast(dtype),
    };
    if n.choice("map_form", &[("DENSE", true), ("SPARSE", false)]) {
        return Ok(converted(values)
            .rows_at(keys.apply(ops::Sort::positions(0, true)))
            .unsqueeze(0));
    }
    let width = Dim::from(n.count("max_map").unwrap_or(1));
    let zero = converted(n.builder.scalar(DType::I64, 0.0));
    Ok(placed(n.below("the keys", keys, &width), converted(values), &width, zero))
}

fn zip_map(n: &Node) -> Result<Vec<Item>, Fault> {
    let (keys, rows) = (labels(n, "classlabels_int64s")?, samples(n)?);
    let columns = rows.dim(1);
    require!(
        columns.as_const().is_none_or(|own| own == keys.len() as i64),
        "it has {} keys for {columns} columns",
        keys.len()
    );
    let rows = rows.reshape(&[rows.dim(0), keys.len().into()]);
    Ok(vec![Item::Maps(keys, rows.id())])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("CastMap", 1, "cast_to map_form max_map", cast_map),
    one("DictVectorizer", 1, "int64_vocabulary string_vocabulary", dict_vectorizer),
    items("ZipMap", 1, "classlabels_int64s classlabels_strings", zip_map),
];
