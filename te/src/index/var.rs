//! Variables, and their values.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Index;
use super::samples::{self, Samples};

/// A non-negative integer variable: a *symbol* that stands for a dimension, or an *axis* that runs
/// from 0 up to its extent.
#[derive(Clone)]
pub struct Var(Arc<Info>);

struct Info {
    /// 0 for a named symbol, whose name is its identity.
    id: u64,
    name: Box<str>,
    extent: Option<Index>,
    samples: Samples,
}

/// A number that no other call returns. Later calls return greater ones.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Var {
    fn new(id: u64, name: &str, extent: Option<Index>) -> Var {
        let seed = if id == 0 { FxBuildHasher.hash_one(name) } else { id };
        let samples = extent
            .as_ref()
            .map_or_else(|| samples::of_symbol(seed), |extent| samples::below(extent, seed));
        Var(Arc::new(Info { id, name: name.into(), extent, samples }))
    }

    /// The symbol with this name. Equal names are one symbol.
    pub fn named(name: &str) -> Var {
        Var::new(0, name, None)
    }

    /// A symbol unlike any other, which prints as `?`.
    pub fn fresh() -> Var {
        Var::new(unique_id(), "?", None)
    }

    /// A new axis over `0..extent`.
    pub fn axis(name: &str, extent: impl Into<Index>) -> Var {
        Var::new(unique_id(), name, Some(extent.into()))
    }

    pub(super) fn samples(&self) -> Samples {
        self.0.samples
    }

    /// The name that it prints as.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether it came from [`Var::named`].
    pub fn is_named(&self) -> bool {
        self.0.id == 0
    }

    /// The extent of an axis. A symbol has none.
    pub fn extent(&self) -> Option<&Index> {
        self.0.extent.as_ref()
    }
}

impl PartialEq for Var {
    fn eq(&self, other: &Var) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Var {}

impl PartialOrd for Var {
    fn partial_cmp(&self, other: &Var) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// An axis comes after every variable that its extent mentions.
impl Ord for Var {
    fn cmp(&self, other: &Var) -> Ordering {
        match (self.0.id, other.0.id) {
            _ if Arc::ptr_eq(&self.0, &other.0) => Ordering::Equal,
            (0, 0) => self.0.name.cmp(&other.0.name),
            (a, b) => a.cmp(&b),
        }
    }
}

impl Hash for Var {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if self.is_named() { self.0.name.hash(state) } else { self.0.id.hash(state) }
    }
}

/// The name, with control characters escaped as in JSON.
impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().chars().try_for_each(|letter| match letter.is_control() {
            true => write!(f, "\\u{:04x}", u32::from(letter)),
            false => write!(f, "{letter}"),
        })
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.name(), self.0.id)
    }
}

/// The values of some variables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bindings(FxHashMap<Var, i64>);

impl Bindings {
    /// No values.
    pub fn new() -> Bindings {
        Bindings::default()
    }

    /// Gives `var` a value, and returns the one that it had.
    pub fn bind(&mut self, var: Var, value: i64) -> Option<i64> {
        self.0.insert(var, value)
    }

    /// The value of `var`.
    pub fn get(&self, var: &Var) -> Option<i64> {
        self.0.get(var).copied()
    }

    /// Every variable with its value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Var, i64)> {
        self.0.iter().map(|(var, &value)| (var, value))
    }
}

impl FromIterator<(Var, i64)> for Bindings {
    fn from_iter<I: IntoIterator<Item = (Var, i64)>>(values: I) -> Bindings {
        Bindings(values.into_iter().collect())
    }
}
