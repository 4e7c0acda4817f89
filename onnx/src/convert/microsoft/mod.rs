//! The `com.microsoft` operators, which ONNX Runtime's optimiser and quantiser write.

mod attention;
mod classic;
mod fused;
mod group_query;
mod quantized;

pub(super) const FAMILIES: &[&[crate::converter::Converter]] = &[
    attention::CONVERTERS,
    classic::CONVERTERS,
    fused::CONVERTERS,
    group_query::CONVERTERS,
    quantized::CONVERTERS,
];
