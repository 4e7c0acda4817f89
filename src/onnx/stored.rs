//! An ONNX model as a saved model holds it: the file, its external data, and what was done to it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::folder::{ExternalFile, Folder};
use super::{Edit, Repeatable, decode};
use crate::saved::{Piece, Pieces, StoredArray};
use crate::{Error, Model, Registry};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredImport {
    name: String,
    file: Piece,
    external: Vec<StoredFile>,
    edits: Vec<StoredEdit>,
}

#[derive(Serialize, Deserialize)]
struct StoredFile {
    location: String,
    length: u64,
    /// By their offsets.
    parts: Vec<(u64, Piece)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredEdit {
    Dimension(String, usize),
    Weights(Vec<(String, StoredArray)>),
    Last(String, i64),
}

impl Repeatable {
    pub(crate) fn stored(&self, pieces: &mut Pieces) -> StoredImport {
        let (file, mut external) = (&self.import.file, Vec::new());
        for (location, own) in &file.folder.files {
            let Ok(ExternalFile { length, parts }) = own else { continue };
            let parts = parts.iter().map(|(&at, part)| (at, pieces.add(part.clone()))).collect();
            external.push(StoredFile {
                location: location.display().to_string(),
                length: *length,
                parts,
            });
        }
        let edit = |edit: &Edit| match edit {
            Edit::Dimension(name, value) => StoredEdit::Dimension(name.clone(), *value as usize),
            Edit::Last(output, axis) => StoredEdit::Last(output.clone(), *axis),
            Edit::Weights(weights) => StoredEdit::Weights(
                weights
                    .iter()
                    .map(|(name, array)| (name.clone(), pieces.add_array(array)))
                    .collect(),
            ),
        };
        let edits = self.import.edits.iter().map(edit).collect();
        StoredImport {
            name: file.name.clone(),
            file: pieces.add(file.bytes.clone().unwrap_or_else(|| file.model.encode())),
            external,
            edits,
        }
    }
}

impl StoredImport {
    /// Imports the model again, unless a piece is missing.
    pub(crate) fn repeat(
        self,
        pieces: &Bytes,
        registry: &Registry,
    ) -> Option<Result<Model, Error>> {
        let mut files = BTreeMap::new();
        for StoredFile { location, length, parts } in self.external {
            let parts = parts.into_iter().map(|(at, part)| Some((at, part.within(pieces)?)));
            files.insert(
                PathBuf::from(location),
                Ok(ExternalFile { length, parts: parts.collect::<Option<_>>()? }),
            );
        }
        let mut model =
            decode(self.name, self.file.within(pieces)?, |_| Folder { files }, registry);
        for edit in self.edits {
            model = match edit {
                StoredEdit::Dimension(name, value) => {
                    model.and_then(|own| own.with_dimension(&name, value))
                }
                StoredEdit::Last(output, axis) => {
                    model.and_then(|own| own.with_last(&output, axis))
                }
                StoredEdit::Weights(weights) => {
                    let weights =
                        weights.into_iter().map(|(name, own)| Some((name, own.within(pieces)?)));
                    let weights = weights.collect::<Option<Vec<_>>>()?;
                    model.and_then(|own| own.with_weights(&weights))
                }
            };
        }
        Some(model)
    }
}
