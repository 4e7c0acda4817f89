//! NumPy's `.npy` and `.npz`.

use std::io::{self, Cursor, Read, Write};

use bytes::Bytes;
use npyz::npz::array_name_from_file_name;
use npyz::zip::ZipArchive;
use npyz::{TypeStr, WriteOptions, WriterBuilder};
use py_literal::Value;
use tenon_te::{Array, DType};

use super::{Entry, Malformed};

/// NumPy's own reader refuses longer headers too. They would only exercise the literal parser.
const LONGEST_HEADER: usize = 10_000;

/// A plain array's header has a tuple in a dictionary. The literal parser's time doubles with each level.
const MOST_BRACKETS: usize = 4;

/// NumPy's code for an element type, without the byte order.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

struct Header {
    dtype: DType,
    is_big_endian: bool,
    is_fortran_order: bool,
    shape: Vec<usize>,
}

pub(super) fn decode(file: Bytes) -> Result<Array, Malformed> {
    let (text, rest) = split_header(&file)?;
    let Header { dtype, is_big_endian, is_fortran_order, shape } = parse_header(text)?;
    let length = shape.iter().try_fold(dtype.size(), |length, &extent| length.checked_mul(extent));
    let stored_bytes = length.and_then(|length| rest.get(..length)).ok_or(Malformed::Truncated)?;
    let mut data = file.slice_ref(stored_bytes);
    if is_big_endian {
        data =
            data.chunks(dtype.size()).flat_map(|element| element.iter().rev()).copied().collect();
    }
    if is_fortran_order {
        data = to_row_major(&data, &shape, dtype.size()).into();
    }
    Array::from_bytes(dtype, &shape, data).map_err(Malformed::other)
}

/// The header's text, and what follows it.
fn split_header(file: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
    let (length, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), rest),
        Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
        Some(&[version @ (0 | 4..), ..]) => {
            return Err(Malformed::other(format!(
                "it has version {version}, and NumPy's are 1 to 3"
            )));
        }
        Some(_) => return Err(Malformed::Truncated),
        None => return Err(Malformed::other("it does not start with NumPy's signature")),
    };
    rest.split_at_checked(length as usize).ok_or(Malformed::Truncated)
}

fn parse_header(text: &[u8]) -> Result<Header, Malformed> {
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    if text.len() > LONGEST_HEADER || brackets > MOST_BRACKETS {
        return Err(Malformed::ElementType("(a record, or too large a header for numbers)".into()));
    }
    // Python 2 wrote an `L` after a long integer.
    let is_suffix =
        |at: usize| text[at] == b'L' && text[..at].last().is_some_and(u8::is_ascii_digit);
    let text: String =
        (0..text.len()).filter(|&at| !is_suffix(at)).map(|at| char::from(text[at])).collect();
    let header: Value = text.trim().parse().map_err(Malformed::other)?;
    let invalid = |key: &str| Malformed::other(format!("its header has no valid '{key}'"));
    let field = |key: &str| {
        let mut fields = header.as_dict().into_iter().flatten();
        let found = fields.find(|(own, _)| own.as_string().is_some_and(|own| own == key));
        found.map(|(_, value)| value).ok_or_else(|| invalid(key))
    };
    let description = field("descr")?;
    let written = description.as_string().map_or("", String::as_str);
    let code = written.strip_prefix(['<', '>', '=', '|']).unwrap_or(written);
    let is_meant = |dtype: &DType| {
        code == type_code(*dtype) || code == dtype.name() || (code, *dtype) == ("?", DType::Bool)
    };
    let dtype = DType::COMMON.iter().copied().find(is_meant);
    let extents = field("shape")?.as_tuple().or(field("shape")?.as_list());
    let extent = |extent: &Value| extent.as_integer()?.try_into().ok();
    Ok(Header {
        dtype: dtype.ok_or_else(|| Malformed::ElementType(description.to_string()))?,
        is_big_endian: written.starts_with('>'),
        is_fortran_order: field("fortran_order")?
            .as_boolean()
            .ok_or_else(|| invalid("fortran_order"))?,
        shape: extents
            .and_then(|all| all.iter().map(extent).collect())
            .ok_or_else(|| invalid("shape"))?,
    })
}

/// Reorders elements stored with the first axis fastest.
fn to_row_major(data: &[u8], shape: &[usize], element_size: usize) -> Vec<u8> {
    let mut reordered = Vec::with_capacity(data.len());
    for mut position in 0..data.len() / element_size {
        let mut source = 0;
        for &extent in shape.iter().rev() {
            source = source * extent + position % extent;
            position /= extent;
        }
        reordered.extend_from_slice(&data[source * element_size..][..element_size]);
    }
    reordered
}

pub(super) fn encode(array: &Array, out: &mut dyn Write) -> io::Result<()> {
    let dtype = array.dtype();
    if !DType::COMMON.contains(&dtype) {
        return Err(io::Error::other(format!("NumPy has no {dtype}")));
    }
    let byte_order = if dtype.size() == 1 { '|' } else { '<' };
    let description = format!("{byte_order}{}", type_code(dtype));
    let description: TypeStr = description.parse().map_err(io::Error::other)?;
    let shape: Vec<u64> = array.shape().iter().map(|&extent| extent as u64).collect();
    WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(description))
        .shape(&shape)
        .writer(&mut *out)
        .write_header_only()?;
    out.write_all(array.bytes())
}

pub(super) fn decode_archive(file: Bytes) -> Result<Vec<Entry>, Malformed> {
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(Malformed::other)?;
    let mut arrays = Vec::new();
    for position in 0..archive.len() {
        let mut member = archive.by_index(position).map_err(Malformed::other)?;
        let Some(name) = array_name_from_file_name(member.name()).map(str::to_owned) else {
            continue;
        };
        let mut contents = Vec::new();
        let read = member.read_to_end(&mut contents).map_err(Malformed::from);
        arrays.push((name, read.and_then(|_| decode(contents.into()))));
    }
    Ok(arrays)
}
