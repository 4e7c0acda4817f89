//! Short ways to write Caffe2 nets, and to run them.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tenon::{Array, Error, Model, TensorType};

use crate::onnx::build::{arrays, interpreter};

/// Reads `name=1`, `name=0.5`, `name=text`, or a list of one of those in brackets.
fn argument(text: &str) -> String {
    let (name, value) = text.split_once('=').unwrap();
    let first = value.trim_matches(['[', ']']).split(',').next().unwrap();
    let field = match (first.parse::<i64>(), first.parse::<f32>(), value.starts_with('[')) {
        (Ok(_), _, is_list) => format!("{}: {value}", if is_list { "ints" } else { "i" }),
        (_, Ok(_), is_list) => format!("{}: {value}", if is_list { "floats" } else { "f" }),
        (.., is_list) => format!("{}: {first:?}", if is_list { "strings" } else { "s" }),
    };
    format!("  arg {{ name: {name:?} {field} }}\n")
}

fn fields(field: &str, names: &str) -> String {
    names.split_whitespace().map(|name| format!("  {field}: {name:?}\n")).collect()
}

/// Reads `outputs = Operator(inputs) arguments`, with spaces between the items of each list.
fn operator(text: &str) -> String {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (kind, rest) = call.split_once('(').unwrap();
    let (inputs, arguments) = rest.split_once(')').unwrap();
    let arguments: String = arguments.split_whitespace().map(argument).collect();
    let blobs = fields("input", inputs) + &fields("output", outputs);
    format!("op {{\n{blobs}  type: {kind:?}\n{arguments}}}\n")
}

/// The text form of a net whose operators are separated by `;`.
pub fn net(inputs: &str, operators: &str, outputs: &str) -> String {
    let operators = operators.split(';').filter(|own| !own.trim().is_empty()).map(operator);
    operators.collect::<String>()
        + &fields("external_input", inputs)
        + &fields("external_output", outputs)
}

pub fn binary(text: &str) -> Vec<u8> {
    tenon_caffe2::binary_form(text.as_bytes()).unwrap()
}

/// A folder with `predict_net.pbtxt` and `init_net.pb`.
pub struct Files(pub TempDir);

impl Files {
    pub fn new(predict: &str, init_operators: &str) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        files.write("predict_net.pbtxt", predict);
        files.write("init_net.pb", binary(&net("", init_operators, "")));
        files
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn load(&self) -> Result<Model, Error> {
        Model::load(self.path("predict_net.pbtxt"))
    }

    pub fn typed(&self, inputs: &[(&str, TensorType)]) -> Result<Model, Error> {
        Model::load_caffe2(self.path("predict_net.pbtxt"), None, inputs)
    }

    /// The results on some Relay literals, which are separated by `;`.
    pub fn run(&self, inputs: &str) -> Result<Vec<Array>, Error> {
        let inputs = if inputs.is_empty() { Vec::new() } else { arrays(inputs) };
        self.load()?.compile(&interpreter())?.run(&inputs)
    }
}

impl AsRef<std::path::Path> for Files {
    fn as_ref(&self) -> &std::path::Path {
        self.0.path()
    }
}
