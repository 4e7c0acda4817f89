//! The `.safetensors` format.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use bytes::Bytes;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use tenon_te::{Array, DType};

use super::{Entry, Malformed};

/// The format's own type for one of tenon's.
fn stored_type(dtype: DType) -> Option<Dtype> {
    serde_json::from_value(dtype.foreign_names().safetensors?.into()).ok()
}

/// The texts that a file's writer attached to it.
pub(crate) type Notes = HashMap<String, String>;

/// The key of the notes, which no tensor can have.
const NOTES_KEY: &str = "__metadata__";

pub(super) fn decode(file: Bytes) -> Result<(Vec<Entry>, Notes), Malformed> {
    let (header_length, header) = SafeTensors::read_metadata(&file).map_err(Malformed::other)?;
    let data = file.slice(size_of::<u64>() + header_length..);
    let array = |TensorInfo { dtype, shape, data_offsets: (start, end) }: &TensorInfo| {
        let known = DType::ALL.iter().find(|&&own| stored_type(own) == Some(*dtype));
        let &dtype = known.ok_or_else(|| Malformed::ElementType(dtype.to_string()))?;
        Array::from_bytes(dtype, shape, data.slice(*start..*end)).map_err(Malformed::other)
    };
    let entries = header.tensors().into_iter().map(|(name, info)| (name, array(info)));
    Ok((entries.collect(), header.metadata().clone().unwrap_or_default()))
}

/// Streams the tensors out. The library's own writers build the whole file in memory, or want a path.
pub(super) fn encode(
    weights: &[(String, Array)],
    notes: Option<Notes>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut taken = HashSet::from([NOTES_KEY]);
    if let Some((name, _)) = weights.iter().find(|(name, _)| !taken.insert(name)) {
        return Err(io::Error::other(format!("the name {name:?} is given twice, or is reserved")));
    }
    // Wide elements first, so that every tensor is aligned.
    let mut weights: Vec<_> = weights.iter().collect();
    weights.sort_by_key(|(_, array)| std::cmp::Reverse(array.dtype().size()));
    let mut end = 0;
    let entries = weights.iter().map(|(name, array)| {
        let start = end;
        end += array.bytes().len();
        let lacking = || {
            io::Error::other(format!("{name:?} holds {}, which the format cannot", array.dtype()))
        };
        let dtype = stored_type(array.dtype()).ok_or_else(lacking)?;
        let shape = array.shape().to_vec();
        Ok((name.clone(), TensorInfo { dtype, shape, data_offsets: (start, end) }))
    });
    let entries = entries.collect::<io::Result<_>>()?;
    let metadata = Metadata::new(notes, entries).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&metadata)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    weights.iter().try_for_each(|(_, array)| out.write_all(array.bytes()))
}
