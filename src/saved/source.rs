//! The program in a saved model: a manifest in JSON, and the pieces that it names.
//!
//! Every later release must read what this writes. `docs/saved-models.md` describes it.

use std::path::Path;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tenon_runtime::ALIGNMENT;

use crate::caffe2::StoredNets;
use crate::deferred::Deferred;
use crate::files::FileError;
use crate::onnx::StoredImport;
use crate::{Array, DType, Error, Model, OptLevel, Options, Registry, Source};

#[derive(Serialize, Deserialize)]
struct Manifest {
    opt: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    bfloat16_products: bool,
    /// The names of each output and its input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    states: Vec<[String; 2]>,
    program: Program,
}

/// The options that decide a model's numbers, which its file therefore keeps.
pub(crate) struct Numerics {
    pub level: OptLevel,
    narrows_products: bool,
    states: Vec<[String; 2]>,
}

impl Numerics {
    pub fn applied_to(self, options: Options) -> Options {
        let options = Options { states: self.states, ..options.opt(self.level) };
        if self.narrows_products { options.bfloat16_products() } else { options }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Program {
    Relay {
        text: Piece,
        constants: Vec<StoredArray>,
        result_names: Vec<String>,
        metadata: Vec<(String, String)>,
    },
    /// For a model that may have to be imported again.
    Onnx(StoredImport),
    /// For nets whose inputs have no types yet.
    Caffe2(StoredNets),
}

/// The offset of some bytes among the pieces, and their length.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Piece(usize, usize);

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredArray {
    dtype: String,
    shape: Vec<usize>,
    elements: Piece,
}

/// The pieces that are being written, with their padding.
#[derive(Default)]
pub(crate) struct Pieces {
    parts: Vec<Bytes>,
    length: usize,
}

impl Pieces {
    pub fn add(&mut self, bytes: Bytes) -> Piece {
        let (piece, padded) =
            (Piece(self.length, bytes.len()), bytes.len().next_multiple_of(ALIGNMENT));
        self.parts.extend([bytes, vec![0; padded - piece.1].into()]);
        self.length += padded;
        piece
    }

    pub fn add_array(&mut self, array: &Array) -> StoredArray {
        let elements = self.add(array.bytes().clone());
        StoredArray { dtype: array.dtype().to_string(), shape: array.shape().to_vec(), elements }
    }
}

impl Piece {
    pub fn within(self, pieces: &Bytes) -> Option<Bytes> {
        Some(pieces.slice_ref(pieces.get(self.0..)?.get(..self.1)?))
    }
}

impl StoredArray {
    pub fn within(&self, pieces: &Bytes) -> Option<Array> {
        Array::from_bytes(
            DType::from_name(&self.dtype)?,
            &self.shape,
            self.elements.within(pieces)?,
        )
        .ok()
    }
}

/// The section, in parts.
pub(super) fn encode(model: &Model, options: &Options) -> Vec<Bytes> {
    let mut pieces = Pieces::default();
    let program = match model.deferred.as_deref() {
        Some(Deferred::Onnx(import)) => Program::Onnx(import.stored(&mut pieces)),
        Some(Deferred::Caffe2(nets)) => Program::Caffe2(nets.stored(&mut pieces)),
        None => {
            let (text, constants) = tenon_relay::text::with_constants(&model.module);
            Program::Relay {
                text: pieces.add(text.into()),
                constants: constants.iter().map(|array| pieces.add_array(array)).collect(),
                result_names: model.module.result_names.clone(),
                metadata: model.metadata.clone(),
            }
        }
    };
    let opt =
        OptLevel::ALL.iter().position(|&own| own == options.level).expect("the list is complete");
    let manifest = serde_json::to_vec(&Manifest {
        opt,
        bfloat16_products: options.narrows_products,
        states: options.states.clone(),
        program,
    })
    .expect("all its keys are text");
    let mut start = Pieces::default();
    start.add([&(manifest.len() as u64).to_le_bytes(), &manifest[..]].concat().into());
    [start.parts, pieces.parts].concat()
}

fn malformed(path: &Path) -> Error {
    let reason = "its program is malformed".to_owned();
    FileError::Contents { path: path.to_owned(), format: "a saved model", reason }.into()
}

/// The manifest's options and program, and the pieces.
fn split(section: &Bytes) -> Option<(Numerics, Program, Bytes)> {
    let mut rest = &section[..];
    let length = usize::try_from(rest.try_get_u64_le().ok()?).ok()?;
    let Manifest { opt, bfloat16_products, states, program } =
        serde_json::from_slice(rest.get(..length)?).ok()?;
    let pieces = section.get((size_of::<u64>() + length).next_multiple_of(ALIGNMENT)..)?;
    Some((
        Numerics { level: *OptLevel::ALL.get(opt)?, narrows_products: bfloat16_products, states },
        program,
        section.slice_ref(pieces),
    ))
}

pub(super) fn numerics(section: &Bytes, path: &Path) -> Result<Numerics, Error> {
    Ok(split(section).ok_or_else(|| malformed(path))?.0)
}

pub(super) fn decode(
    section: &Bytes,
    path: &Path,
    registry: &Registry,
) -> Result<(Model, Numerics), Error> {
    let malformed = || malformed(path);
    let (numerics, program, pieces) = split(section).ok_or_else(malformed)?;
    let model = match program {
        Program::Onnx(import) => import.repeat(&pieces, registry).ok_or_else(malformed)??,
        Program::Caffe2(nets) => nets.repeat(&pieces).ok_or_else(malformed)??,
        Program::Relay { text, constants, result_names, metadata } => {
            let text = text.within(&pieces).and_then(|text| String::from_utf8(text.into()).ok());
            let source = Source {
                name: format!("the program in {}", path.display()),
                text: text.ok_or_else(malformed)?,
            };
            let constants = constants.iter().map(|own| own.within(&pieces));
            let constants = constants.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
            let mut model = Model { metadata, ..Model::from_source(source, &constants, registry)? };
            std::sync::Arc::make_mut(&mut model.module).result_names = result_names;
            model
        }
    };
    Ok((model, numerics))
}
