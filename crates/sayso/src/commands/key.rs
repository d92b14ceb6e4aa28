//! `sayso key`

use clap::{ArgGroup, Subcommand};
use sayso_core::{
    Approver, check_name,
    ledger::keys::{self, Key, KeyKind},
};
use sayso_store::audit;
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    project::{Project, administrator},
    ui,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  TOKEN=$(sayso key add --caller my-agent)
  sayso key list
  sayso key revoke my-agent
  sayso key public > sayso.pub")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Print a new token, alone, on stdout. It cannot be shown again
    #[command(group(ArgGroup::new("holder").required(true)))]
    Add {
        /// For an agent
        #[arg(long, group = "holder", value_name = "NAME", value_parser = check_name)]
        caller: Option<String>,
        /// With --caller: for the program that the agent runs in, which may name runs
        #[arg(long, conflicts_with_all = ["approver", "viewer"])]
        host: bool,
        /// For a person who approves
        #[arg(long, group = "holder", value_name = "NAME", value_parser = check_name)]
        approver: Option<String>,
        /// For a person who only looks
        #[arg(long, group = "holder", value_name = "NAME", value_parser = check_name)]
        viewer: Option<String>,
    },
    /// List the keys, without their tokens
    List,
    /// Revoke a key, or every key of one name, in every process at once
    Revoke {
        #[arg(value_name = "ID_OR_NAME")]
        key: String,
    },
    /// Print the public key that verifies this store's log
    Public,
}

pub async fn run(project: &Project, args: Args) -> Result {
    match args.action {
        Action::Add { caller, host, approver, viewer } => {
            let holders = [
                (caller, if host { KeyKind::Host } else { KeyKind::Caller }),
                (approver, KeyKind::Approver),
                (viewer, KeyKind::Viewer),
            ];
            let (name, kind) = holders
                .into_iter()
                .find_map(|(name, kind)| Some((name?, kind)))
                .ok_or(Failure::usage("name a holder"))?;
            if kind == KeyKind::Approver && name == Approver::OWNER {
                return Err(Failure::usage("`owner` is whoever is at a terminal and can open the store")
                    .with_help("choose another name"));
            }
            let (key, token) = project.runtime().await?.add_key(kind, &name, &administrator()).await?;
            if project.json {
                let mut shown = describe(&key);
                shown["token"] = token.into();
                return ui::json(&shown);
            }
            ui::aside(&ui::paint(
                ui::DIM,
                &format!("Added {} for the {kind} `{name}`. Its token is shown only now.", key.id),
            ));
            ui::line(&token)
        }
        Action::List => {
            let listed = project
                .reader()?
                .map(|mut reader| audit::snapshot(&mut *reader, |tables| keys::list(tables)));
            show(&listed.transpose()?.unwrap_or_default(), project.json)
        }
        Action::Revoke { key } => {
            match project.runtime().await?.revoke_keys(&key, &administrator()).await? {
                revoked if revoked.is_empty() => Err(Failure::refused("no live key has that id or name")
                    .with_help("`sayso key list` shows them")),
                revoked => show(&revoked, project.json),
            }
        }
        Action::Public => {
            let key = project.runtime().await?.store().signer().public().to_string();
            if project.json { ui::json(&json!({ "key": key })) } else { ui::line(&key) }
        }
    }
}

fn describe(key: &Key) -> Value {
    json!({ "id": key.id, "kind": key.kind, "name": key.name, "created": key.created, "revoked": key.revoked })
}

fn show(keys: &[Key], json: bool) -> Result {
    if json {
        return keys.iter().try_for_each(|key| ui::json(&describe(key)));
    }
    let row = |key: &Key| {
        let revoked = key.revoked.map(ui::local_time).unwrap_or_default();
        vec![key.id.clone(), key.kind.to_string(), key.name.clone(), ui::local_time(key.created), revoked]
    };
    let heading = ["ID", "KIND", "NAME", "CREATED", "REVOKED"].map(String::from).to_vec();
    ui::table(&[heading].into_iter().chain(keys.iter().map(row)).collect::<Vec<_>>())
}
