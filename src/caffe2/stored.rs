//! Nets that lack their types, as a saved model holds them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tenon_caffe2::Given;

use super::{File, Untyped, parse_type};
use crate::saved::{Piece, Pieces, StoredArray};
use crate::{Error, Model};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredNets {
    predict: (String, Piece),
    init: Option<(String, Piece)>,
    given: Vec<(String, StoredGiven)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredGiven {
    Type(String),
    Weight(StoredArray),
}

impl Untyped {
    pub(crate) fn stored(&self, pieces: &mut Pieces) -> StoredNets {
        let mut file = |own: &File| (own.name.clone(), pieces.add(own.binary.clone()));
        let (predict, init) = (file(&self.files.predict), self.files.init.as_ref().map(file));
        let mut stored = |given: &Given| match given {
            Given::Input(ty) => StoredGiven::Type(ty.to_string()),
            Given::Weight(array) => StoredGiven::Weight(pieces.add_array(array)),
        };
        let given = self.given.iter().map(|(name, own)| (name.clone(), stored(own))).collect();
        StoredNets { predict, init, given }
    }
}

impl StoredNets {
    /// Reads the nets again, unless a piece is missing.
    pub(crate) fn repeat(self, pieces: &Bytes) -> Option<Result<Model, Error>> {
        let file =
            |(name, piece): (String, Piece)| Some(File { name, binary: piece.within(pieces)? });
        let init = match self.init {
            Some(init) => Some(file(init)?),
            None => None,
        };
        let given = |own: StoredGiven| match own {
            StoredGiven::Type(text) => parse_type(&text).map(Given::Input),
            StoredGiven::Weight(array) => array.within(pieces).map(Given::Weight),
        };
        let given = self.given.into_iter().map(|(name, own)| Some((name, given(own)?)));
        let given = given.collect::<Option<_>>()?;
        Some(
            Untyped::decode(file(self.predict)?, init)
                .and_then(|nets| Untyped { given, ..nets }.into_model()),
        )
    }
}
