//! The standard's element types, and the room that a tensor takes in a file.

use tenon_te::DType;

use crate::TensorError;
use crate::proto::TensorProto;

/// The standard's code for an element type.
pub fn type_code(dtype: DType) -> i32 {
    dtype.foreign_names().onnx
}

/// The element type that a code stands for.
pub(crate) fn element_type(code: i64) -> Result<DType, TensorError> {
    let mut known = DType::ALL.iter().copied().chain([DType::Str]);
    known.find(|&dtype| i64::from(type_code(dtype)) == code).ok_or_else(|| {
        TensorError::ElementType(match code {
            0 => "undefined".to_owned(),
            14 => "complex64".to_owned(),
            15 => "complex128".to_owned(),
            _ => format!("number {code}"),
        })
    })
}

pub(crate) fn shape_and_count(dims: &[i64]) -> Result<(Vec<usize>, usize), TensorError> {
    let shape: Option<Vec<usize>> = dims.iter().map(|&dim| usize::try_from(dim).ok()).collect();
    let checked = shape.and_then(|shape| {
        let count = shape.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim))?;
        count.checked_mul(size_of::<u64>())?;
        Some((shape, count))
    });
    checked.ok_or_else(|| TensorError::Shape(dims.to_vec()))
}

/// The element type of a tensor, and how many bytes its contents take in the file.
pub(crate) fn storage(tensor: &TensorProto) -> Result<(DType, usize), TensorError> {
    let (_, count) = shape_and_count(&tensor.dims)?;
    let dtype = element_type(tensor.data_type.into())?;
    Ok((
        dtype,
        if dtype.bits() < 8 {
            (count * dtype.bits() as usize).div_ceil(8)
        } else {
            count * dtype.size()
        },
    ))
}

/// Codes of fewer than 8 bits, one to a byte, as a stream of bits that starts with the lowest.
pub(crate) fn packed(codes: &[u8], bits: usize) -> Vec<u8> {
    let length = (codes.len() * bits).div_ceil(8);
    let mut stream = vec![0; length + 1];
    for (start, &code) in (0..).step_by(bits).zip(codes) {
        let [low, high] = (u16::from(code) << (start % 8)).to_le_bytes();
        stream[start / 8] |= low;
        stream[start / 8 + 1] |= high;
    }
    stream.truncate(length);
    stream
}

/// The inverse of [`packed`], for a stream that has `count` codes.
pub(crate) fn unpacked(stream: &[u8], bits: usize, count: usize) -> Vec<u8> {
    let code = |start: usize| {
        let pair = [stream[start / 8], stream.get(start / 8 + 1).copied().unwrap_or(0)];
        (u16::from_le_bytes(pair) >> (start % 8)) as u8 & ((1 << bits) - 1)
    };
    (0..count).map(|position| code(position * bits)).collect()
}
