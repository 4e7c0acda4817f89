//! The ONNX importer of tenon.
