//! `sayso verify`

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use sayso_core::text::count;
use sayso_evidence::{Broken, Checkpoint, PublicKey, Receipt, SignedCheckpoint, Signer, Verifier, export};
use sayso_runtime::StoreError;
use sayso_store::{
    audit::{self, Audit},
    sqlite,
};
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    project::{Project, cannot_read, read_text},
    ui,
};

/// No record is longer: a message's limit, and as much again for its resources, with room to spare.
const MAX_LINE: u64 = 256 << 20;
/// A checkpoint or a receipt is far smaller.
const MAX_KEPT: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
Any edited, removed, added or reordered record fails. Cutting off the newest records shows only
against a checkpoint that was kept somewhere else.

Examples:
  sayso verify                                    this store
  sayso verify --checkpoint monday.checkpoint     and that it still holds what it held then
  sayso verify evidence.jsonl --key sayso.pub     an export, with no store")]
pub struct Args {
    /// An export or a receipt [default: the store]
    file: Option<PathBuf>,
    /// The log's public key, or a file that holds it [default: the store's]
    #[arg(long)]
    key: Option<String>,
    /// An earlier checkpoint, export or receipt, which the log must extend
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

/// What someone kept of a log.
pub enum Kept {
    Checkpoint(SignedCheckpoint),
    Receipt(Receipt),
}

impl Kept {
    pub fn read(path: &Path) -> Result<Self> {
        let text = tail(path).map_err(|error| cannot_read(path, &error))?;
        let last_line = || export::parse_checkpoint_line(text.trim_end().lines().last()?);
        let found = receipt_in(&text)
            .map(Self::Receipt)
            .or_else(|| text.parse().ok().or_else(last_line).map(Self::Checkpoint));
        let help = "give the output of `sayso checkpoint`, an export or a receipt";
        found.ok_or_else(|| Failure::usage(format!("{} holds no checkpoint", path.display())).with_help(help))
    }

    pub fn checkpoint(&self) -> &SignedCheckpoint {
        let (Self::Checkpoint(checkpoint) | Self::Receipt(Receipt { checkpoint, .. })) = self;
        checkpoint
    }

    fn open(&self, key: &PublicKey) -> std::result::Result<Checkpoint, Broken> {
        match self {
            Self::Checkpoint(checkpoint) => Ok(checkpoint.open(key)?.clone()),
            Self::Receipt(receipt) => receipt.open(key).cloned(),
        }
    }
}

fn tail(path: &Path) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    if let Some(start @ 1..) = file.metadata()?.len().checked_sub(MAX_KEPT) {
        file.seek(SeekFrom::Start(start))?;
    }
    file.take(MAX_KEPT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// A receipt alone, or in the answer that brought it.
fn receipt_in(text: &str) -> Option<Receipt> {
    let whole: Value = serde_json::from_str(text).ok()?;
    serde_json::from_value(whole.get("receipt").unwrap_or(&whole).clone()).ok()
}

type Checked = std::result::Result<Audit, Broken>;

pub fn run(project: &Project, args: &Args) -> Result {
    let signer = match (&args.key, &args.file) {
        (Some(_), Some(_)) => None,
        _ => project.store_path().ok().map(|store| sqlite::read_key(&store)).transpose()?.flatten(),
    };
    let key = match (&args.key, &signer) {
        (Some(given), _) => given_key(given)?,
        (None, Some(signer)) => signer.public().clone(),
        (None, None) => {
            let help = "give --key what `sayso key public` prints there, or check --config and --store";
            return Err(Failure::usage("there is no store here whose key could check it").with_help(help));
        }
    };
    let signer = signer.filter(|signer| *signer.public() == key);
    let receipt =
        args.file.as_deref().filter(|path| path.is_file()).and_then(|path| receipt_in(&tail(path).ok()?));
    if let Some((receipt, path)) = receipt.as_ref().zip(args.file.as_deref()) {
        check_answer(receipt, &tail(path)?, project.json)?;
    }
    let (file, kept) = match (receipt, &args.checkpoint) {
        // With the store at hand, a receipt is also held against the log.
        (Some(receipt), None) if signer.is_some() => (None, Some(Kept::Receipt(receipt))),
        (Some(receipt), None) => return report_receipt(&receipt, &key, project.json),
        (Some(_), Some(_)) => {
            return Err(Failure::usage("a receipt is checked alone").with_help("leave out --checkpoint"));
        }
        (None, kept) => (args.file.as_deref(), kept.as_deref().map(Kept::read).transpose()?),
    };
    let checked = match (kept.map(|kept| kept.open(&key)).transpose(), file) {
        (Err(broken), _) => Err(broken),
        (Ok(earlier), Some(path)) => {
            of_export(path, Verifier::new(key, earlier)).map_err(|error| cannot_read(path, &error))?
        }
        (Ok(earlier), None) => of_store(project, &key, signer.as_ref(), earlier)?,
    };
    report(checked, project.json)
}

/// A receipt vouches for its own leaf. An answer that came with it must not say otherwise.
fn check_answer(receipt: &Receipt, answer: &str, json: bool) -> Result {
    let (leaf, answer): (Value, Value) =
        (serde_json::from_str(&receipt.leaf).unwrap_or_default(), serde_json::from_str(answer)?);
    let covered = ["id", "verdict", "gate", "reason", "rules"].into_iter().filter(|key| !leaf[key].is_null());
    if let Some(key) = covered.clone().find(|key| answer.get(key).is_some_and(|said| *said != leaf[key])) {
        return failed(
            &format!("the answer's `{key}` is {}, but its receipt says {}", answer[key], leaf[key]),
            json,
        );
    }
    if !json {
        let said: Vec<_> = ["kind", "tool"]
            .into_iter()
            .chain(covered)
            .filter_map(|key| Some(format!("{key} {}", leaf.get(key)?)))
            .collect();
        ui::aside(&ui::paint(
            ui::DIM,
            &format!("The receipt is for this record alone, not for a result: {}.", said.join(", ")),
        ));
    }
    Ok(())
}

fn given_key(given: &str) -> Result<PublicKey> {
    let text = if Path::new(given).is_file() { read_text(Path::new(given))? } else { given.to_owned() };
    text.trim_start_matches('\u{feff}').parse().map_err(|error| Failure::usage(format!("--key is {error}")))
}

fn of_store(
    project: &Project,
    key: &PublicKey,
    signer: Option<&Signer>,
    earlier: Option<Checkpoint>,
) -> Result<Checked> {
    let checked = audit::snapshot(&mut *project.existing_reader()?, |tables| {
        let progress = ui::progress("verifying", tables.size()?);
        audit::verify(tables, key, signer, earlier, &|seq| {
            if seq % 4096 == 0 {
                progress.set_position(seq)
            }
        })
    });
    match checked {
        Err(StoreError::Altered(why)) => {
            Err(Failure::refused(format!("the log does not verify: the database is damaged ({why})")))
        }
        checked => Ok(checked?),
    }
}

fn of_export(path: &Path, verifier: Verifier) -> io::Result<Checked> {
    let file = File::open(path)?;
    let progress = ui::progress("verifying", file.metadata()?.len());
    let mut verifier = export::ExportVerifier::new(verifier);
    let read = each_line(BufReader::with_capacity(1 << 20, progress.wrap_read(file)), |line| {
        verifier.push_bytes(line)
    })?;
    Ok(read.and_then(|()| verifier.finish()).map(|signed| Audit { signed, pending: 0 }))
}

/// Visits the lines of an export, up to the first that `visit` fails on.
pub fn each_line<E>(
    mut input: impl BufRead,
    mut visit: impl FnMut(&[u8]) -> std::result::Result<(), E>,
) -> io::Result<std::result::Result<(), E>> {
    let mut line = Vec::new();
    while (&mut input).take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        if let Err(error) = visit(&line) {
            return Ok(Err(error));
        }
        line.clear();
    }
    Ok(Ok(()))
}

fn report(checked: Checked, json: bool) -> Result {
    let Audit { signed, pending } = checked.or_else(|broken| failed(&broken, json))?;
    let Checkpoint { origin, size, root } = &signed.checkpoint;
    if json {
        let completeness =
            if signed.extends.is_some() { "proven up to the earlier checkpoint" } else { "unproven" };
        return ui::json(&json!({
            "ok": true, "records": size + pending, "origin": origin, "signed": size, "root": root,
            "erased": signed.erased, "extends": signed.extends, "completeness": completeness,
        }));
    }
    ui::done(&format!("Verified {} of {origin}.", count(size + pending, "record")))?;
    if signed.erased > 0 {
        ui::line(&format!("  Erased, each on the record: {}.", count(signed.erased, "payload")))?;
    }
    if pending > 0 {
        let tail = count(pending, "record");
        ui::line(&format!(
            "  Written with this store's key and not signed yet: the last {tail}. A process is running, or a crash came first."
        ))?;
    }
    ui::line(&match signed.extends {
        Some(earlier) => format!("  It still holds the {} of the earlier checkpoint.", count(earlier, "record")),
        None => "  Completeness is unproven: only an earlier --checkpoint shows whether the newest records were cut off.".into(),
    })
}

fn report_receipt(receipt: &Receipt, key: &PublicKey, json: bool) -> Result {
    let Checkpoint { origin, size, .. } = receipt.open(key).or_else(|broken| failed(&broken, json))?;
    match json {
        true => ui::json(&json!({ "ok": true, "seq": receipt.seq, "origin": origin, "signed": size })),
        false => {
            ui::done(&format!("Verified: {origin} signed for record {} among its first {size}.", receipt.seq))
        }
    }
}

fn failed<T>(broken: &dyn std::fmt::Display, json: bool) -> Result<T> {
    if json {
        ui::json(&json!({ "ok": false, "error": broken.to_string() }))?;
        return Err(Failure::Refused(Vec::new()));
    }
    Err(Failure::refused(format!("the log does not verify: {broken}")))
}
