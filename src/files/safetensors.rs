//! The `.safetensors` format.

use std::io::{self, Write};

use bytes::Bytes;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use tenon_te::{Array, DType};

use super::Malformed;

const STORED_TYPES: [(DType, Dtype); 12] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

pub(super) fn decode(file: Bytes) -> Result<Vec<(String, Array)>, Malformed> {
    let tensors = SafeTensors::deserialize(&file).map_err(Malformed::other)?;
    let mut arrays = Vec::new();
    for (name, view) in tensors.iter() {
        let array = STORED_TYPES
            .iter()
            .find(|(_, stored)| *stored == view.dtype())
            .ok_or_else(|| Malformed::ElementType(view.dtype().to_string()))
            .and_then(|&(dtype, _)| {
                Array::from_bytes(dtype, view.shape(), file.slice_ref(view.data()))
                    .map_err(Malformed::other)
            });
        arrays.push((name.to_owned(), array.map_err(|fault| fault.in_entry(name))?));
    }
    Ok(arrays)
}

/// Streams the tensors out. The library's own writers build the whole file in memory, or want a path.
pub(super) fn encode(weights: &[(String, Array)], out: &mut dyn Write) -> io::Result<()> {
    // Wide elements first, so that every tensor is aligned in the mapped file.
    let mut weights: Vec<_> = weights.iter().collect();
    weights.sort_by_key(|(_, array)| std::cmp::Reverse(array.dtype().size()));
    let mut end = 0;
    let entries = weights.iter().map(|(name, array)| {
        let start = end;
        end += array.bytes().len();
        let &(_, dtype) = STORED_TYPES.iter().find(|(dtype, _)| *dtype == array.dtype())?;
        let shape = array.shape().to_vec();
        Some((name.clone(), TensorInfo { dtype, shape, data_offsets: (start, end) }))
    });
    let entries = entries.collect::<Option<_>>().ok_or(io::ErrorKind::Unsupported)?;
    let metadata = Metadata::new(None, entries).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&metadata)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    weights.iter().try_for_each(|(_, array)| out.write_all(array.bytes()))
}
