//! The graph IR, operators and passes of tenon.

pub mod tensor_record;
