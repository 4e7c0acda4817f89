//! The start of a saved model's file: its format, and each section's length and checksum.

use std::io::{self, Write};

use super::SavedError;
use super::reading::Origin;
use crate::Team;

/// Its line ends and its high byte show a transfer as text.
/// What every file starts with.
pub const MAGIC: &[u8; 8] = b"\x89tenon\r\n";
const FORMAT: u32 = 1;
/// The header takes this much, and each section is padded to a multiple, which aligns the constants.
const BLOCK: usize = 64;

pub const PLAN: usize = 0;
pub const CONSTANTS: usize = 1;
pub const PROGRAM: usize = 2;
const NAMES: [&str; 3] = ["plan", "constants", "program"];

pub struct Header {
    pub sections: Vec<Section>,
}

pub struct Section {
    pub name: &'static str,
    pub offset: u64,
    pub length: usize,
    pub checksum: u32,
}

impl Section {
    pub fn verify(&self, checksum: u32) -> Result<(), SavedError> {
        if checksum == self.checksum { Ok(()) } else { Err(SavedError::Damaged(self.name)) }
    }
}

impl Header {
    /// Writes a whole file. Each section is given in pieces.
    pub fn write(out: &mut dyn Write, sections: [&[&[u8]]; 3]) -> io::Result<()> {
        let (mut header, mut body) = ([&MAGIC[..], &FORMAT.to_le_bytes()].concat(), Vec::new());
        for pieces in sections {
            let length: usize = pieces.iter().map(|piece| piece.len()).sum();
            let (padded, first) = (length.next_multiple_of(BLOCK), body.len());
            body.extend(pieces.iter().copied().chain([&[0; BLOCK][..padded - length]]));
            let mut checksum = crc32fast::Hasher::new();
            body[first..].iter().for_each(|piece| checksum.update(piece));
            header.extend((padded as u64).to_le_bytes());
            header.extend(checksum.finalize().to_le_bytes());
        }
        header.resize(BLOCK - size_of::<u32>(), 0);
        header.extend(crc32fast::hash(&header).to_le_bytes());
        [&header[..]].into_iter().chain(body).try_for_each(|piece| out.write_all(piece))
    }

    pub fn read(origin: &Origin) -> Result<Self, SavedError> {
        use bytes::Buf;
        let found = origin.length()?;
        let (mut header, _) =
            origin.read(0, found.min(BLOCK as u64) as usize, &mut Team::new(1, None))?;
        if header.is_empty() || header.iter().zip(MAGIC).any(|(byte, expected)| byte != expected) {
            return Err(SavedError::NotSaved);
        }
        if header.len() < BLOCK {
            return Err(SavedError::Damaged("header"));
        }
        if header.split_off(BLOCK - size_of::<u32>()).get_u32_le() != crc32fast::hash(&header) {
            return Err(SavedError::Damaged("header"));
        }
        header.advance(MAGIC.len());
        match header.get_u32_le() {
            FORMAT => {}
            later => return Err(SavedError::Later(later)),
        }
        let mut expected = BLOCK as u64;
        let section = |name| {
            let (offset, length) = (expected, header.get_u64_le());
            expected = expected.saturating_add(length);
            Section { name, offset, length: length as usize, checksum: header.get_u32_le() }
        };
        let sections = NAMES.map(section).into();
        if expected == found {
            Ok(Self { sections })
        } else {
            Err(SavedError::Length { expected, found })
        }
    }
}
