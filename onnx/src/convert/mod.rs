//! The converters, in files by family. Each file ends with its rows of the operator table.
//!
//! No standard family uses another. Those of `microsoft` extend the standard ones.

mod activation;
mod attention;
mod cast;
mod checks;
mod classic;
mod control;
mod detection;
mod einsum;
mod elementwise;
mod experimental;
mod flex_attention;
mod generate;
mod gradient;
mod index;
mod linear;
mod loss;
mod microsoft;
mod norm;
mod packing;
mod pad;
mod pool;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod sequence;
mod shape;
mod signal;
mod slice;
mod strings;
mod text;
mod training;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub(crate) use strings::check_strings;

use crate::converter::Converter;

/// The newest opset of the default domain whose meaning the converters know.
pub const NEWEST_OPSET: i64 = 29;

/// The domain of what the translators of other formats need and the standard lacks. It is not listed as supported.
pub const OWN_DOMAIN: &str = "tenon.internal";

pub(crate) const CLASSIC: &str = "ai.onnx.ml";
const PREVIEW: &str = "ai.onnx.preview";
const TRAINING: &str = "ai.onnx.preview.training";

/// The newest opset of one of the standard's domains whose meaning the converters know.
pub(crate) fn newest_opset(domain: &str) -> Option<i64> {
    match domain {
        "" => Some(NEWEST_OPSET),
        CLASSIC => Some(5),
        PREVIEW | TRAINING => Some(1),
        _ => None,
    }
}

/// The converters by domain and name.
static TABLE: LazyLock<BTreeMap<&str, BTreeMap<&str, Converter>>> = LazyLock::new(|| {
    let standard = [
        activation::CONVERTERS,
        attention::CONVERTERS,
        cast::CONVERTERS,
        control::CONVERTERS,
        detection::CONVERTERS,
        einsum::CONVERTERS,
        elementwise::CONVERTERS,
        experimental::CONVERTERS,
        generate::CONVERTERS,
        index::CONVERTERS,
        linear::CONVERTERS,
        loss::CONVERTERS,
        norm::CONVERTERS,
        packing::CONVERTERS,
        pad::CONVERTERS,
        pool::CONVERTERS,
        quantize::CONVERTERS,
        recurrent::CONVERTERS,
        reduce::CONVERTERS,
        resize::CONVERTERS,
        sampling::CONVERTERS,
        sequence::CONVERTERS,
        shape::CONVERTERS,
        signal::CONVERTERS,
        slice::CONVERTERS,
        strings::CONVERTERS,
        text::CONVERTERS,
        window::CONVERTERS,
    ];
    let by_name = |families: &[&[Converter]]| {
        families.concat().into_iter().map(|row| (row.name, row)).collect()
    };
    let others = [
        (CLASSIC, classic::FAMILIES),
        (PREVIEW, &[flex_attention::CONVERTERS]),
        (TRAINING, &[gradient::CONVERTERS, training::CONVERTERS]),
        ("com.microsoft", microsoft::FAMILIES),
        (OWN_DOMAIN, &[checks::CONVERTERS]),
    ];
    others
        .into_iter()
        .chain([("", &standard[..])])
        .map(|(name, own)| (name, by_name(own)))
        .collect()
});

pub(crate) fn find(domain: &str, name: &str) -> Option<&'static Converter> {
    TABLE.get(domain)?.get(name)
}

/// An operator that can be imported.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SupportedOperator {
    /// Its domain, which is empty for the standard's own.
    pub domain: &'static str,
    /// Its name.
    pub name: &'static str,
    /// The opsets of that domain in which it is supported.
    pub opsets: std::ops::RangeInclusive<i64>,
}

/// Every operator that can be imported, by domain and then by name.
pub fn supported_operators() -> impl Iterator<Item = SupportedOperator> {
    TABLE.iter().filter(|(domain, _)| **domain != OWN_DOMAIN).flat_map(|(&domain, converters)| {
        let newest = newest_opset(domain).unwrap_or(1);
        converters.values().map(move |row| SupportedOperator {
            domain,
            name: row.name,
            opsets: row.since..=newest,
        })
    })
}
