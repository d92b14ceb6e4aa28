//! Putting a bundle in force, and finding it again.
//!
//! The log holds each bundle less the values that may be credentials. Those are kept beside it, for
//! the current version only.

use std::borrow::Cow;

use sayso_evidence::{Leaf, Record};
use serde::{Deserialize, Serialize};

use super::{Kind, Ledger, Result, StoreError, View, leaf, load, payload_of, save};
use crate::{Bundle, config::Config};

const VERSION: &str = "applied";
const CONFIG: &str = "applied/config";

#[derive(Serialize, Deserialize)]
struct Payload<'a> {
    by: Cow<'a, str>,
    bundle: Bundle,
}

/// The version in force. 0 if nothing was applied yet.
pub fn version(view: &dyn View) -> Result<u64> {
    Ok(load(view, VERSION)?.unwrap_or(0))
}

/// Puts `bundle` in force and returns its version, unless the version it follows is no longer `after`.
pub fn apply(ledger: &mut dyn Ledger, after: u64, bundle: Bundle, by: &str) -> Result<Option<u64>> {
    if version(ledger)? != after {
        return Ok(None);
    }
    let version = after + 1;
    save(ledger, CONFIG, &bundle.config)?;
    let payload = Payload { by: by.into(), bundle: Bundle { config: bundle.config.redacted(), ..bundle } };
    let leaf = Leaf { applied: Some(version), ..leaf(Kind::Apply) };
    let seq = ledger.append(leaf, Some(serde_json::to_string(&payload)?))?;
    save(ledger, &seq_key(version), &seq)?;
    save(ledger, VERSION, &version)?;
    Ok(Some(version))
}

/// The version in force, and its whole bundle.
pub fn current(view: &dyn View) -> Result<(u64, Bundle)> {
    let version = version(view)?;
    let Some(recorded) = recorded(view, version)? else { return Ok((0, Bundle::default())) };
    match load::<Config>(view, CONFIG)? {
        Some(config) if config.redacted() == recorded.config => Ok((version, Bundle { config, ..recorded })),
        _ => Err(StoreError::Altered("the config in force is not the one that was recorded".into())),
    }
}

/// Any version's bundle, as the log holds it.
pub fn recorded(view: &dyn View, version: u64) -> Result<Option<Bundle>> {
    let Some(seq) = load(view, &seq_key(version))? else { return Ok(None) };
    let record = view.record(seq)?.ok_or_else(|| StoreError::Altered(format!("record {seq} is missing")))?;
    bundle_in(&serde_json::from_str(&record.leaf)?, &record.as_ref()).map(Some)
}

/// The bundle of an `apply` record.
pub fn bundle_in(leaf: &Leaf, record: &Record<&str>) -> Result<Bundle> {
    let payload = payload_of::<Payload<'_>>(leaf, record)?;
    payload
        .map(|it| it.bundle)
        .ok_or_else(|| StoreError::Altered(format!("record {} has lost its payload", leaf.seq)))
}

fn seq_key(version: u64) -> String {
    format!("applied/{version}")
}
