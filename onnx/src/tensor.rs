//! Turns a `TensorProto` into an [`Array`], wherever and however its elements are stored.

use bytes::Bytes;
use prost::Message;
use tenon_te::{Array, DType};

use crate::proto::{SparseTensorProto, TensorProto};
use crate::{Host, external};

/// The standard's names for its element types, by code.
const TYPE_NAMES: [&str; 29] = [
    "undefined",
    "float32",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "string",
    "bool",
    "float16",
    "float64",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bfloat16",
    "float8e4m3fn",
    "float8e4m3fnuz",
    "float8e5m2",
    "float8e5m2fnuz",
    "uint4",
    "int4",
    "float4e2m1",
    "float8e8m0",
    "uint2",
    "int2",
    "float6e2m3",
    "float6e3m2",
];
const UINT4: i64 = 21;
const INT4: i64 = 22;

/// A sparse tensor is made dense, so a few bytes of file could otherwise ask for any amount of memory.
const LARGEST_SPARSE_BYTES: usize = 1 << 31;

/// The standard's code for an element type.
pub fn type_code(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::U16 => 4,
        DType::I16 => 5,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::F64 => 11,
        DType::U32 => 12,
        DType::U64 => 13,
        _ => 0,
    }
}

/// The element type that a code stands for.
pub(crate) fn element_type(code: i64) -> Result<DType, TensorError> {
    let found = DType::ALL.iter().copied().find(|&dtype| i64::from(type_code(dtype)) == code);
    found.ok_or_else(|| TensorError::ElementType(type_name(code)))
}

pub(crate) fn type_name(code: i64) -> String {
    let name = usize::try_from(code).ok().and_then(|code| TYPE_NAMES.get(code));
    name.map_or_else(|| format!("number {code}"), |name| (*name).to_owned())
}

/// Whether the code is a 4-bit integer type, which [`decode`] widens to 8 bits.
pub(crate) fn is_four_bit(code: i64) -> bool {
    code == UINT4 || code == INT4
}

/// Why a tensor in the file has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// tenon has no such element type.
    #[error("element type {0} is not supported")]
    ElementType(String),
    /// An extent is negative, or the extents multiply to more than can be addressed.
    #[error("the shape {0:?} is impossible")]
    Shape(Vec<i64>),
    /// The contents disagree with the shape.
    #[error("its shape needs {expected} bytes of data, but it has {found}")]
    Length {
        /// What the shape and the element type call for.
        expected: usize,
        /// What the file holds.
        found: usize,
    },
    /// The external file is named by an absolute path, or one that climbs out of the folder.
    #[error("its external data {0:?} points outside the model's folder")]
    OutsideFolder(String),
    /// The external file cannot be used.
    #[error("its external data file {location:?} {reason}")]
    External {
        /// The file, as the model names it.
        location: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The parts of a sparse tensor do not fit together.
    #[error("the sparse tensor {0}")]
    Sparse(&'static str),
    /// The bytes are not a `TensorProto`.
    #[error("it is not an ONNX tensor: {0}")]
    NotTensor(String),
}

fn shape_and_count(dims: &[i64]) -> Result<(Vec<usize>, usize), TensorError> {
    let shape: Option<Vec<usize>> = dims.iter().map(|&dim| usize::try_from(dim).ok()).collect();
    let checked = shape.and_then(|shape| {
        let count = shape.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim))?;
        count.checked_mul(size_of::<u64>())?;
        Some((shape, count))
    });
    checked.ok_or_else(|| TensorError::Shape(dims.to_vec()))
}

/// The name, which may be empty, and the value of a serialized `TensorProto`: the contents of a `.pb`
/// file in ONNX's test data.
pub fn decode_tensor(bytes: Bytes, host: &dyn Host) -> Result<(String, Array), TensorError> {
    let tensor =
        TensorProto::decode(bytes).map_err(|fault| TensorError::NotTensor(fault.to_string()))?;
    if tensor.data_type == 0 {
        return Err(TensorError::NotTensor("it has no element type".into()));
    }
    element_type(tensor.data_type.into())?;
    let array = decode(&tensor, host)?;
    Ok((tensor.name, array))
}

/// The element type that a tensor is decoded to, and how many bytes its contents take in the file.
pub(crate) fn storage(tensor: &TensorProto) -> Result<(DType, usize), TensorError> {
    let (_, count) = shape_and_count(&tensor.dims)?;
    Ok(match i64::from(tensor.data_type) {
        UINT4 => (DType::U8, count.div_ceil(2)),
        INT4 => (DType::I8, count.div_ceil(2)),
        code => element_type(code).map(|dtype| (dtype, count * dtype.size()))?,
    })
}

/// The value of `tensor`. Raw and external contents are shared, not copied.
pub(crate) fn decode(tensor: &TensorProto, host: &dyn Host) -> Result<Array, TensorError> {
    let (code, (dtype, expected)) = (i64::from(tensor.data_type), storage(tensor)?);
    let (shape, count) = shape_and_count(&tensor.dims)?;
    let mut data = match (external::place(tensor)?, &tensor.raw_data) {
        (Some((path, range)), _) => host.external_data(&path, range).map_err(|reason| {
            TensorError::External { location: path.display().to_string(), reason }
        })?,
        (None, Some(raw)) if !raw.is_empty() => raw.clone(),
        _ => typed_list(tensor, dtype).into(),
    };
    if data.len() != expected {
        return Err(TensorError::Length { expected, found: data.len() });
    }
    if is_four_bit(code) {
        data = widen_nibbles(&data, code == INT4).take(count).collect();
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
        _ => tensor.int32_data.iter().flat_map(|&value| low_bytes(value as u64)).collect(),
    }
}

fn widen_nibbles(packed: &[u8], signed: bool) -> impl Iterator<Item = u8> {
    let high_nibble = move |byte: u8| if signed { (byte as i8 >> 4) as u8 } else { byte >> 4 };
    packed.iter().flat_map(move |&byte| [high_nibble(byte << 4), high_nibble(byte)])
}

/// The dense value of a sparse tensor.
pub(crate) fn decode_sparse(
    tensor: &SparseTensorProto,
    host: &dyn Host,
) -> Result<Array, TensorError> {
    let (Some(values), Some(indices)) = (&tensor.values, &tensor.indices) else {
        return Err(TensorError::Sparse("lacks its values or its indices"));
    };
    let (values, indices) = (decode(values, host)?, decode(indices, host)?);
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
