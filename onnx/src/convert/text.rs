//! Counting n-grams of tokens, which are numbers or strings.

use std::collections::BTreeMap;

use crate::converter::prelude::*;
use crate::shared::lookup::looked_up;

/// Skips and lengths are built one by one, so their number is limited.
const MOST_SKIPS: i64 = 256;
const LONGEST_GRAM: usize = 64;
/// Each has a weight, so a short file could otherwise ask for any amount of memory.
const MOST_COLUMNS: i64 = 1 << 26;

/// The n-grams as a tree. Each distinct beginning has a number among those of its length.
#[derive(Default)]
struct Grams {
    /// The number of each token.
    tokens: BTreeMap<i64, i64>,
    /// For each length from 1, the number of a beginning by its key.
    beginnings: Vec<BTreeMap<i64, i64>>,
    /// For each length from 1, the column of each whole gram by its number.
    columns: Vec<BTreeMap<i64, i64>>,
}

/// The number of a key, which is the next if it has none yet.
fn numbered(numbers: &mut BTreeMap<i64, i64>, key: i64) -> i64 {
    let next = numbers.len() as i64;
    *numbers.entry(key).or_insert(next)
}

impl Grams {
    fn new(grams: &[(&[i64], i64)]) -> Result<Self, TypeError> {
        let mut own = Self::default();
        grams
            .iter()
            .flat_map(|(gram, _)| *gram)
            .for_each(|&token| _ = numbered(&mut own.tokens, token));
        let longest = grams.iter().map(|(gram, _)| gram.len()).max().unwrap_or(0);
        require!(
            longest <= LONGEST_GRAM,
            "its n-grams are longer than the limit of {LONGEST_GRAM}"
        );
        own.beginnings.resize_with(longest, BTreeMap::new);
        own.columns.resize_with(longest, BTreeMap::new);
        let radix = own.radix();
        for (gram, column) in grams {
            let mut number = own.tokens[&gram[0]];
            for (token, beginnings) in gram.iter().zip(&mut own.beginnings).skip(1) {
                number = numbered(beginnings, number * radix + own.tokens[token]);
            }
            require!(
                own.columns[gram.len() - 1].insert(number, *column).is_none(),
                "its pool has an n-gram twice"
            );
        }
        Ok(own)
    }

    /// A beginning's key is the number of the one before it times this, plus the number of its last token.
    fn radix(&self) -> i64 {
        self.tokens.len() as i64 + 1
    }

    /// For each length and each place in the rows of `tokens`, the column of the gram that starts there
    /// with its items `spacing` apart, or else `none`. Single tokens are left out unless that is 1.
    fn columns_in<'f>(&self, tokens: Value<'f>, spacing: i64, none: i64) -> Vec<Value<'f>> {
        let (mut numbers, mut found, unknown) = (tokens, Vec::new(), self.radix() - 1);
        for (shift, (beginnings, columns)) in
            (0..).map(|item| item * spacing).zip(self.beginnings.iter().zip(&self.columns))
        {
            if shift > 0 {
                let next =
                    tokens.pad(1, 0, shift, unknown as f64).slice(1, shift, tokens.dim(1) + shift);
                numbers = looked_up(beginnings, numbers * self.radix() + next, -1);
            }
            if !columns.is_empty() && (shift > 0 || spacing == 1) {
                found.push(looked_up(columns, numbers, none));
            }
        }
        found
    }
}

fn tf_idf<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let pool = match x.dtype() {
        DType::Str => {
            n.required("pool_strings", Node::strings)?.scalars().map(|own| own.to_i64()).collect()
        }
        _ => n.required("pool_int64s", Node::ints)?,
    };
    let (starts, places) =
        (n.required("ngram_counts", Node::ints)?, n.required("ngram_indexes", Node::ints)?);
    let lengths =
        n.required("min_gram_length", Node::count)?..=n.required("max_gram_length", Node::count)?;
    let skips = n.required("max_skip_count", Node::int)?;
    require!(
        (0..=MOST_SKIPS).contains(&skips),
        "max_skip_count must be from 0 to the limit of {MOST_SKIPS}"
    );
    require!(matches!(x.rank(), 1 | 2), "its input must have one or two axes, but is {}", x.ty());

    let ends = starts.iter().skip(1).copied().chain([pool.len() as i64]);
    let mut grams = Vec::new();
    for (length, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
        let items =
            pool.get(start as usize..end as usize).filter(|items| items.len() % length == 0);
        grams.extend(
            items.ok_or(TypeError::invalid("ngram_counts does not fit its pool"))?.chunks(length),
        );
    }
    require!(
        grams.len() == places.len(),
        "it has {} n-grams, but {} indexes",
        grams.len(),
        places.len()
    );
    require!(
        places.iter().all(|place| (0..MOST_COLUMNS).contains(place)),
        "its ngram_indexes must be from 0 up to the limit of {MOST_COLUMNS}"
    );
    let width = places.iter().max().map_or(0, |last| last + 1);
    let is_counted = |(gram, _): &(&[i64], i64)| lengths.contains(&(gram.len() as i64));
    let grams = Grams::new(
        &grams.into_iter().zip(places.iter().copied()).filter(is_counted).collect::<Vec<_>>(),
    )?;

    let rows = if x.rank() == 1 { x.unsqueeze(0) } else { x };
    let tokens = looked_up(&grams.tokens, rows.cast(DType::I64), grams.radix() - 1);
    let found: Vec<_> =
        (1..=skips + 1).flat_map(|spacing| grams.columns_in(tokens, spacing, width)).collect();
    // What is no gram is counted in a column after the last.
    let mut counts = n.builder.full(&[tokens.dim(0), (width + 1).into()], DType::F32, 0.0);
    if !found.is_empty() {
        let columns = n.builder.concatenate(&found, 1);
        let add = ops::ScatterElements { axis: 1, reduction: ops::ScatterMode::Add };
        counts =
            counts.apply_with(add, &[columns, n.builder.full(&columns.shape(), DType::F32, 1.0)]);
    }
    let counts = counts.slice(1, 0, width);
    let values = match n
        .choice("mode", &[("TF", None), ("IDF", Some(1.0)), ("TFIDF", Some(f64::INFINITY))])
    {
        Some(most) => counts.minimum(most) * weights(n, &places, width)?,
        None => counts,
    };
    Ok(if x.rank() == 1 { values.squeeze(0) } else { values })
}

/// The weight of each column.
fn weights<'f>(n: &Node<'f>, places: &[i64], width: i64) -> One<'f> {
    let Some(weights) = n.floats("weights") else { return Ok(n.builder.scalar(DType::F32, 1.0)) };
    require!(
        weights.len() == places.len(),
        "it has {} n-grams, but {} weights",
        places.len(),
        weights.len()
    );
    let mut columns = vec![None; width as usize];
    for (&place, weight) in places.iter().zip(weights) {
        let earlier = columns[place as usize].replace(weight);
        require!(
            earlier.is_none_or(|own| own == weight),
            "the n-grams of column {place} differ in weight"
        );
    }
    Ok(n.builder
        .constant(Array::vector(columns.into_iter().map(|own| own.unwrap_or(1.0)).collect())))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("TfIdfVectorizer", 9, "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s pool_strings weights", tf_idf),
];
