//! The graph IR, operators and passes of tenon.
