//! One run's masked values, and their handles.

use std::{hash::BuildHasher, ops::Range};

use foldhash::{HashSet, fast::FixedState};
use hashbrown::HashTable;
use indexmap::IndexSet;
use sayso_evidence::Hash;
use serde_json::Value;

use super::{SECRET, Withheld, index::Index, view::Layers};
use crate::id::{from_base32, to_base32};

pub const MAX_VALUES: usize = 1_000_000;
pub const MAX_BYTES: usize = 256 << 20;
const MAX_KIND: usize = 32;

/// Where a value's entry starts.
pub(super) type ValueId = u32;
pub(super) type KindId = u16;

/// A handle is `KIND_TAG`. The tag is a digest of the value under the run's key, so every process
/// makes the same one with no coordination, and nobody else can make one at all.
pub struct Vault {
    key: Hash,
    hasher: FixedState,
    entries: Entries,
    kinds: IndexSet<String>,
    /// The kinds that values were given after their first.
    also: HashSet<(ValueId, KindId)>,
    by_value: HashTable<ValueId>,
    by_tag: HashTable<ValueId>,
    index: Index,
    /// Whether any value has one.
    has_spaces: bool,
    /// What was learnt here and is not yet known to be stored, oldest first.
    unsaved: Vec<(ValueId, KindId)>,
    pub(crate) saved: Saved,
}

/// How a vault stands to the store.
#[derive(Clone, Copy, Default)]
pub(crate) struct Saved {
    /// Random, and new each time that the run is erased.
    pub generation: Option<u64>,
    /// How many of the stored chunks it holds.
    pub chunks: u64,
    /// How much, of all that it has learnt, is known to be stored.
    pub confirmed: usize,
}

/// Each value right after its tag, its length and the kind that its handle shows. In a large run every
/// look-up misses the processor's cache, and this way it misses once.
#[derive(Default)]
struct Entries(Vec<u8>);

impl Entries {
    const HEADER: usize = 14;

    fn push(&mut self, value: &str, tag: u64, kind: KindId) -> ValueId {
        let id = self.0.len() as ValueId;
        self.0.extend(tag.to_le_bytes());
        self.0.extend((value.len() as u32).to_le_bytes());
        self.0.extend(kind.to_le_bytes());
        self.0.extend_from_slice(value.as_bytes());
        id
    }

    #[inline]
    fn field<const N: usize>(&self, id: ValueId, offset: usize) -> [u8; N] {
        self.0[id as usize + offset..].first_chunk().copied().unwrap_or([0; N])
    }

    fn tag(&self, id: ValueId) -> u64 {
        u64::from_le_bytes(self.field(id, 0))
    }

    fn kind(&self, id: ValueId) -> KindId {
        KindId::from_le_bytes(self.field(id, 12))
    }

    #[inline]
    fn value(&self, id: ValueId) -> &[u8] {
        &self.0[id as usize + Self::HEADER..][..u32::from_le_bytes(self.field(id, 8)) as usize]
    }
}

impl Vault {
    /// `key` is the run's secret.
    pub fn new(key: Hash) -> Self {
        Self {
            key,
            hasher: FixedState::with_seed(first_word(&Hash::of(&[b"table", &key.0]))),
            entries: Entries::default(),
            kinds: IndexSet::new(),
            also: HashSet::default(),
            has_spaces: false,
            by_value: HashTable::new(),
            by_tag: HashTable::new(),
            index: Index::default(),
            unsaved: Vec::new(),
            saved: Saved::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_value.is_empty()
    }

    /// The value behind a handle of this run, if it is of that kind.
    pub fn unmask(&self, handle: &str, kind: Option<&str>) -> Option<&str> {
        let (shown, digits) = handle.rsplit_once('_').filter(|(_, digits)| digits.len() == 13)?;
        let id = self.tagged(from_base32(digits)?)?;
        let is_of =
            |kind: &str| self.kinds.get_index_of(kind).is_some_and(|kind| self.is_of(id, kind as KindId));
        (is_of(shown) && kind.is_none_or(is_of)).then(|| self.value(id))
    }

    pub(super) fn write_handle(&self, id: ValueId, out: &mut Vec<u8>) {
        out.extend_from_slice(self.kinds[self.entries.kind(id) as usize].as_bytes());
        out.push(b'_');
        out.extend_from_slice(&to_base32(self.entries.tag(id)));
    }

    pub(super) fn kind(&mut self, name: &str) -> KindId {
        self.kinds.get_index_of(name).unwrap_or_else(|| self.kinds.insert_full(name.to_owned()).0) as KindId
    }

    pub(super) fn learn(&mut self, value: &[u8], kind: KindId) -> Result<ValueId, Withheld> {
        let id = match self.find(value) {
            Some(id) if self.is_of(id, kind) => return Ok(id),
            Some(id) => {
                self.also.insert((id, kind));
                id
            }
            None => {
                let tag = first_word(&Hash::of(&[&self.key.0, value]));
                let is_full =
                    self.by_value.len() >= MAX_VALUES || self.entries.0.len() + value.len() > MAX_BYTES;
                // Two values must never share a handle, however unlikely that is.
                if is_full || self.tagged(tag).is_some() {
                    return Err(Withheld::Full);
                }
                self.add(str::from_utf8(value).map_err(|_| Withheld::Unreadable)?, tag, kind)
            }
        };
        self.unsaved.push((id, kind));
        Ok(id)
    }

    /// Takes in what the store holds. Twice does no harm.
    pub(crate) fn restore(&mut self, kind: &str, tag: u64, value: &str) {
        let kind = self.kind(kind);
        match self.find(value.as_bytes()) {
            Some(id) if self.is_of(id, kind) => {}
            Some(id) => drop(self.also.insert((id, kind))),
            None => drop(self.add(value, tag, kind)),
        }
    }

    /// Empties it, since the run was erased.
    pub(crate) fn clear(&mut self) {
        let learnt = self.learnt();
        *self = Self { saved: Saved { confirmed: learnt, ..Saved::default() }, ..Self::new(self.key) };
    }

    /// A count that only grows.
    pub fn learnt(&self) -> usize {
        self.saved.confirmed + self.unsaved.len()
    }

    /// Whether the store is known to have all that it held when it had [`learnt`](Self::learnt) so much.
    pub fn has_saved(&self, learnt: usize) -> bool {
        self.saved.confirmed >= learnt
    }

    /// The kind, tag and value of each of the rest.
    pub(crate) fn unsaved(&self) -> impl Iterator<Item = (&str, u64, &str)> {
        self.unsaved
            .iter()
            .map(|&(id, kind)| (self.kinds[kind as usize].as_str(), self.entries.tag(id), self.value(id)))
    }

    pub(crate) fn confirm(&mut self, learnt: usize) {
        let count = learnt.saturating_sub(self.saved.confirmed);
        self.unsaved.drain(..count);
        self.saved.confirmed += count;
    }

    /// Masks these from now on. Each is a kind and a value.
    pub fn learn_all(&mut self, values: &[(String, String)]) -> Result<(), Withheld> {
        values.iter().filter(|(_, value)| !value.is_empty()).try_for_each(|(kind, value)| {
            let kind = self.kind(kind);
            self.learn(value.as_bytes(), kind).map(drop)
        })
    }

    /// Whether a credential that it knows is anywhere in this.
    pub(crate) fn finds_secret(&self, data: &Value) -> bool {
        let Some(secret) = self.kinds.get_index_of(SECRET) else { return false };
        let found = Layers::of_data(data).and_then(|layers| self.values_in(layers.texts()).ok());
        found.is_none_or(|found| found.into_iter().any(|id| self.is_of(id, secret as KindId)))
    }

    pub(super) fn values_in<'a>(
        &self,
        texts: impl Iterator<Item = &'a [u8]>,
    ) -> Result<HashSet<ValueId>, Withheld> {
        let mut found = HashSet::default();
        for text in texts {
            self.scan(text, |_, id| {
                found.insert(id);
                false
            })?;
        }
        Ok(found)
    }

    /// Offers `take` the values that start at each place in `text`, longest first, until it takes one.
    pub(super) fn scan(
        &self,
        text: &[u8],
        mut take: impl FnMut(Range<usize>, ValueId) -> bool,
    ) -> Result<(), Withheld> {
        let mut scan = |text: &[u8]| self.index.scan(text, |candidate| self.find(candidate), &mut take);
        // As a form encodes them.
        if self.has_spaces && memchr::memchr(b'+', text).is_some() {
            scan(&text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect::<Vec<_>>())?;
        }
        scan(text)
    }

    fn value(&self, id: ValueId) -> &str {
        str::from_utf8(self.entries.value(id)).unwrap_or_default()
    }

    fn is_of(&self, id: ValueId, kind: KindId) -> bool {
        self.entries.kind(id) == kind || self.also.contains(&(id, kind))
    }

    #[inline]
    fn find(&self, value: &[u8]) -> Option<ValueId> {
        self.by_value.find(self.hasher.hash_one(value), |&id| self.entries.value(id) == value).copied()
    }

    fn tagged(&self, tag: u64) -> Option<ValueId> {
        self.by_tag.find(tag, |&id| self.entries.tag(id) == tag).copied()
    }

    fn add(&mut self, value: &str, tag: u64, kind: KindId) -> ValueId {
        let id = self.entries.push(value, tag, kind);
        let hash = |&id: &ValueId| self.hasher.hash_one(self.entries.value(id));
        self.by_value.insert_unique(hash(&id), id, hash);
        self.by_tag.insert_unique(tag, id, |&id| self.entries.tag(id));
        self.index.insert(value.as_bytes());
        self.has_spaces |= value.contains(' ');
        id
    }
}

fn first_word(hash: &Hash) -> u64 {
    u64::from_be_bytes(hash.0.first_chunk().copied().unwrap_or_default())
}

/// A kind stands in handles, which must be plain text wherever they go.
pub fn check_kind(kind: &str) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    match kind.starts_with(|c: char| c.is_ascii_alphabetic())
        && kind.len() <= MAX_KIND
        && kind.bytes().all(plain)
    {
        true => Ok(()),
        false => Err(format!(
            "`{kind}` cannot name a kind of handle; use a letter, then letters, digits, `_` and `-`, {MAX_KIND} at most"
        )),
    }
}
