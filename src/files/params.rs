//! The file that TVM's `save_param_dict` writes: a list of names, then a list of tensor records.

use bytes::{Buf, Bytes};
use tenon_relay::tensor_record::{self, RecordError};

use super::{Entry, Malformed};

const MAGIC: u64 = 0xF7E5_8D4F_0504_9CB7;

pub(super) fn decode(mut file: Bytes) -> Result<Vec<Entry>, Malformed> {
    if word(&mut file)? != MAGIC {
        return Err(Malformed::other("it does not start with TVM's signature"));
    }
    let _reserved = word(&mut file)?;
    let mut names = Vec::new();
    for _ in 0..word(&mut file)? {
        let length = word(&mut file)?;
        if length > file.len() as u64 {
            return Err(Malformed::Truncated);
        }
        let name = file.split_to(length as usize);
        names.push(String::from_utf8(name.into()).map_err(Malformed::other)?);
    }
    let count = word(&mut file)?;
    if count != names.len() as u64 {
        return Err(Malformed::other(format!("it has {} names for {count} tensors", names.len())));
    }
    let with_tensor = |name: String| match tensor_record::read(&mut file) {
        Ok(array) => Ok((name, Ok(array))),
        Err(RecordError::ElementType { code, bits, lanes }) => {
            let described = format!("(code {code}, {bits} bits, {lanes} lanes)");
            Ok((name, Err(Malformed::ElementType(described))))
        }
        Err(fault) => Err(Malformed::other(fault).in_entry(&name)),
    };
    names.into_iter().map(with_tensor).collect()
}

fn word(file: &mut Bytes) -> Result<u64, Malformed> {
    file.try_get_u64_le().map_err(|_| Malformed::Truncated)
}
