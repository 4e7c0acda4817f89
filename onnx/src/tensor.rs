//! Turns a `TensorProto` into an [`Array`], wherever and however its elements are stored.

use bytes::Bytes;
use prost::Message;
use tenon_te::{Array, DType};

use crate::proto::{SparseTensorProto, TensorProto};
use crate::storage::{element_type, packed, shape_and_count, storage, type_code, unpacked};
use crate::{Environment, TensorError, external};

/// A sparse tensor is made dense, so a few bytes of file could otherwise ask for any amount of memory.
const LARGEST_SPARSE_BYTES: usize = 1 << 31;

/// The name, which may be empty, and the value of a serialized `TensorProto`: the contents of a `.pb`
/// file in ONNX's test data.
pub fn decode_tensor(
    bytes: Bytes,
    environment: &dyn Environment,
) -> Result<(String, Array), TensorError> {
    let tensor =
        TensorProto::decode(bytes).map_err(|fault| TensorError::NotTensor(fault.to_string()))?;
    if tensor.data_type == 0 {
        return Err(TensorError::NotTensor("it has no element type".into()));
    }
    if element_type(tensor.data_type.into())? == DType::Str {
        return Err(TensorError::NotTensor("it holds strings, not numbers".into()));
    }
    let array = decode(&tensor, environment)?;
    Ok((tensor.name, array))
}

/// The contents of a `.pb` file with this tensor.
pub fn encode_tensor(array: &Array) -> Vec<u8> {
    encode(String::new(), array).encode_to_vec()
}

pub(crate) fn encode(name: String, array: &Array) -> TensorProto {
    let (bytes, bits) = (array.bytes(), array.dtype().bits() as usize);
    TensorProto {
        name,
        dims: array.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: type_code(array.dtype()),
        raw_data: Some(if bits < 8 { packed(bytes, bits).into() } else { bytes.clone() }),
        ..TensorProto::default()
    }
}

/// The value of `tensor`. Raw and external contents are shared, not copied.
pub(crate) fn decode(
    tensor: &TensorProto,
    environment: &dyn Environment,
) -> Result<Array, TensorError> {
    let (dtype, expected) = storage(tensor)?;
    let (shape, count) = shape_and_count(&tensor.dims)?;
    let mut data = match (external::place(tensor)?, &tensor.raw_data) {
        (Some((path, range)), _) => environment.external_data(&path, range).map_err(|reason| {
            TensorError::External { location: path.display().to_string(), reason }
        })?,
        (None, Some(raw)) if !raw.is_empty() => raw.clone(),
        _ => typed_list(tensor, dtype).into(),
    };
    if data.len() != expected {
        return Err(TensorError::Length { expected, found: data.len() });
    }
    if dtype.bits() < 8 {
        data = unpacked(&data, dtype.bits() as usize, count).into();
    }
    Array::from_bytes(dtype, &shape, data).map_err(|_| TensorError::Shape(tensor.dims.clone()))
}

/// The bytes of elements stored in one of the typed lists, where narrow types take a whole entry.
fn typed_list(tensor: &TensorProto, dtype: DType) -> Vec<u8> {
    let low_bytes = |word: u64| word.to_le_bytes().into_iter().take(dtype.size());
    match dtype {
        DType::F32 => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 => tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => tensor.uint64_data.iter().copied().flat_map(low_bytes).collect(),
        DType::Bool => tensor.int32_data.iter().map(|&value| u8::from(value != 0)).collect(),
        // An entry holds one of these, but a whole byte of the narrower codes.
        _ if dtype.bits() == 6 => {
            packed(&tensor.int32_data.iter().map(|&code| code as u8 & 63).collect::<Vec<_>>(), 6)
        }
        _ => tensor.int32_data.iter().flat_map(|&value| low_bytes(value as u64)).collect(),
    }
}

/// The dense value of a sparse tensor.
pub(crate) fn decode_sparse(
    tensor: &SparseTensorProto,
    environment: &dyn Environment,
) -> Result<Array, TensorError> {
    let (Some(values), Some(indices)) = (&tensor.values, &tensor.indices) else {
        return Err(TensorError::Sparse("lacks its values or its indices"));
    };
    let (values, indices) = (decode(values, environment)?, decode(indices, environment)?);
    let (shape, count) = shape_and_count(&tensor.dims)?;
    let size = values.dtype().size();
    if count * size > LARGEST_SPARSE_BYTES {
        return Err(TensorError::Sparse("exceeds the limit of 2 GiB when made dense"));
    }
    let extents = if indices.shape().len() == 1 { &[count] } else { &shape[..] };
    let fits = indices.dtype() == DType::I64 && indices.len() == values.len() * extents.len();
    if !fits || extents.is_empty() {
        return Err(TensorError::Sparse("has indices that do not match its values"));
    }
    let mut dense = vec![0; count * size];
    let coordinates: Vec<i64> = indices.scalars().map(|index| index.to_i64()).collect();
    for (point, value) in coordinates.chunks(extents.len()).zip(values.bytes().chunks(size)) {
        let position = point.iter().zip(extents).try_fold(0, |position, (&index, &extent)| {
            let index = usize::try_from(index).ok().filter(|&index| index < extent)?;
            Some(position * extent + index)
        });
        let position = position.ok_or(TensorError::Sparse("has an index outside its shape"))?;
        dense[position * size..][..size].copy_from_slice(value);
    }
    Array::from_bytes(values.dtype(), &shape, dense.into())
        .map_err(|_| TensorError::Shape(tensor.dims.clone()))
}
