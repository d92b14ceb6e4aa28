//! Checking a stored log, and proving things about it.

use std::{
    io::{self, BufWriter, Write},
    ops::ControlFlow,
};

use sayso_core::ledger::{Result, StoreError};
use sayso_evidence::{
    Broken, Checkpoint, Frontier, Hash, PublicKey, Receipt, SignedCheckpoint, Signer, Verified, Verifier,
    export,
    proof::{self, Nodes},
};

use crate::{Connection, Seal, Stored, Tables};

/// Runs `read` in one read transaction.
pub fn snapshot<T>(
    connection: &mut dyn Connection,
    read: impl FnOnce(&dyn Tables) -> Result<T>,
) -> Result<T> {
    connection.begin_read()?;
    let result = read(connection);
    connection.rollback();
    result
}

pub struct Audit {
    pub signed: Verified,
    /// Records after the checkpoint: a running process has yet to sync them, or a crash came first.
    pub pending: u64,
}

/// Checks every record. Without the `signer`, pending records cannot be told from added ones.
pub fn verify(
    tables: &dyn Tables,
    key: &PublicKey,
    signer: Option<&Signer>,
    earlier: Option<Checkpoint>,
    progress: &dyn Fn(u64),
) -> Result<std::result::Result<Audit, Broken>> {
    let (size, newest) = (tables.size()?, last_signature(tables)?);
    let mut verifier = Verifier::new(key.clone(), earlier.clone());
    let (mut broken, mut signed) = (None, None);
    tables.records(0, &mut |Stored { seq, about, record }| {
        progress(seq);
        let expected = verifier.records();
        broken = if seq == expected {
            verifier.push(&record).err()
        } else {
            Some(Broken::Order { expected, found: seq })
        };
        // It is outside the tree, but it is how an action's later records are found.
        if broken.is_none() && about != first_record(record.leaf).filter(|&first| first < seq) {
            broken = Some(Broken::Leaf { seq });
        }
        if let Some((size, seal)) = newest.as_ref().filter(|(size, _)| size.checked_sub(1) == Some(seq)) {
            signed =
                seal.checkpoint(key, *size, verifier.root()).map(|checkpoint| verifier.finish(&checkpoint));
        }
        if broken.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let last_seal = size.checked_sub(1).map(|last| tables.seal(last)).transpose()?.flatten();
    Ok((|| {
        broken.map_or(Ok(()), Err)?;
        let signed = signed.unwrap_or_else(|| nothing_signed(key, earlier))?;
        verifier.check_erasures()?;
        let pending = size - signed.checkpoint.size;
        let vouched = last_seal
            .zip(signer)
            .is_some_and(|(seal, signer)| seal.vouches_for(signer, size, verifier.root()));
        if pending == 0 || vouched {
            Ok(Audit { signed, pending })
        } else {
            Err(Broken::Unsigned { records: pending })
        }
    })())
}

/// Inside a string a quotation mark is escaped, so this text can only be the leaf's own `id`.
fn first_record(leaf: &str) -> Option<u64> {
    let (id, _) = leaf.split_once(r#""id":""#)?.1.split_once('"')?;
    sayso_core::first_record(id)
}

fn nothing_signed(key: &PublicKey, earlier: Option<Checkpoint>) -> std::result::Result<Verified, Broken> {
    let checkpoint = Checkpoint { origin: key.name().to_owned(), size: 0, root: Frontier::default().root() };
    match earlier.map(|earlier| earlier.size) {
        Some(signed @ 1..) => Err(Broken::Truncated { found: 0, signed }),
        extends => Ok(Verified { checkpoint, extends, erased: 0 }),
    }
}

/// The newest checkpoint, as stored and unchecked.
pub fn last_checkpoint(tables: &dyn Tables, key: &PublicKey) -> Result<Option<SignedCheckpoint>> {
    let Some((size, seal)) = last_signature(tables)? else { return Ok(None) };
    Ok(seal.checkpoint(key, size, Frontier::restore(size, |seq| tables.peak(seq))?.root()))
}

fn last_signature(tables: &dyn Tables) -> Result<Option<(u64, Seal)>> {
    // Only the outcomes of calls that were in flight together can follow a signature.
    const MAX_PENDING: usize = 1 << 20;
    for seq in (0..tables.size()?).rev().take(MAX_PENDING) {
        if let Some(seal @ Seal::Signed(_)) = tables.seal(seq)? {
            return Ok(Some((seq + 1, seal)));
        }
    }
    Ok(None)
}

/// Writes the records that the newest checkpoint covers, or else `fresh`, and returns how many that was.
pub fn export(
    tables: &dyn Tables,
    key: &PublicKey,
    fresh: Option<SignedCheckpoint>,
    output: impl Write,
    progress: &dyn Fn(u64),
) -> Result<io::Result<u64>> {
    // The snapshot's own, which also covers the record of any erasure that it shows.
    let checkpoint = last_checkpoint(tables, key)?.or(fresh);
    let checkpoint = checkpoint.ok_or_else(|| StoreError::Unusable("nothing is signed yet".into()))?;
    let (mut output, size) = (BufWriter::with_capacity(1 << 20, output), checkpoint.unverified().size);
    let mut written = writeln!(output, "{}", export::header_line(key.name()));
    tables.records(0, &mut |Stored { seq, record, .. }| {
        if seq < size && written.is_ok() {
            progress(seq);
            written = writeln!(output, "{}", export::record_line(&record));
        }
        if seq < size && written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    let ended = written.and_then(|()| writeln!(output, "{}", export::checkpoint_line(&checkpoint)));
    Ok(ended.and_then(|()| output.flush()).map(|()| size))
}

/// Proves that `checkpoint` covers record `seq`. None if it is too early to.
pub fn receipt(tables: &dyn Tables, seq: u64, checkpoint: SignedCheckpoint) -> Result<Option<Receipt>> {
    let size = checkpoint.unverified().size;
    let Some(record) = tables.record(seq)?.filter(|_| seq < size) else { return Ok(None) };
    Ok(Some(Receipt {
        seq,
        leaf: record.leaf,
        proof: proof::inclusion(&Hashes(tables), seq, size)?,
        checkpoint,
    }))
}

/// Proves that the first `size` records extend the first `old`. None if `old` is the larger.
pub fn consistency(tables: &dyn Tables, old: u64, size: u64) -> Result<Option<Vec<Hash>>> {
    (old <= size).then(|| proof::consistency(&Hashes(tables), old, size)).transpose()
}

struct Hashes<'a>(&'a dyn Tables);

impl Nodes for Hashes<'_> {
    type Error = StoreError;

    fn leaf(&self, seq: u64) -> Result<Hash> {
        let record =
            self.0.record(seq)?.ok_or_else(|| StoreError::Altered(format!("record {seq} is missing")))?;
        Ok(Hash::of_leaf(&record.leaf))
    }

    fn peak(&self, seq: u64) -> Result<Hash> {
        self.0.peak(seq)
    }
}
