//! Protobuf's text form of a net.

use std::sync::LazyLock;

use miette::Diagnostic;
use prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto,
    FileDescriptorProto,
};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use crate::Error;

/// Each field is its number, its name and its type, with `*` if it repeats. Names are `bytes`
/// because they need not be UTF-8.
const MESSAGES: [(&str, &str); 4] = [
    (
        "NetDef",
        "1 name bytes, 2 op OperatorDef*, 3 type bytes, 4 num_workers int, \
         5 device_option DeviceOption, 6 arg Argument*, 7 external_input bytes*, \
         8 external_output bytes*",
    ),
    (
        "OperatorDef",
        "1 input bytes*, 2 output bytes*, 3 name bytes, 4 type bytes, 5 arg Argument*, \
         6 device_option DeviceOption, 7 engine bytes, 8 control_input bytes*, \
         9 is_gradient_op bool, 10 debug_info bytes, 11 domain bytes, 12 op_version int",
    ),
    (
        "Argument",
        "1 name bytes, 2 f float, 3 i int, 4 s bytes, 5 floats float*, 6 ints int*, \
         7 strings bytes*, 8 n NetDef, 9 nets NetDef*",
    ),
    (
        "DeviceOption",
        "1 device_type device, 2 device_id int, 3 random_seed int, 4 node_name bytes, \
         5 numa_node_id int, 6 extra_info bytes*, 7 cuda_gpu_id int, 8 hip_gpu_id int",
    ),
];

/// Early releases printed a device by its name.
const DEVICES: [&str; 7] = ["CPU", "CUDA", "MKLDNN", "OPENGL", "OPENCL", "IDEEP", "HIP"];

/// How deeply nets may be nested in arguments.
const DEEPEST: usize = 8;

/// The parser recurses without a limit, so the schema has no cycle: each depth has messages of its
/// own. The spaces in their names keep the text from naming one, as an `Any` would.
fn message_name(message: &str, depth: usize) -> String {
    format!("{message} at depth {depth}")
}

fn field(description: &str, depth: usize) -> Option<FieldDescriptorProto> {
    let mut words = description.split_whitespace();
    let (number, name, ty) = (words.next()?, words.next()?, words.next()?);
    let label = if ty.ends_with('*') { Label::Repeated } else { Label::Optional };
    let (ty, type_name) = match ty.trim_end_matches('*') {
        "bytes" => (Type::Bytes, None),
        "int" => (Type::Int64, None),
        "float" => (Type::Float, None),
        "bool" => (Type::Bool, None),
        "device" => (Type::Enum, Some("DeviceType".to_owned())),
        "NetDef" if depth == DEEPEST => return None,
        "NetDef" => (Type::Message, Some(message_name("NetDef", depth + 1))),
        message => (Type::Message, Some(message_name(message, depth))),
    };
    Some(FieldDescriptorProto {
        name: Some(name.to_owned()),
        number: number.parse().ok(),
        label: Some(label.into()),
        r#type: Some(ty.into()),
        type_name: type_name.map(|name| format!(".{name}")),
        ..Default::default()
    })
}

static NET: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let messages = |depth| {
        MESSAGES.map(|(name, fields)| DescriptorProto {
            name: Some(message_name(name, depth)),
            field: fields.split(',').filter_map(|own| field(own, depth)).collect(),
            ..Default::default()
        })
    };
    let device = |(name, number): (&str, i32)| EnumValueDescriptorProto {
        name: Some(name.to_owned()),
        number: Some(number),
        options: None,
    };
    let devices = EnumDescriptorProto {
        name: Some("DeviceType".to_owned()),
        value: DEVICES.into_iter().zip(0..).map(device).collect(),
        ..Default::default()
    };
    let file = FileDescriptorProto {
        name: Some("caffe2.proto".to_owned()),
        message_type: (0..=DEEPEST).flat_map(messages).collect(),
        enum_type: vec![devices],
        ..Default::default()
    };
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_proto(file).expect("the schema is well formed");
    pool.get_message_by_name(&message_name("NetDef", 0)).expect("the schema has it")
});

/// The binary form of a net that is in text form.
pub fn binary_form(text: &[u8]) -> Result<Vec<u8>, Error> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let at = |offset: usize, cause: String| {
        let before = String::from_utf8_lossy(&text[..offset.min(text.len())]);
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Error::Text { line: before.matches('\n').count() + 1, column, cause }
    };
    let text = str::from_utf8(text).map_err(|fault| {
        at(fault.valid_up_to(), "this is not UTF-8; save the text as that".into())
    })?;
    let net = DynamicMessage::parse_text_format(NET.clone(), text).map_err(|fault| {
        let label = fault.labels().and_then(|mut labels| labels.next());
        at(label.map_or(text.len(), |label| label.offset()), fault.to_string())
    })?;
    Ok(net.encode_to_vec())
}
