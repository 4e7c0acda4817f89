//! What the converters of classic models write beside `ai.onnx.ml`.

use crate::convert::strings::{longest, spread};
use crate::converter::prelude::*;
use crate::host;
use crate::pattern::Pattern;

fn tokenizer<'f>(n: &Node<'f>) -> One<'f> {
    let (patterns, separates) = match (n.text("tokenexp"), n.texts("separators")) {
        (Some(token), None) => (vec![token], false),
        (None, Some(separators)) if separators == [""] => (vec!["(?s).".to_owned()], false),
        (None, Some(separators)) if !separators.is_empty() => (separators, true),
        _ => return Err(Fault::Here("it needs either tokenexp or separators".into())),
    };
    patterns.iter().try_for_each(|own| Pattern::new(own).map(drop)).map_err(Fault::Here)?;
    let (shortest, marks) = (n.required("mincharnum", Node::count)?, n.flag("mark"));
    let lists = n.on_host(host::Tokenize { patterns, separates, shortest, marks }, &[n.input(0)]);
    // Where no string has a token, there are no marks either.
    let width = longest(lists.field(1));
    let width = if marks { width.gt(2).select(width, 0) } else { width };
    Ok(spread(n, lists.field(0), width, n.required("pad_value", Node::text)?))
}

fn murmur_hash<'f>(n: &Node<'f>) -> One<'f> {
    let hashes = n.on_host(host::Hash::new(n.int("seed").unwrap_or(0)), &[n.input(0)]);
    Ok(if n.int("positive") == Some(0) { hashes.cast(DType::I32) } else { hashes })
}

fn distances<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b] = n.inputs();
    // Rows of one element would be broadcast.
    let differences = a.widen().split_axis(1, &[Dim::ONE, b.dim(1)]) - b.widen();
    let squares = (differences * differences).reduce(ops::ReduceKind::Sum, &[2], false);
    let takes_root = n.choice("metric", &[("sqeuclidean", false), ("euclidean", true)]);
    Ok((if takes_root { squares.sqrt() } else { squares }).cast(a.dtype()))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("CDist", 1, "metric", distances),
    one("MurmurHash3", 1, "positive seed", murmur_hash),
    one("Tokenizer", 1, "mark mincharnum pad_value separators tokenexp", tokenizer),
];
