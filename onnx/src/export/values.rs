//! The nodes that make strings, sequences and maps of the tensors that a program gives.

use bytes::Bytes;
use tenon_relay::{TensorType, TypeError};
use tenon_te::{Array, DType};

use super::writer::{Attribute, attribute};
use crate::convert::CLASSIC;
use crate::proto::*;
use crate::{Assembly, Numbering, type_code};

/// The outputs of a model that gives more than tensors of numbers.
pub struct OutputValues<'a> {
    /// Each with its name, which none of the tensors has.
    pub outputs: Vec<(&'a str, &'a Assembly)>,
    /// The strings that the numbers stand for.
    pub strings: Option<&'a Numbering>,
}

fn node(operator: &str, input: Vec<String>, output: &str) -> NodeProto {
    NodeProto {
        op_type: operator.to_owned(),
        input,
        output: vec![output.to_owned()],
        ..NodeProto::default()
    }
}

fn tensor_of(dtype: DType, shape: Option<TensorShapeProto>) -> TypeProto {
    TypeProto {
        tensor_type: Some(TensorTypeProto { elem_type: type_code(dtype), shape }),
        ..TypeProto::default()
    }
}

fn sequence_of(element: TypeProto) -> TypeProto {
    TypeProto {
        sequence_type: Some(ContainerTypeProto { elem_type: Some(element) }.into()),
        ..TypeProto::default()
    }
}

impl OutputValues<'_> {
    fn texts(&self) -> Vec<Bytes> {
        self.strings
            .iter()
            .flat_map(|own| own.items())
            .map(|text| text.to_string().into())
            .collect()
    }

    fn zip_map(&self, keys: &Array, rows: String, name: &str) -> NodeProto {
        let numbers = keys.scalars().map(|key| key.to_i64());
        let labels = if keys.dtype() == DType::Str {
            let texts = self.texts();
            let strings = numbers.map(|number| texts[number as usize].clone()).collect();
            AttributeProto {
                name: "classlabels_strings".to_owned(),
                r#type: attribute_type::STRINGS,
                strings,
                ..AttributeProto::default()
            }
        } else {
            attribute(("classlabels_int64s", Attribute::Ints(numbers.collect())))
        };
        NodeProto {
            domain: CLASSIC.to_owned(),
            attribute: vec![labels],
            ..node("ZipMap", vec![rows], name)
        }
    }

    /// Replaces the outputs of `model`, which are tensors of these types.
    pub(super) fn add_to(
        &self,
        model: &mut ModelProto,
        types: &[&TensorType],
    ) -> Result<(), TypeError> {
        let graph = model.graph.get_or_insert_default();
        let mut tensors = std::mem::take(&mut graph.output).into_iter().zip(types);
        for &(name, assembly) in &self.outputs {
            let parts: Vec<_> = tensors.by_ref().take(assembly.tensors()).collect();
            let mut names: Vec<_> = parts.iter().map(|(info, _)| info.name.clone()).collect();
            let has_strings = parts.iter().any(|(_, ty)| ty.dtype == DType::Str);
            let (node, ty) = match (assembly, parts.first()) {
                (Assembly::Tensor, Some((info, ty))) => {
                    let shape = info
                        .r#type
                        .as_ref()
                        .and_then(|own| own.tensor_type.as_ref()?.shape.clone());
                    if has_strings {
                        let (string_data, name) = (self.texts(), format!("{}.strings", info.name));
                        names.insert(0, name.clone());
                        let (dims, data_type) =
                            (vec![string_data.len() as i64], type_code(DType::Str));
                        graph.initializer.push(TensorProto {
                            name,
                            dims,
                            data_type,
                            string_data,
                            ..TensorProto::default()
                        });
                    }
                    (
                        node(if has_strings { "Gather" } else { "Identity" }, names, name),
                        tensor_of(ty.dtype, shape),
                    )
                }
                (Assembly::List(_), Some((_, ty))) if !has_strings => {
                    (node("SequenceConstruct", names, name), sequence_of(tensor_of(ty.dtype, None)))
                }
                (Assembly::Maps(keys), Some((info, ty))) if !has_strings => {
                    let map = MapTypeProto {
                        key_type: type_code(keys.dtype()),
                        value_type: Some(tensor_of(ty.dtype, None)),
                    };
                    let map = TypeProto { map_type: Some(map.into()), ..TypeProto::default() };
                    (self.zip_map(keys, info.name.clone(), name), sequence_of(map))
                }
                _ => {
                    return Err(TypeError::invalid(format!(
                        "output {name:?} cannot be exported: it is no tensor, no fixed list of numeric ones and no result of ZipMap"
                    )));
                }
            };
            graph.node.push(node);
            graph.output.push(ValueInfoProto { name: name.to_owned(), r#type: Some(ty) });
        }
        if graph.node.iter().any(|node| node.domain == CLASSIC) {
            model.opset_import.push(OperatorSetIdProto { domain: CLASSIC.to_owned(), version: 1 });
        }
        Ok(())
    }
}
