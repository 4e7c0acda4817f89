//! `ai.onnx.ml`: classic machine learning.

mod encoders;
mod features;
mod linear;
mod maps;
mod scores;
mod support_vectors;
mod tree_tables;
mod trees;

pub(super) const FAMILIES: &[&[crate::converter::Converter]] = &[
    encoders::CONVERTERS,
    features::CONVERTERS,
    linear::CONVERTERS,
    maps::CONVERTERS,
    support_vectors::CONVERTERS,
    trees::CONVERTERS,
];
