//! A set of records, at one bit each.

#[derive(Default)]
pub struct SeqSet(Vec<u64>);

impl SeqSet {
    /// `seq` must be that of a record that was read, since the set grows to hold it.
    pub fn insert(&mut self, seq: u64) {
        let word = (seq / 64) as usize;
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (seq % 64);
    }

    pub fn remove(&mut self, seq: u64) {
        if let Some(word) = self.0.get_mut((seq / 64) as usize) {
            *word &= !(1 << (seq % 64));
        }
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.0.get((seq / 64) as usize).is_some_and(|word| word >> (seq % 64) & 1 == 1)
    }

    pub fn first(&self) -> Option<u64> {
        (0..)
            .zip(&self.0)
            .find(|(_, word)| **word != 0)
            .map(|(at, word)| at * 64 + u64::from(word.trailing_zeros()))
    }
}
