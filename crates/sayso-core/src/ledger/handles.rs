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

/// How much of a run's stored values a vault holds.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Extent {
    generation: Option<u64>,
    chunks: u64,
}

impl Extent {
    pub fn of(vault: &Vault) -> Self {
        Self { generation: vault.saved.generation, chunks: vault.saved.chunks }
    }
}

/// What every process has stored beyond some extent. It is read with no hold on the vault, which may be
/// busy with a large result.
pub struct News {
    since: Extent,
    until: Extent,
    values: Vec<(String, u64, String)>,
}

/// None if there is none.
pub fn news(view: &dyn View, run: &RunKey, since: Extent) -> Result<Option<News>> {
    let until: Extent = load(view, &run.0)?.unwrap_or_default();
    let mut values = Vec::new();
    for number in if until.generation == since.generation { since.chunks } else { 0 }..until.chunks {
        let chunk: Option<Vec<_>> = load(view, &run.chunk(number))?;
        values
            .extend(chunk.ok_or_else(|| StoreError::Altered("some of a run's handles are missing".into()))?);
    }
    Ok((until != since).then_some(News { since, until, values }))
}

impl News {
    /// False if the vault has moved on meanwhile, so that it must ask again.
    pub fn tell(self, vault: &mut Vault) -> bool {
        let Self { since, until, values } = self;
        if Extent::of(vault) != since {
            return Extent::of(vault) == until;
        }
        if since.generation.is_some() && since.generation != until.generation {
            vault.clear();
        }
        values.iter().for_each(|(kind, tag, value)| vault.restore(kind, *tag, value));
        (vault.saved.generation, vault.saved.chunks) = (until.generation, until.chunks);
        true
    }
}

/// All that a vault has learnt and is not known to be stored. Storing some of it twice does no harm.
pub struct Unsaved {
    learnt: usize,
    chunk: String,
}

/// Counts once its transaction has been committed.
pub struct Stored {
    learnt: usize,
    /// With its chunk as the last.
    extent: Extent,
}

impl Unsaved {
    pub fn of(vault: &Vault) -> Result<Self> {
        Ok(Self {
            learnt: vault.learnt(),
            chunk: serde_json::to_string(&vault.unsaved().collect::<Vec<_>>())?,
        })
    }

    pub fn store(self, ledger: &mut dyn Ledger, caller: &Caller, run: &RunKey) -> Result<Stored> {
        let mut head = load(ledger, &run.0)?.unwrap_or_else(|| Head {
            caller: caller.name.to_string(),
            run: caller.run.to_string(),
            generation: ledger.random(),
            chunks: 0,
        });
        ledger.put(&run.chunk(head.chunks), Some(self.chunk));
        head.chunks += 1;
        save(ledger, &run.0, &head)?;
        Ok(Stored {
            learnt: self.learnt,
            extent: Extent { generation: Some(head.generation), chunks: head.chunks },
        })
    }
}

impl Stored {
    pub fn confirm(self, vault: &mut Vault) {
        vault.confirm(self.learnt);
        let (saved, Extent { generation, chunks }) = (&mut vault.saved, self.extent);
        if chunks == saved.chunks + 1 && saved.generation.or(generation) == generation {
            (saved.generation, saved.chunks) = (generation, chunks);
        }
    }
}

/// Removes the values of each run that `picks` is true of, given its caller and name. Returns how many runs.
pub(super) fn erase(ledger: &mut dyn Ledger, mut picks: impl FnMut(&str, &str) -> bool) -> Result<usize> {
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
