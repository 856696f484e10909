//! Persistent maps. A copy costs nothing, and comparing two copies costs only what differs, so a
//! reader finds its delta by comparing the latest value with the one that it saw last.

use imbl::ordmap::DiffItem;
pub use imbl::{OrdMap, OrdSet};

/// Yields each key whose value differs, with its old and its new value.
pub fn changes<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, added) => (key, None, Some(added)),
        DiffItem::Update { old: (key, old), new: (_, new) } => (key, Some(old), Some(new)),
        DiffItem::Remove(key, removed) => (key, Some(removed), None),
    })
}

pub fn changed_keys<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    changes(old, new).map(|(key, ..)| key)
}

/// Inserts a value or, for `None`, removes it, and returns whether that changed the map. An equal
/// value is not written, so that copies of the map go on sharing their memory.
pub fn assign<K: Ord + Clone, V: PartialEq + Clone>(
    map: &mut OrdMap<K, V>,
    key: &K,
    value: Option<V>,
) -> bool {
    if map.get(key) == value.as_ref() {
        return false;
    }
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
    true
}

/// Makes `map` equal to `wanted` by writing only the entries that differ, and returns whether any did.
pub fn assign_all<K: Ord + Clone, V: PartialEq + Clone>(
    map: &mut OrdMap<K, V>,
    wanted: &OrdMap<K, V>,
) -> bool {
    let before = map.clone();
    changes(&before, wanted).filter(|(key, _, value)| assign(map, key, value.cloned())).count() > 0
}

/// A set that counts how often each key was added, and keeps it until it is removed as often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Multiset<K: Ord>(OrdMap<K, usize>);

impl<K: Ord> Default for Multiset<K> {
    fn default() -> Self {
        Self(OrdMap::new())
    }
}

impl<K: Ord + Clone> Multiset<K> {
    pub fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    pub fn remove(&mut self, key: &K) {
        let rest = self.0.get(key).map(|count| count - 1).filter(|rest| *rest > 0);
        assign(&mut self.0, key, rest);
    }

    pub fn contains(&self, key: &K) -> bool {
        self.0.contains_key(key)
    }

    /// Yields the keys in order, starting at `first`.
    pub fn starting_at(&self, first: K) -> impl Iterator<Item = &K> {
        self.0.range(first..).map(|(key, _)| key)
    }
}

/// Appends `item` unless the list has it. This is for short lists whose order matters.
pub fn push_unique<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
