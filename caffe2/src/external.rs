//! The blobs that a predict net starts from, and which of them are its inputs.

use rustc_hash::FxHashSet;

use crate::net::{Argument, Operator};

/// A blob that the predict net starts from.
#[derive(Debug)]
#[non_exhaustive]
pub struct External {
    /// Its name.
    pub name: String,
    /// Whether it is used, and the init net has no value for it.
    pub is_input: bool,
}

/// The blobs that the predict net has `listed`, and then others that it may start from. It reads
/// those in `read`, and of them those in `used` before it has written them.
pub(crate) fn external_blobs<'n>(
    listed: &'n [String],
    read: impl Iterator<Item = &'n String>,
    used: &FxHashSet<&str>,
    init: &[Operator],
) -> Vec<External> {
    let mut filled = written_by(init);
    // As in Caffe2, a net that lists no input may read any blob.
    let is_there = |name: &str| used.contains(name) && (listed.is_empty() || filled.contains(name));
    let mut seen = FxHashSet::default();
    let names = listed.iter().chain(read.filter(|name| is_there(name)));
    let names: Vec<&str> = names.map(String::as_str).filter(|&name| seen.insert(name)).collect();

    if used.is_subset(&filled) {
        let placeholders = init.iter().rev().take_while(|fill| is_placeholder(fill)).count();
        filled = written_by(&init[..init.len() - placeholders]);
    }
    let is_input = |name: &str| used.contains(name) && !filled.contains(name);
    names
        .into_iter()
        .map(|name| External { name: name.to_owned(), is_input: is_input(name) })
        .collect()
}

fn written_by(operators: &[Operator]) -> FxHashSet<&str> {
    operators.iter().flat_map(|operator| &operator.outputs).map(String::as_str).collect()
}

/// Caffe2's exporter, and its translator from Caffe, end an init net by filling each input with a
/// single zero, so that the blob exists before it is fed.
fn is_placeholder(fill: &Operator) -> bool {
    match (&*fill.kind, fill.argument("shape"), fill.argument("values")) {
        ("ConstantFill", Some(Argument::Ints(shape)), _) => {
            *shape == [1] && fill.arguments.len() == 1
        }
        ("GivenTensorFill", Some(Argument::Ints(shape)), Some(Argument::Floats(values))) => {
            *shape == [1, 1] && values.scalars().all(|value| value.to_f64() == 0.0)
        }
        _ => false,
    }
}
