//! `prost`, but with string fields that need not be UTF-8.
//!
//! The standard's messages are proto2, which does not check its strings, so files hold names and
//! metadata in whatever encoding their author's system had.

#![allow(missing_docs, reason = "the items are those of `prost`")]

pub use prost::*;

/// A byte that is not UTF-8 becomes an escape such as `\xe9`, so that names stay distinct.
pub(crate) fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub mod encoding {
    pub use prost::encoding::*;

    pub mod string {
        use prost::DecodeError;
        use prost::bytes::Buf;
        pub use prost::encoding::string::*;
        use prost::encoding::{DecodeContext, WireType};

        pub fn merge(
            wire_type: WireType,
            text: &mut String,
            buffer: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            let mut bytes = Vec::<u8>::new();
            prost::encoding::bytes::merge(wire_type, &mut bytes, buffer, context)?;
            *text = crate::any_text::escaped(&bytes);
            Ok(())
        }

        pub fn merge_repeated(
            wire_type: WireType,
            texts: &mut Vec<String>,
            buffer: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            let mut text = String::new();
            merge(wire_type, &mut text, buffer, context)?;
            texts.push(text);
            Ok(())
        }
    }
}
