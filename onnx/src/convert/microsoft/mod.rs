//! The `com.microsoft` operators, which ONNX Runtime's optimiser and quantiser write.

mod attention;
mod classic;
mod experts;
mod four_bit_floats;
mod fused;
mod group_query;
mod quantized;
mod recurrent;
mod rotary;

pub(super) const FAMILIES: &[&[crate::converter::Converter]] = &[
    attention::CONVERTERS,
    classic::CONVERTERS,
    experts::CONVERTERS,
    four_bit_floats::CONVERTERS,
    fused::CONVERTERS,
    group_query::CONVERTERS,
    quantized::CONVERTERS,
    recurrent::CONVERTERS,
    rotary::CONVERTERS,
];
