//! A bounded cache of what was compiled while running.

use std::collections::VecDeque;

/// How many are kept.
const CAPACITY: usize = 64;

/// Values by their keys. The one that has gone unused for longest makes room.
pub struct Recent<K, V>(VecDeque<(K, V)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    /// The value for `key`, which counts as a use of it.
    pub fn get(&mut self, key: &K) -> Option<&V> {
        let entry = self.0.remove(self.0.iter().position(|(own, _)| own == key)?)?;
        self.0.push_front(entry);
        self.0.front().map(|(_, value)| value)
    }

    /// Adds a value, and gives back the one that it replaces or pushes out.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let leaving = self.0.iter().position(|(own, _)| *own == key).unwrap_or(CAPACITY - 1);
        let left = self.0.remove(leaving);
        self.0.push_front((key, value));
        left.map(|(_, value)| value)
    }

    /// All that it holds.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_leaves() {
        let mut recent = Recent::default();
        assert!((0..CAPACITY).all(|key| recent.insert(key, key).is_none()));
        assert_eq!(recent.get(&0), Some(&0));
        assert_eq!(recent.insert(CAPACITY, 0), Some(1));
        assert_eq!(recent.insert(5, 0), Some(5));
        assert_eq!(recent.values().count(), CAPACITY);
    }
}
