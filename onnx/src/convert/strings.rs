//! The operators on strings.

use crate::converter::prelude::*;
use crate::host::{self, Case};
use crate::pattern::Pattern;

/// The operators that may be given strings. All others would compute with the numbers that stand for them.
const TAKE_STRINGS: &str = "ArrayFeatureExtractor Cast CastLike CategoryMapper CenterCropPad Compress \
    Concat DepthToSpace Equal Expand Flatten Gather GatherElements GatherND Identity LabelEncoder Loop \
    MurmurHash3 NonZero OneHot OneHotEncoder Optional OptionalGetElement OptionalHasElement Pad \
    RegexFullMatch Reshape ReverseSequence Scan Scatter ScatterElements ScatterND SequenceConstruct \
    SequenceInsert SequenceMap Shape Size Slice SpaceToDepth Split SplitToSequence Squeeze StringConcat \
    StringNormalizer StringSplit TensorScatter TfIdfVectorizer Tile Tokenizer Transpose Trilu Unique \
    Unsqueeze Where";

pub(crate) fn check_strings(n: &Node) -> Result<(), Fault> {
    if n.takes_strings() {
        let combines = n.text("reduction").is_some_and(|own| own != "none");
        let is_listed = TAKE_STRINGS.split_whitespace().any(|name| name == n.proto.op_type);
        require!(is_listed && !combines, "it cannot take strings");
    }
    Ok(())
}

fn concatenate<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b] = n.inputs();
    let shape = n.scope.importer.broadcast(a.eq(b), &[a.shape(), b.shape()]).shape();
    Ok(n.on_host(host::Join::new(), &[a.broadcast_to(&shape), b.broadcast_to(&shape)]))
}

fn full_match<'f>(n: &Node<'f>) -> One<'f> {
    let pattern = n.required("pattern", Node::text)?;
    Pattern::new(&pattern).map_err(Fault::Here)?;
    Ok(n.on_host(host::FullMatch::new(pattern), &[n.input(0)]))
}

/// The greatest of some counts, or 0.
pub(super) fn longest(counts: Value<'_>) -> Value<'_> {
    counts.flatten().pad(0, 0, 1, 0.0).max(&[0]).reshape(&[])
}

/// The strings of some lists along a new last axis of this width.
pub(super) fn spread<'f>(
    n: &Node<'f>,
    lists: Value<'f>,
    width: Value<'f>,
    padding: String,
) -> Value<'f> {
    n.on_host(host::Spread::new(padding), &[lists, n.builder.iota(&width.to_dim())])
}

fn split<'f>(n: &Node<'f>) -> Many<'f> {
    let op =
        host::Split::new(n.text("delimiter").unwrap_or_default(), n.int("maxsplit").unwrap_or(-1));
    let lists = n.on_host(op, &[n.input(0)]);
    Ok(vec![spread(n, lists.field(0), longest(lists.field(1)), String::new()), lists.field(1)])
}

fn normalize<'f>(n: &Node<'f>) -> One<'f> {
    let (x, locale) = (n.input(0), n.text("locale").unwrap_or_default());
    require!(matches!(x.rank(), 1 | 2), "its input must be a vector or one row, but is {}", x.ty());
    // In these the letter I has other cases.
    let language = locale.split(['_', '-', '.']).next().unwrap_or_default();
    require!(!["tr", "az"].contains(&language), "the locale {locale:?} is not supported");
    let stop_words = n.texts("stopwords").unwrap_or_default();
    let drops = !stop_words.is_empty();
    let op = host::Normalize {
        case: n.choice(
            "case_change_action",
            &[("NONE", Case::Keep), ("LOWER", Case::Lower), ("UPPER", Case::Upper)],
        ),
        stop_words,
        compared_in: if n.flag("is_case_sensitive") { Case::Keep } else { Case::Lower },
        only_ascii: ["C", "POSIX"].contains(&&*locale),
    };
    let normalized = n.on_host(op, &[x]);
    if !drops {
        return Ok(normalized.field(0));
    }
    let kept = normalized
        .field(0)
        .reshape(&[x.dim(-1)])
        .rows_at(ops::TruePositions::of(normalized.field(1)));
    // If none is left, there is an empty one.
    let kept = kept.pad(0, 0, 1, 0.0).slice(0, 0, kept.dim(0).maximum(1));
    Ok(if x.rank() == 2 { kept.unsqueeze(0) } else { kept })
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("RegexFullMatch", 20, "pattern", full_match),
    one("StringConcat", 20, "", concatenate),
    one("StringNormalizer", 10, "case_change_action is_case_sensitive locale stopwords", normalize),
    many("StringSplit", 20, "delimiter maxsplit", split),
];
