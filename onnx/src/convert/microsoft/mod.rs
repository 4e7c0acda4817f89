//! The `com.microsoft` operators, which ONNX Runtime's optimiser and quantiser write.

mod attention;
mod fused;
mod quantized;

pub(super) const FAMILIES: &[&[super::Converter]] =
    &[attention::CONVERTERS, fused::CONVERTERS, quantized::CONVERTERS];
