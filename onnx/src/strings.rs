//! The numbers that stand for strings.
//!
//! Equal strings have equal numbers, so kernels move, compare and look up strings as they do integers.
//! Those of the file are numbered when it is read, and a run numbers its own after them.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_te::{Array, DType};

/// Distinct strings, by their positions.
#[derive(Clone, Debug, Default)]
pub struct Numbering {
    items: Vec<Arc<str>>,
    numbers: HashMap<Arc<str>, u32>,
}

impl Numbering {
    /// That of a file. The empty string is 0, which operators pad with.
    pub(crate) fn of_a_file() -> Self {
        let mut own = Self::default();
        own.add("");
        own
    }

    pub(crate) fn items(&self) -> &[Arc<str>] {
        &self.items
    }

    pub(crate) fn find(&self, text: &str) -> Option<u32> {
        self.numbers.get(text).copied()
    }

    pub(crate) fn add(&mut self, text: impl AsRef<str> + Into<Arc<str>>) -> u32 {
        self.find(text.as_ref()).unwrap_or_else(|| {
            let (number, text): (_, Arc<str>) = (self.items.len() as u32, text.into());
            self.items.push(text.clone());
            self.numbers.insert(text, number);
            number
        })
    }
}

/// The tensor of strings that has these numbers, of which there are as many as the shape needs.
pub fn string_tensor(shape: &[usize], numbers: Vec<u32>) -> Array {
    let bytes = Array::vector(numbers).bytes().clone();
    Array::from_bytes(DType::Str, shape, bytes).expect("there is a number for each element")
}

/// The strings of one run.
#[derive(Debug)]
pub struct StringTable {
    constants: Arc<Numbering>,
    own: Numbering,
    /// What strings have been split into, until the parts are laid out as a tensor.
    pub(crate) lists: Vec<Vec<u32>>,
}

impl StringTable {
    /// The number of a string, which is given one if it has none.
    pub fn number(&mut self, text: impl AsRef<str> + Into<Arc<str>>) -> u32 {
        let first = self.constants.items.len() as u32;
        self.constants.find(text.as_ref()).unwrap_or_else(|| first + self.own.add(text))
    }

    /// The strings of a tensor, in row-major order.
    pub fn texts(&self, tensor: &Array) -> Result<Vec<Arc<str>>, String> {
        let text = |bytes: &[u8; 4]| {
            let (number, constants) = (u32::from_le_bytes(*bytes) as usize, &self.constants.items);
            let found =
                constants.get(number).or_else(|| self.own.items.get(number - constants.len()));
            found.cloned().ok_or_else(|| format!("no string of this run has the number {number}"))
        };
        tensor.bytes().as_chunks().0.iter().map(text).collect()
    }
}

type SharedTable = Arc<Mutex<StringTable>>;

/// The tables of the runs that are under way. A program can only be given numbers, so it is given its key.
static RUNS: Mutex<BTreeMap<i64, SharedTable>> = Mutex::new(BTreeMap::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the table of one run, where its operators find it, until it is dropped.
#[derive(Debug)]
pub struct RunStrings {
    key: i64,
    table: SharedTable,
}

impl RunStrings {
    /// A table that starts with the strings of a model's file.
    pub fn new(constants: Arc<Numbering>) -> Self {
        // Far from what a caller would give by mistake.
        static NEXT_KEY: AtomicI64 = AtomicI64::new(i64::MIN + 1);
        let table = StringTable { constants, own: Numbering::default(), lists: Vec::new() };
        let (key, table) = (NEXT_KEY.fetch_add(1, Ordering::Relaxed), Arc::new(Mutex::new(table)));
        lock(&RUNS).insert(key, table.clone());
        Self { key, table }
    }

    /// The value of the model's last input.
    pub fn key(&self) -> Array {
        Array::scalar(self.key)
    }

    /// The table, which must not be held while the model runs.
    pub fn table(&self) -> MutexGuard<'_, StringTable> {
        lock(&self.table)
    }
}

impl Drop for RunStrings {
    fn drop(&mut self) {
        lock(&RUNS).remove(&self.key);
    }
}

/// Does `work` with the table of the run that has this key.
pub(crate) fn with_table<T>(
    key: &Array,
    work: impl FnOnce(&mut StringTable) -> Result<T, String>,
) -> Result<T, String> {
    let table = lock(&RUNS).get(&key.get(0).to_i64()).cloned();
    let table =
        table.ok_or("a model with strings runs only through `run_values` or `tenon run`")?;
    work(&mut lock(&table))
}
