//! The standard's element types, and the room that a tensor takes in a file.

use tenon_te::DType;

use crate::TensorError;
use crate::proto::TensorProto;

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
pub(crate) const INT4: i64 = 22;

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

/// Whether the code is a 4-bit integer type, which decoding widens to 8 bits.
pub(crate) fn is_four_bit(code: i64) -> bool {
    code == UINT4 || code == INT4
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

/// The element type that a tensor is decoded to, and how many bytes its contents take in the file.
pub(crate) fn storage(tensor: &TensorProto) -> Result<(DType, usize), TensorError> {
    let (_, count) = shape_and_count(&tensor.dims)?;
    Ok(match i64::from(tensor.data_type) {
        UINT4 => (DType::U8, count.div_ceil(2)),
        INT4 => (DType::I8, count.div_ceil(2)),
        code => element_type(code).map(|dtype| (dtype, count * dtype.size()))?,
    })
}
