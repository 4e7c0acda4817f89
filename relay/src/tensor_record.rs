//! TVM's binary form of one tensor, found in `#[metadata]` sections and in `.params` files.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use tenon_te::{Array, DType};

const MAGIC: u64 = 0xDD5E_40F0_96B4_A13F;
const CPU_DEVICE: i32 = 1;

/// Why some bytes are not a tensor record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The record ends early.
    #[error("the tensor record is truncated")]
    Truncated,
    /// The bytes are something else.
    #[error("the tensor record does not start with TVM's signature")]
    Signature,
    /// The element type is none of tenon's.
    #[error("unsupported element type (code {code}, {bits} bits, {lanes} lanes)")]
    ElementType {
        /// DLPack's code for the kind of number.
        code: u8,
        /// The width of one number.
        bits: u8,
        /// How many numbers make one element.
        lanes: u16,
    },
    /// The shape is impossible, or disagrees with the length of the data.
    #[error("the tensor record is inconsistent: {0}")]
    Shape(String),
}

impl From<TryGetError> for RecordError {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

/// DLPack's type code and width in bits.
fn code_and_bits(dtype: DType) -> (u8, u8) {
    match dtype {
        // TVM is older than DLPack's own code for it.
        DType::Bool => (1, 1),
        _ => (dtype.foreign_names().dlpack.unwrap_or(u8::MAX), dtype.bits() as u8),
    }
}

/// Takes one record from the front of `bytes`, even if its element type is unsupported. The result
/// shares their storage.
pub fn read(bytes: &mut Bytes) -> Result<Array, RecordError> {
    if bytes.try_get_u64_le()? != MAGIC {
        return Err(RecordError::Signature);
    }
    let _reserved = bytes.try_get_u64_le()?;
    let _device_and_its_id = bytes.try_get_u64_le()?;
    let rank = bytes.try_get_u32_le()?;
    let (code, bits, lanes) = (bytes.try_get_u8()?, bytes.try_get_u8()?, bytes.try_get_u16_le()?);
    let shape = (0..rank).map(|_| size(bytes)).collect::<Result<Vec<_>, _>>()?;
    let length = size(bytes)?;
    if length > bytes.len() {
        return Err(RecordError::Truncated);
    }
    let data = bytes.split_to(length);
    let dtype = DType::ALL
        .iter()
        .copied()
        .find(|&dtype| code_and_bits(dtype) == (code, bits) && lanes == 1)
        .ok_or(RecordError::ElementType { code, bits, lanes })?;
    Array::from_bytes(dtype, &shape, data).map_err(|fault| RecordError::Shape(fault.to_string()))
}

fn size(bytes: &mut Bytes) -> Result<usize, RecordError> {
    let size = bytes.try_get_i64_le()?;
    usize::try_from(size).map_err(|_| RecordError::Shape(format!("it states a size of {size}")))
}

/// Appends the record of `array` to `out`.
pub fn write(array: &Array, out: &mut Vec<u8>) {
    let (code, bits) = code_and_bits(array.dtype());
    out.put_u64_le(MAGIC);
    out.put_u64_le(0);
    out.put_i32_le(CPU_DEVICE);
    out.put_i32_le(0);
    out.put_u32_le(array.shape().len() as u32);
    out.put_slice(&[code, bits]);
    out.put_u16_le(1);
    for &extent in array.shape() {
        out.put_u64_le(extent as u64);
    }
    out.put_u64_le(array.bytes().len() as u64);
    out.put_slice(array.bytes());
}
