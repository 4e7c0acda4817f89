//! Counting n-grams of token numbers.

use crate::converter::prelude::*;

/// Skips are built one by one, so their number is limited.
const MOST_SKIPS: i64 = 256;

/// How often each row of `grams` occurs in each row of `tokens`, with its items `spacing` apart.
fn occurrences<'f>(tokens: Value<'f>, grams: Value<'f>, spacing: i64) -> Value<'f> {
    let (builder, length) = (tokens.builder(), grams.dim(1));
    let starts = (tokens.dim(1) - (&length - 1) * spacing).maximum(0);
    let candidates =
        tokens.take(builder.iota(&starts).unsqueeze(1) + builder.iota(&length) * spacing, 1);
    let matches = candidates.unsqueeze(2).eq(grams).reduce(ops::ReduceKind::All, &[3], false);
    matches.cast(DType::F32).reduce(ops::ReduceKind::Sum, &[1], false)
}

fn tf_idf<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0).cast(DType::I64);
    let tokens = if x.rank() == 1 { x.unsqueeze(0) } else { x };
    let (pool, starts, places) = (
        n.required("pool_int64s", Node::ints)?,
        n.required("ngram_counts", Node::ints)?,
        n.required("ngram_indexes", Node::ints)?,
    );
    let lengths =
        n.required("min_gram_length", Node::count)?..=n.required("max_gram_length", Node::count)?;
    let skips = n.required("max_skip_count", Node::int)?;
    require!(
        (0..=MOST_SKIPS).contains(&skips),
        "max_skip_count must be from 0 to the limit of {MOST_SKIPS}"
    );

    let ends = starts.iter().skip(1).copied().chain([pool.len() as i64]);
    let pool = n.builder.constant(Array::vector(pool));
    let mut counts = Vec::new();
    for (length, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
        let items = pool.slice(0, start, end);
        let grams = items.reshape(&[items.size().floor_div(length), length.into()]);
        let spacings = 1..=if length == 1 { 1 } else { skips + 1 };
        let none = n.builder.full(&[tokens.dim(0), grams.dim(0)], DType::F32, 0.0);
        let found = spacings
            .filter(|_| lengths.contains(&length))
            .map(|spacing| occurrences(tokens, grams, spacing));
        counts.push(found.fold(none, |total, more| total + more));
    }
    let counts = n.builder.concatenate(&counts, 1);
    let weights = n
        .floats("weights")
        .map_or(counts.like(1.0), |weights| n.builder.constant(Array::vector(weights)));
    let values = match n
        .choice("mode", &[("TF", None), ("IDF", Some(1.0)), ("TFIDF", Some(f64::INFINITY))])
    {
        Some(most) => counts.minimum(most) * weights,
        None => counts,
    };
    let width = places.iter().max().map_or(Dim::ZERO, |&last| Dim::from(last) + 1);
    let places = n.builder.constant(Array::vector(places)).broadcast_to(&values.shape());
    let add = ops::ScatterElements { axis: 1, reduction: ops::ScatterMode::Add };
    let rows =
        n.builder.full(&[tokens.dim(0), width], DType::F32, 0.0).apply_with(add, &[places, values]);
    Ok(if x.rank() == 1 { rows.squeeze(0) } else { rows })
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("TfIdfVectorizer", 9, "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights", tf_idf),
];
