//! Where the tensors that are stored outside a model's file lie.

use std::ops::Range;
use std::path::{Component, PathBuf};

use crate::TensorError;
use crate::proto::{AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto};
use crate::storage::storage;

const EXTERNAL: i32 = 1;

/// A file, relative to the model's folder, and some of its bytes.
pub(crate) type FileRange = (PathBuf, Range<u64>);

/// Where a tensor's contents are, unless they are in the model.
pub(crate) fn place(tensor: &TensorProto) -> Result<Option<FileRange>, TensorError> {
    if tensor.data_location != EXTERNAL {
        return Ok(None);
    }
    let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key);
    let location = entry("location").map_or("", |entry| &entry.value);
    let number = |key: &str| {
        entry(key).map_or(Ok(0), |entry| entry.value.parse::<usize>()).map_err(|_| {
            let reason = format!("is given an invalid {key}");
            TensorError::External { location: location.to_owned(), reason }
        })
    };
    let path = PathBuf::from(location);
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(TensorError::OutsideFolder(location.to_owned()));
    }
    let ((_, expected), offset, length) = (storage(tensor)?, number("offset")?, number("length")?);
    // Some tools write a length of 0 where they mean to state none.
    if ![0, expected].contains(&length) {
        return Err(TensorError::Length { expected, found: length });
    }
    Ok(Some((path, offset as u64..offset.saturating_add(expected) as u64)))
}

/// The place of every tensor in a model that has a valid one.
pub(crate) fn all_places(model: &ModelProto, graph: &GraphProto) -> Vec<FileRange> {
    fn parts(sparse: &SparseTensorProto) -> impl Iterator<Item = &TensorProto> {
        sparse.values.iter().chain(&sparse.indices)
    }
    let (mut tensors, mut graphs) = (Vec::new(), vec![graph]);
    let mut attributes: Vec<&AttributeProto> = Vec::new();
    for function in &model.functions {
        attributes.extend(&function.attribute_proto);
        attributes.extend(function.node.iter().flat_map(|node| &node.attribute));
    }
    while let Some(graph) = graphs.pop() {
        tensors.extend(&graph.initializer);
        tensors.extend(graph.sparse_initializer.iter().flat_map(parts));
        attributes.extend(graph.node.iter().flat_map(|node| &node.attribute));
        for attribute in attributes.drain(..) {
            tensors.extend(attribute.t.as_deref());
            tensors.extend(attribute.sparse_tensor.as_deref().into_iter().flat_map(parts));
            graphs.extend(attribute.g.as_deref());
        }
    }
    tensors.into_iter().filter_map(|tensor| place(tensor).ok()?).collect()
}
