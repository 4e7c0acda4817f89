//! The packed weights of one model, each held once however many forms use it.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tenon_relay::{Graph, NodeId, NodeKind, Op};
use tenon_runtime::lock;
use tenon_runtime::plan::Form;
use tenon_te::Array;

/// A smaller constant is not worth looking for.
const SHARED_BYTES: usize = 4 << 10;

/// Knows weights by their bytes, and by how they were made. It keeps none of them alive. Clones are
/// the same store.
#[derive(Clone, Default)]
pub struct WeightStore(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    by_length: FxHashMap<usize, Vec<Weak<Bytes>>>,
    made: Vec<(Recipe, Weak<Bytes>)>,
}

/// How a constant is computed: its nodes, each with the positions of its operands. It keeps the
/// unpacked weights alive, so it is only for a region that does so anyway.
#[derive(PartialEq)]
pub(crate) struct Recipe(Vec<(Ingredient, Vec<usize>)>);

enum Ingredient {
    Constant(Array),
    Call(Op),
    Field(usize),
}

fn are_equal(a: &Bytes, b: &Bytes) -> bool {
    a.as_ptr_range() == b.as_ptr_range() || a == b
}

impl PartialEq for Ingredient {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => {
                (a.dtype(), a.shape()) == (b.dtype(), b.shape()) && are_equal(a.bytes(), b.bytes())
            }
            (Self::Call(a), Self::Call(b)) => a == b,
            (Self::Field(a), Self::Field(b)) => a == b,
            _ => false,
        }
    }
}

impl Recipe {
    /// That of a node which depends on constants alone, if it is large enough to share.
    pub fn of(graph: &Graph, result: NodeId) -> Option<Self> {
        let ty = graph.tensor_type(result);
        ((ty.size() * ty.dtype.size()).as_const()? >= SHARED_BYTES as i64).then_some(())?;
        let mut ids = graph.reachable(&[result]);
        ids.sort_unstable();
        let step = |&id: &NodeId| {
            let ingredient = match &graph[id].kind {
                NodeKind::Constant(array) => Ingredient::Constant(array.clone()),
                NodeKind::Call(op, _) => Ingredient::Call(op.clone()),
                NodeKind::Field(_, index) => Ingredient::Field(*index),
                _ => return None,
            };
            let operands =
                graph[id].kind.operands().into_iter().map(|x| ids.binary_search(&x).ok());
            Some((ingredient, operands.collect::<Option<_>>()?))
        };
        ids.iter().map(step).collect::<Option<_>>().map(Self)
    }
}

struct Held(Arc<Bytes>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Contents {
    /// Has `weight` use the copy of its bytes that others do, or become that copy.
    fn hold(&mut self, weight: &mut Array) -> Weak<Bytes> {
        let held = self.by_length.entry(weight.bytes().len()).or_default();
        let same = held.iter().filter_map(Weak::upgrade).find(|own| are_equal(own, weight.bytes()));
        let bytes = same.unwrap_or_else(|| {
            let new = Arc::new(weight.bytes().clone());
            held.push(Arc::downgrade(&new));
            new
        });
        let weak = Arc::downgrade(&bytes);
        *weight = Array::from_bytes(weight.dtype(), weight.shape(), Bytes::from_owner(Held(bytes)))
            .expect("they are the same bytes");
        weak
    }
}

impl WeightStore {
    /// Has the form use the copies that others already do, and offers them the rest of its weights.
    pub fn share(&self, form: &mut Form) {
        let mut contents = lock(&self.0);
        contents.made.retain(|(_, bytes)| bytes.strong_count() > 0);
        contents.by_length.retain(|_, held| {
            held.retain(|bytes| bytes.strong_count() > 0);
            !held.is_empty()
        });
        let constants = form.tables_mut().flat_map(|table| &mut table.0);
        for weight in constants.filter(|array| array.bytes().len() >= SHARED_BYTES) {
            contents.hold(weight);
        }
    }

    /// The bytes that this recipe has given, if some form still uses them.
    pub(crate) fn made_by(&self, recipe: &Recipe) -> Option<Bytes> {
        let contents = lock(&self.0);
        let mut same = contents.made.iter().filter(|(own, _)| own == recipe);
        same.find_map(|(_, bytes)| bytes.upgrade()).map(|bytes| Bytes::from_owner(Held(bytes)))
    }

    /// Notes how a weight was made, so that the next form need not pack it again.
    pub(crate) fn remember(&self, recipe: Recipe, weight: &mut Array) {
        let mut contents = lock(&self.0);
        let bytes = contents.hold(weight);
        contents.made.push((recipe, bytes));
    }
}

impl std::fmt::Debug for WeightStore {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("WeightStore")
    }
}
