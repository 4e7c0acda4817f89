//! The packed weights of one model, each held once however many forms use it.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tenon_runtime::lock;
use tenon_runtime::plan::Form;
use tenon_te::Array;

/// A smaller constant is not worth looking for.
const SHARED_BYTES: usize = 4 << 10;

/// Knows weights by their bytes, and keeps none alive. Clones are the same store.
#[derive(Clone, Debug, Default)]
pub struct WeightStore(Arc<Mutex<FxHashMap<usize, Vec<Weak<Bytes>>>>>);

struct Held(Arc<Bytes>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl WeightStore {
    /// Has the form use the copies that others already do, and offers them the rest of its weights.
    pub fn share(&self, form: &mut Form) {
        let mut by_length = lock(&self.0);
        by_length.retain(|_, held| {
            held.retain(|bytes| bytes.strong_count() > 0);
            !held.is_empty()
        });
        let constants = form.tables_mut().flat_map(|table| &mut table.0);
        for weight in constants.filter(|array| array.bytes().len() >= SHARED_BYTES) {
            let held = by_length.entry(weight.bytes().len()).or_default();
            let same = held.iter().filter_map(Weak::upgrade).find(|own| **own == *weight.bytes());
            let bytes = same.unwrap_or_else(|| {
                let new = Arc::new(weight.bytes().clone());
                held.push(Arc::downgrade(&new));
                new
            });
            *weight =
                Array::from_bytes(weight.dtype(), weight.shape(), Bytes::from_owner(Held(bytes)))
                    .expect("they are the same bytes");
        }
    }
}
