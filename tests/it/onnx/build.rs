//! Short ways to write ONNX models, and to run them.

use prost::Message;
use tenon::{Array, Backend, Compiled, DType, Error, Model, Options};
use tenon_onnx::proto::*;
use tenon_onnx::{NEWEST_OPSET, type_code};

/// The tensors that some Relay literals, separated by `;`, stand for.
pub fn arrays(literals: &str) -> Vec<Array> {
    let model = Model::parse(&format!("({},)", literals.replace(';', ","))).unwrap();
    model.compile(&interpreter()).unwrap().run(&[]).unwrap()
}

pub fn array(literal: &str) -> Array {
    arrays(literal).remove(0)
}

pub fn interpreter() -> Options {
    Options::new().backend(Backend::Interpreter)
}

pub fn tensor(name: &str, array: &Array) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: array.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: type_code(array.dtype()),
        raw_data: Some(array.bytes().clone()),
        ..Default::default()
    }
}

/// An input whose extents are numbers or names, separated by spaces.
pub fn input(name: &str, dtype: DType, extents: &str) -> ValueInfoProto {
    let dimension = |text: &str| DimensionProto {
        value: Some(
            text.parse().map_or_else(|_| DimensionValue::Name(text.into()), DimensionValue::Number),
        ),
    };
    let shape = Some(TensorShapeProto { dim: extents.split_whitespace().map(dimension).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: type_code(dtype), shape });
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }),
    }
}

pub fn input_like(name: &str, array: &Array) -> ValueInfoProto {
    let extents: Vec<String> = array.shape().iter().map(usize::to_string).collect();
    input(name, array.dtype(), &extents.join(" "))
}

/// Reads `name=1`, `name=0.5`, `name=[1,2]`, `name=['a','b']`, `name=text`, or `name=@other` in a function's body.
fn attribute(text: &str) -> AttributeProto {
    let (name, value) = text.split_once('=').unwrap();
    let named = AttributeProto { name: name.into(), ..Default::default() };
    if let Some(other) = value.strip_prefix('@') {
        AttributeProto { ref_attr_name: other.into(), ..named }
    } else if let Some(list) = value.strip_prefix('[') {
        let items = list.trim_end_matches(']').split(',');
        if list.starts_with('\'') {
            let strings = items.map(|item| item.trim_matches('\'').to_owned().into()).collect();
            return AttributeProto { r#type: attribute_type::STRINGS, strings, ..named };
        }
        if list.contains('.') {
            let floats = items.map(|item| item.parse().unwrap()).collect();
            return AttributeProto { r#type: attribute_type::FLOATS, floats, ..named };
        }
        let ints = items.map(|item| item.parse().unwrap()).collect();
        AttributeProto { r#type: attribute_type::INTS, ints, ..named }
    } else if let Ok(i) = value.parse() {
        AttributeProto { r#type: attribute_type::INT, i, ..named }
    } else if let Ok(f) = value.parse() {
        AttributeProto { r#type: attribute_type::FLOAT, f, ..named }
    } else {
        AttributeProto { r#type: attribute_type::STRING, s: value.to_owned().into(), ..named }
    }
}

fn names(list: &str) -> Vec<String> {
    list.split_whitespace()
        .map(|name| if name == "_" { String::new() } else { name.into() })
        .collect()
}

/// Reads `outputs = domain.Operator(inputs) attributes`, with spaces between the items of each list.
pub fn node(text: &str) -> NodeProto {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (operator, rest) = call.split_once('(').unwrap();
    let (inputs, attributes) = rest.split_once(')').unwrap();
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    NodeProto {
        input: names(inputs),
        output: names(outputs),
        domain: domain.into(),
        op_type: op_type.into(),
        attribute: attributes.split_whitespace().map(attribute).collect(),
        ..Default::default()
    }
}

/// A node with graphs as further attributes.
pub fn node_with<const N: usize>(text: &str, graphs: [(&str, GraphProto); N]) -> NodeProto {
    let mut node = node(text);
    node.attribute.extend(graphs.map(|(name, graph)| AttributeProto {
        name: name.into(),
        r#type: attribute_type::GRAPH,
        g: Some(Box::new(graph)),
        ..Default::default()
    }));
    node
}

pub fn nodes(lines: &str) -> Vec<NodeProto> {
    lines.split(';').filter(|line| !line.trim().is_empty()).map(|line| node(line.trim())).collect()
}

/// A graph whose inputs have no declared types, as a subgraph's need not.
pub fn graph(inputs: &str, node: Vec<NodeProto>, outputs: &str) -> GraphProto {
    let [input, output] = [inputs, outputs].map(|list| {
        names(list).into_iter().map(|name| ValueInfoProto { name, r#type: None }).collect()
    });
    GraphProto { node, input, output, ..Default::default() }
}

/// A model of the newest opset. Each weight is a name and a Relay literal.
pub fn model(
    input: Vec<ValueInfoProto>,
    weights: &[(&str, &str)],
    node: Vec<NodeProto>,
    outputs: &str,
) -> ModelProto {
    let initializer = weights.iter().map(|(name, literal)| tensor(name, &array(literal))).collect();
    let opset = |domain: &str, version| OperatorSetIdProto { domain: domain.into(), version };
    ModelProto {
        ir_version: 10,
        graph: Some(GraphProto { input, initializer, ..graph("", node, outputs) }),
        opset_import: vec![opset("", NEWEST_OPSET), opset("com.microsoft", 1)],
        ..Default::default()
    }
}

pub fn graph_of(model: &mut ModelProto) -> &mut GraphProto {
    model.graph.as_mut().unwrap()
}

pub fn load_bytes(bytes: &[u8]) -> Result<Model, Error> {
    let file = tempfile::Builder::new().suffix(".onnx").tempfile().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    Model::load(file.path())
}

pub fn load(model: &ModelProto) -> Result<Model, Error> {
    Model::from_onnx(model.encode_to_vec())
}

pub fn compile(model: &ModelProto) -> Compiled {
    load(model).unwrap().compile(&Options::new()).unwrap()
}

/// Whether the types are equal, and the values agree to about five digits.
pub fn agree(found: &[Array], expected: &[Array]) -> bool {
    let close = |(a, b): (tenon::Scalar, tenon::Scalar)| {
        let (x, y) = (a.to_f64(), b.to_f64());
        a == b
            || (a.dtype().is_float()
                && ((x - y).abs() <= 1e-5 + 3e-5 * y.abs().min(f64::MAX) && y.is_finite()
                    || x.is_nan() && y.is_nan()))
    };
    let alike = |(a, b): (&Array, &Array)| {
        (a.dtype(), a.shape()) == (b.dtype(), b.shape()) && a.scalars().zip(b.scalars()).all(close)
    };
    found.len() == expected.len() && found.iter().zip(expected).all(alike)
}

#[track_caller]
pub fn assert_gives(compiled: &Compiled, inputs: &str, outputs: &str) {
    let found = compiled.run(&if inputs.is_empty() { Vec::new() } else { arrays(inputs) }).unwrap();
    assert!(agree(&found, &arrays(outputs)), "on {inputs}: expected {outputs}, found {found:?}");
}

#[track_caller]
pub fn assert_says<T>(result: Result<T, Error>, words: &[&str]) {
    let message = result.err().expect("it should have been refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
