//! Scaling, filling and choosing features.

use super::scores::samples;
use crate::converter::prelude::*;

/// One number for all the features of `x`, or one for each.
fn per_feature<'f>(what: &str, numbers: Array, x: Value<'f>) -> One<'f> {
    let (count, numbers) = (numbers.len(), x.builder().constant(numbers).cast(x.dtype()));
    if count == 1 {
        return Ok(numbers.reshape(&[]));
    }
    let features = x.dim(-1);
    require!(
        features.as_const().is_none_or(|own| own == count as i64),
        "it has {count} {what} for {features} features"
    );
    Ok(numbers)
}

fn scaler<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
    let listed = |name, default| {
        per_feature(name, Array::vector(n.floats(name).unwrap_or(vec![default])), x)
    };
    Ok(((x - listed("offset", 0.0)?) * listed("scale", 1.0)?).cast(DType::F32))
}

fn imputer<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let (stays, filling) = if x.dtype().is_float() {
        let missing = n.float_or("replaced_value_float", 0.0);
        let stays = if missing.is_nan() { !x.unary(ops::UnaryKind::IsNan) } else { x.ne(missing) };
        (stays, Array::vector(n.required("imputed_value_floats", Node::floats)?))
    } else {
        let stays = x.cast(DType::I64).ne(n.int("replaced_value_int64").unwrap_or(0));
        (stays, Array::vector(n.required("imputed_value_int64s", Node::ints)?))
    };
    Ok(stays.select(x, per_feature("values", filling, x)?))
}

fn normalizer<'f>(n: &Node<'f>) -> One<'f> {
    type Norm = for<'f> fn(Value<'f>) -> Value<'f>;
    let norms: [(&str, Norm); 3] = [
        ("MAX", |x| x.max(&[1])),
        ("L1", |x| x.abs().sum(&[1])),
        ("L2", |x| (x * x).sum(&[1]).sqrt()),
    ];
    let x = samples(n)?.cast(DType::F32);
    let norm = n.choice("norm", &norms)(x);
    Ok((x / norm.ne(0.0).select(norm, 1.0)).reshape(&n.input(0).shape()))
}

fn binarizer<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let compared = if x.dtype().is_float() { x.widen() } else { x.cast(DType::F64) };
    Ok(compared.gt(n.float_or("threshold", 0.0)).cast(x.dtype()))
}

fn extractor<'f>(n: &Node<'f>) -> One<'f> {
    let [x, columns] = n.inputs();
    let chosen = x.take(n.below("the indices", columns.flatten(), &x.dim(-1)), -1);
    Ok(if x.rank() == 1 { chosen.unsqueeze(0) } else { chosen })
}

fn vectorizer<'f>(n: &Node<'f>) -> One<'f> {
    let (inputs, widths) = (n.inputs_from(0), n.required("inputdimensions", Node::ints)?);
    require!(
        widths.len() == inputs.len() && widths.iter().all(|&width| width >= 0),
        "inputdimensions must have a size for each input"
    );
    let part = |(x, width): (Value<'f>, i64)| {
        let rows = if x.rank() < 2 {
            x.reshape(&[Dim::ONE, x.size()])
        } else {
            x.merge_axes(1, x.rank() - 1)
        };
        rows.cast(DType::F32).pad(1, 0, Dim::from(width) - rows.dim(1), 0.0)
    };
    Ok(n.builder.concatenate(&inputs.into_iter().zip(widths).map(part).collect::<Vec<_>>(), 1))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("ArrayFeatureExtractor", 1, "", extractor),
    one("Binarizer", 1, "threshold", binarizer),
    one("FeatureVectorizer", 1, "inputdimensions", vectorizer),
    one("Imputer", 1, "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", imputer),
    one("Normalizer", 1, "norm", normalizer),
    one("Scaler", 1, "offset scale", scaler),
];
