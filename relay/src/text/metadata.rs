//! The `#[metadata]` section: TVM's JSON graph of objects, which holds constants and attributes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use tenon_te::Array;

use crate::{AttributeValue, tensor_record};

/// The key of the table of constants.
pub(super) const CONSTANTS: &str = "relay.Constant";

/// The attribute objects that TVM prints by reference, each with the fields that hold the index of
/// another node. The JSON does not say which those are.
const ATTRIBUTE_OBJECTS: &[(&str, &[&str])] = &[
    (
        "relay.attrs.BatchMatmulAttrs",
        &["auto_scheduler_rewritten_layout", "meta_schedule_original_shape"],
    ),
    ("relay.attrs.CumsumAttrs", &["axis", "exclusive"]),
    ("relay.attrs.InitOpAttrs", &["shape"]),
    ("relay.attrs.NonMaximumSuppressionAttrs", &["max_output_size", "iou_threshold"]),
    ("relay.attrs.ScanopAttrs", &["axis", "exclusive"]),
    ("relay.attrs.ScatterAddAttrs", &["axis"]),
    ("relay.attrs.ScatterAttrs", &["axis"]),
];

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Object {
    type_key: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    data: Vec<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attrs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    repr_str: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Metadata {
    root: usize,
    nodes: Vec<Object>,
    b64ndarrays: Vec<String>,
    attrs: BTreeMap<String, String>,
}

impl Metadata {
    /// The section that holds these constants.
    pub(super) fn of_constants(constants: &[Array]) -> Self {
        let object = |type_key: &str| Object { type_key: type_key.to_owned(), ..Object::default() };
        let mut nodes = vec![
            object(""),
            Object { keys: vec![CONSTANTS.to_owned()], data: vec![2], ..object("Map") },
            Object { data: (3..3 + constants.len()).collect(), ..object("Array") },
        ];
        let mut b64ndarrays = Vec::new();
        for (number, constant) in constants.iter().enumerate() {
            let fields =
                [("_checked_type_", 0), ("data", number), ("span", 0), ("virtual_device_", 0)];
            let attrs = fields.map(|(key, value)| (key.to_owned(), value.to_string())).into();
            nodes.push(Object { attrs, ..object(CONSTANTS) });
            let mut record = Vec::new();
            tensor_record::write(constant, &mut record);
            b64ndarrays.push(BASE64.encode(record));
        }
        Self {
            root: 1,
            nodes,
            b64ndarrays,
            attrs: [("tvm_version".to_owned(), "0.19.0".to_owned())].into(),
        }
    }

    /// The object `meta[key][number]`.
    fn entry(&self, key: &str, number: usize) -> Option<&Object> {
        let root = self.nodes.get(self.root)?;
        let table = root.data.get(root.keys.iter().position(|other| other == key)?)?;
        self.nodes.get(*self.nodes.get(*table)?.data.get(number)?)
    }

    /// The tensor `meta[relay.Constant][number]`, if the section has that entry.
    pub(super) fn constant(&self, number: usize) -> Result<Option<Array>, String> {
        let Some(entry) = self.entry(CONSTANTS, number) else { return Ok(None) };
        let encoded = entry
            .attrs
            .get("data")
            .and_then(|data| self.b64ndarrays.get(data.parse::<usize>().ok()?));
        let record = BASE64
            .decode(encoded.ok_or("it points to no tensor")?)
            .map_err(|fault| fault.to_string())?;
        tensor_record::read(&mut record.into()).map(Some).map_err(|fault| fault.to_string())
    }

    /// The fields of the attribute object `meta[key][number]`, if the section has that entry.
    pub(super) fn attributes(
        &self,
        key: &str,
        number: usize,
    ) -> Result<Option<Vec<(String, AttributeValue)>>, String> {
        let Some(entry) = self.entry(key, number) else { return Ok(None) };
        let known = ATTRIBUTE_OBJECTS.iter().find(|(name, _)| *name == key);
        let (_, references) = known.ok_or("tenon does not know how these attributes are stored")?;
        let field = |(name, text): (&String, &String)| {
            let value = match references.contains(&name.as_str()) {
                true => {
                    text.parse().ok().and_then(|at: usize| self.value(self.nodes.get(at)?, true))
                }
                false => Some(plain_value(text)),
            };
            Ok((name.clone(), value.ok_or_else(|| format!("its field `{name}` is malformed"))?))
        };
        entry.attrs.iter().map(field).collect::<Result<_, String>>().map(Some)
    }

    /// `meta[key][number]` as the value of one attribute, if the section has it and it can be one.
    pub(super) fn attribute(&self, key: &str, number: usize) -> Option<AttributeValue> {
        self.value(self.entry(key, number)?, true)
    }

    fn value(&self, object: &Object, may_be_list: bool) -> Option<AttributeValue> {
        match object.type_key.as_str() {
            "" => Some(AttributeValue::None),
            "IntImm" | "FloatImm" => Some(plain_value(object.attrs.get("value")?)),
            "runtime.BoxInt" => object.repr_str.parse().ok().map(AttributeValue::Int),
            "runtime.BoxFloat" => object.repr_str.parse().ok().map(AttributeValue::Float),
            "runtime.BoxBool" => object.repr_str.parse().ok().map(AttributeValue::Bool),
            "runtime.String" => Some(AttributeValue::Text(object.repr_str.clone())),
            "Array" if may_be_list => object
                .data
                .iter()
                .map(|&item| self.value(self.nodes.get(item)?, false))
                .collect::<Option<_>>()
                .map(AttributeValue::List),
            _ => None,
        }
    }
}

fn plain_value(text: &str) -> AttributeValue {
    let number =
        text.parse().map(AttributeValue::Int).or_else(|_| text.parse().map(AttributeValue::Float));
    number.unwrap_or_else(|_| AttributeValue::Text(text.to_owned()))
}
