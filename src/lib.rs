//! A tensor-expression compiler in the style of TVM and Relay.
