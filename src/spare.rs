//! Working memory that calls borrow, so that they need no session of their own.

use std::sync::Mutex;

use tenon_runtime::lock;

#[derive(Default)]
pub(crate) struct Spare<T>(Mutex<Shelf<T>>);

#[derive(Default)]
struct Shelf<T> {
    /// The most recently used last.
    idle: Vec<T>,
    lent: usize,
}

impl<T: Default> Spare<T> {
    /// Lends one to `work`. How many are kept follows how many are in use, so the memory of a burst of
    /// calls goes back as the burst ends.
    pub fn lend<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let mut shelf = lock(&self.0);
        shelf.lent += 1;
        let mut item = shelf.idle.pop().unwrap_or_default();
        drop(shelf);
        let result = work(&mut item);
        let mut shelf = lock(&self.0);
        shelf.lent -= 1;
        shelf.idle.push(item);
        let surplus = shelf.idle.len().saturating_sub(2 * shelf.lent + 1);
        // They are freed once others can take the lock again.
        let _surplus: Vec<T> = shelf.idle.drain(..surplus).collect();
        drop(shelf);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn burst(spare: &Spare<Vec<u8>>, calls: usize) {
        if calls > 0 {
            spare.lend(|memory| {
                memory.push(0);
                burst(spare, calls - 1);
            });
        }
    }

    #[test]
    fn one_is_kept_after_a_burst() {
        let spare = Spare::default();
        burst(&spare, 20);
        assert_eq!(lock(&spare.0).idle.len(), 1);
        assert_eq!(spare.lend(|memory| memory.len()), 1);
    }
}
