//! `sayso export`

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use sayso_core::{World, text::count};
use sayso_evidence::{PublicKey, SignedCheckpoint};
use sayso_runtime::Machine;
use sayso_store::{Connection, audit, sqlite};
use serde_json::json;

use crate::{
    failure::{Failure, Result},
    project::Project,
    ui,
};

#[derive(clap::Args)]
#[command(after_help = "\
The file is JSON Lines: a header, one record a line with its arguments readable, and a signed
checkpoint. Whoever has the public key can check it, with no store.

Examples:
  sayso export evidence.jsonl
  sayso verify evidence.jsonl --key \"$(sayso key public)\"")]
pub struct Args {
    /// Where to write; - for stdout
    file: PathBuf,
}

pub async fn run(project: &Project, Args { file }: &Args) -> Result {
    let mut reader = project.existing_reader()?;
    let log = sqlite::open(&project.store_path()?)?;
    let signed = (log.signer().public().clone(), log.checkpoint().await?);
    if file == Path::new("-") {
        // Its bytes are evidence, so what is hidden in them cannot be spelt out.
        if io::stdout().is_terminal() {
            return Err(Failure::usage("an export is not for a terminal")
                .with_help("give a file or a pipe, or use `sayso log`"));
        }
        return write(&mut *reader, &signed, io::stdout().lock()).map(drop);
    }
    let (store, target) = (project.store_path()?, Machine.resolve(&std::path::absolute(file)?)?);
    let (key, store) = (sqlite::key_path(&store).canonicalize()?, store.canonicalize()?);
    if target == key || sqlite::own_files(&store).contains(&target) {
        return Err(
            Failure::usage("that file is part of the store, or its key").with_help("export to another file")
        );
    }
    let unwritable = |error| Failure::usage(format!("{} cannot be written: {error}", file.display()));
    if file.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return write(
            &mut *reader,
            &signed,
            std::fs::File::options().write(true).open(file).map_err(unwritable)?,
        )
        .map(drop);
    }
    // An earlier export of that name stays whole until this one is.
    let folder = std::path::absolute(file)?.parent().map(Path::to_owned).unwrap_or_default();
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
    let records = write(&mut *reader, &signed, &draft)?;
    draft.as_file().sync_all()?;
    draft.persist(file).map_err(|error| unwritable(error.error))?;
    match project.json {
        true => ui::json(&json!({ "file": file, "records": records })),
        false => ui::done(&format!("Exported {} to {}.", count(records, "record"), file.display())),
    }
}

/// Returns how many records that was. `fresh` was signed just before.
fn write(
    reader: &mut dyn Connection,
    (key, fresh): &(PublicKey, SignedCheckpoint),
    output: impl Write,
) -> Result<u64> {
    let written = audit::snapshot(reader, |tables| {
        let progress = ui::progress("exporting", tables.size()?);
        audit::export(tables, key, Some(fresh.clone()), output, &|seq| progress.set_position(seq))
    });
    Ok(written??)
}
