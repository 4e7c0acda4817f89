//! NumPy's `.npy` and `.npz`. `npyz` handles the header and the archive; the elements stay bytes.

use std::io::{self, Cursor, Read, Write};

use bytes::Bytes;
use npyz::npz::array_name_from_file_name;
use npyz::zip::ZipArchive;
use npyz::{Endianness, NpyHeader, Order, TypeStr, WriteOptions, WriterBuilder};
use tenon_te::{Array, DType};

use super::Malformed;

/// NumPy's own reader refuses longer headers too. They would only exercise the literal parser.
const LONGEST_HEADER: usize = 10_000;

/// A plain array's header nests a tuple in a dictionary, and a record's a few lists more.
const MOST_BRACKETS: usize = 16;

/// NumPy's letter for the kind of an element type.
fn kind_letter(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "b",
        _ if dtype.is_float() => "f",
        _ if dtype.is_signed() => "i",
        _ => "u",
    }
}

pub(super) fn decode(file: Bytes) -> Result<Array, Malformed> {
    check_header_size(&file)?;
    let mut rest = &file[..];
    let header = NpyHeader::from_reader(&mut rest)?;
    let unsupported = || Malformed::ElementType(header.dtype().descr());
    let npyz::DType::Plain(stored) = header.dtype() else { return Err(unsupported()) };
    let is_stored = |dtype: &DType| {
        kind_letter(*dtype) == stored.type_char().to_str()
            && Some(dtype.size()) == stored.num_bytes()
    };
    let dtype = DType::ALL.iter().copied().find(is_stored).ok_or_else(unsupported)?;

    let shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();
    let length = shape.iter().try_fold(dtype.size(), |length, &extent| length.checked_mul(extent));
    let stored_bytes = length.and_then(|length| rest.get(..length)).ok_or(Malformed::Truncated)?;
    let mut data = file.slice_ref(stored_bytes);
    if stored.endianness() == Endianness::Big {
        data =
            data.chunks(dtype.size()).flat_map(|element| element.iter().rev()).copied().collect();
    }
    if header.order() == Order::Fortran {
        data = to_row_major(&data, &shape, dtype.size()).into();
    }
    Array::from_bytes(dtype, &shape, data).map_err(Malformed::other)
}

/// Refuses a header that the parser would allocate for, or recurse through, without bound.
fn check_header_size(file: &[u8]) -> Result<(), Malformed> {
    let (length, text) = match file.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref text @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), text),
        Some(&[_, _, a, b, c, d, ref text @ ..]) => (u32::from_le_bytes([a, b, c, d]), text),
        Some(_) => return Err(Malformed::Truncated),
        None => return Err(Malformed::other("it does not start with NumPy's signature")),
    };
    let text = text.get(..length as usize).ok_or(Malformed::Truncated)?;
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    if text.len() > LONGEST_HEADER || brackets > MOST_BRACKETS {
        return Err(Malformed::other("its header is too large to describe an array of numbers"));
    }
    Ok(())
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
    let byte_order = if dtype.size() == 1 { '|' } else { '<' };
    let description = format!("{byte_order}{}{}", kind_letter(dtype), dtype.size());
    let description: TypeStr = description.parse().map_err(io::Error::other)?;
    let shape: Vec<u64> = array.shape().iter().map(|&extent| extent as u64).collect();
    WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(description))
        .shape(&shape)
        .writer(&mut *out)
        .write_header_only()?;
    out.write_all(array.bytes())
}

pub(super) fn decode_archive(file: Bytes) -> Result<Vec<(String, Array)>, Malformed> {
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(Malformed::other)?;
    let mut arrays = Vec::new();
    for position in 0..archive.len() {
        let mut member = archive.by_index(position).map_err(Malformed::other)?;
        let Some(name) = array_name_from_file_name(member.name()).map(str::to_owned) else {
            continue;
        };
        let mut contents = Vec::new();
        let read = member.read_to_end(&mut contents).map_err(Malformed::from);
        let array = read.and_then(|_| decode(contents.into()));
        let array = array.map_err(|fault| fault.in_entry(&name))?;
        arrays.push((name, array));
    }
    Ok(arrays)
}
