//! `sayso checkpoint` and `sayso prove`

use std::path::PathBuf;

use sayso_core::ActionId;
use sayso_evidence::SignedCheckpoint;
use sayso_store::{audit, sqlite};
use serde_json::json;

use super::verify::Kept;
use crate::{
    failure::{Failure, Result},
    project::Project,
    ui,
};

#[derive(clap::Args)]
#[command(after_help = "\
The proofs are those of RFC 6962, as JSON, so any transparency-log library can check them.

Examples:
  sayso prove act_00c7x2k > receipt.json      `sayso verify receipt.json` checks it
  sayso prove --extends monday.checkpoint")]
#[group(required = true, multiple = false)]
pub struct Args {
    /// An action's id, or a record's seq
    #[arg(value_name = "ID_OR_SEQ")]
    record: Option<String>,
    /// An earlier checkpoint
    #[arg(long, value_name = "FILE")]
    extends: Option<PathBuf>,
}

/// Syncs and signs all that the log holds now.
async fn fresh_checkpoint(project: &Project) -> Result<SignedCheckpoint> {
    project.existing_reader()?;
    Ok(sqlite::open(&project.store_path()?)?.checkpoint().await?)
}

pub async fn checkpoint(project: &Project) -> Result {
    let checkpoint = fresh_checkpoint(project).await?;
    if project.json {
        ui::json(&json!({ "checkpoint": checkpoint }))
    } else {
        ui::write(&checkpoint.to_string())
    }
}

pub async fn run(project: &Project, args: &Args) -> Result {
    let (mut reader, checkpoint) = (project.existing_reader()?, fresh_checkpoint(project).await?);
    if let Some(path) = &args.extends {
        let (old, size) = (Kept::read(path)?.checkpoint().unverified().size, checkpoint.unverified().size);
        let proof = audit::snapshot(&mut *reader, |tables| audit::consistency(tables, old, size))?;
        let proof = proof.ok_or_else(|| {
            Failure::refused(format!("that checkpoint signs {old} records, and the log has only {size}"))
        })?;
        return ui::json(&json!({ "old_size": old, "proof": proof, "checkpoint": checkpoint }));
    }
    let wanted = args.record.as_deref().unwrap_or_default();
    let seq = wanted.parse().or_else(|_| wanted.parse().map(ActionId::seq)).map_err(Failure::usage)?;
    let receipt = audit::snapshot(&mut *reader, |tables| audit::receipt(tables, seq, checkpoint))?;
    let receipt = receipt.filter(|receipt| {
        wanted.parse::<u64>().is_ok() || receipt.leaf.contains(&format!("\"id\":\"{wanted}\""))
    });
    ui::json(&receipt.ok_or_else(|| Failure::refused(format!("the log has no record {wanted}")))?)
}
