//! Each run's masked values, as the store keeps them: a head, and a chunk for each commit that added any.
//! A process holds a run's in a [`Vault`], and reads only the chunks that are new to it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{KEPT_PREFIX, Ledger, Result, StoreError, View, load, save};
use crate::{Caller, membrane::Vault, tool::fingerprint};

const PREFIX: &str = "masked/";

#[derive(Serialize, Deserialize)]
struct Head {
    caller: String,
    run: String,
    /// Random, so that a process can tell that the run was erased and has begun again.
    generation: u64,
    chunks: u64,
}

/// The key of a run's head.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey(String);

impl RunKey {
    pub fn of(caller: &Caller) -> Self {
        Self(format!("{PREFIX}{}", fingerprint::of(&[&caller.name, &caller.run], &Value::Null)))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn chunk(&self, number: u64) -> String {
        format!("{KEPT_PREFIX}{}/{number}", self.0)
    }
}

/// Brings the vault up to date with what every process has stored.
pub fn refresh(view: &dyn View, run: &RunKey, vault: &mut Vault) -> Result<()> {
    #[derive(Deserialize)]
    struct Extent {
        generation: u64,
        chunks: u64,
    }
    let head = load::<Extent>(view, &run.0)?;
    let generation = head.as_ref().map(|head| head.generation);
    if vault.saved.generation.is_some() && vault.saved.generation != generation {
        vault.clear();
    }
    vault.saved.generation = generation;
    for number in vault.saved.chunks..head.map_or(0, |head| head.chunks) {
        let chunk: Option<Vec<(String, u64, String)>> = load(view, &run.chunk(number))?;
        let chunk = chunk.ok_or_else(|| StoreError::Altered("some of a run's handles are missing".into()))?;
        chunk.iter().for_each(|(kind, tag, value)| vault.restore(kind, *tag, value));
        vault.saved.chunks = number + 1;
    }
    Ok(())
}

/// What a transaction stored of a vault, for [`confirm`].
pub struct Stored {
    written: usize,
    /// The generation and the number of its chunk, if it made one.
    chunk: Option<(u64, u64)>,
}

/// Stores all that the vault has learnt and no earlier transaction has taken.
pub fn store(ledger: &mut dyn Ledger, caller: &Caller, run: &RunKey, vault: &mut Vault) -> Result<Stored> {
    let (values, mut chunk) = (vault.take_unwritten(), None);
    if !values.is_empty() {
        let mut head = load(ledger, &run.0)?.unwrap_or_else(|| Head {
            caller: caller.name.to_string(),
            run: caller.run.to_string(),
            generation: ledger.random(),
            chunks: 0,
        });
        save(ledger, &run.chunk(head.chunks), &values)?;
        chunk = Some((head.generation, head.chunks));
        head.chunks += 1;
        save(ledger, &run.0, &head)?;
    }
    Ok(Stored { written: vault.saved.written, chunk })
}

/// Says how that transaction ended. After a failure, the next one stores it all again.
pub fn confirm(vault: &mut Vault, stored: Option<Stored>) {
    let Some(Stored { written, chunk }) = stored else {
        vault.saved.written = vault.saved.confirmed;
        return;
    };
    vault.confirm(written);
    let saved = &mut vault.saved;
    if let Some((generation, number)) = chunk
        && number == saved.chunks
        && saved.generation.is_none_or(|known| known == generation)
    {
        (saved.generation, saved.chunks) = (Some(generation), number + 1);
    }
}

/// Removes the values of each run that `picks` is true of, given its caller and name. Returns how many runs.
pub(super) fn erase(ledger: &mut dyn Ledger, picks: impl Fn(&str, &str) -> bool) -> Result<usize> {
    let mut erased = 0;
    for (key, head) in ledger.scan(PREFIX, usize::MAX)? {
        let (run, head) = (RunKey(key), serde_json::from_str::<Head>(&head)?);
        if picks(&head.caller, &head.run) {
            (0..head.chunks).for_each(|number| ledger.put(&run.chunk(number), None));
            ledger.put(&run.0, None);
            erased += 1;
        }
    }
    Ok(erased)
}
