//! `sayso replay`

use std::{
    fs::File,
    io::BufReader,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use sayso_core::{
    Applied, Bundle, Problems, Timestamp,
    ledger::{RecordedDecision, applied},
    policy::Policy,
    replay::replay,
    text::count,
};
use sayso_evidence::{Leaf, Record, export};
use sayso_store::{Stored, audit};
use serde_json::json;

use super::{log::parse_since, verify::each_line};
use crate::{
    failure::{Failure, Result},
    impact::{Difference, Impact},
    project::{Project, cannot_read, read_policy},
    ui,
};

/// Records read in one snapshot, so that a reader of the output who waits holds none open.
const CHUNK: u64 = 8192;

#[derive(clap::Args)]
#[command(after_help = "\
It starts no server, fetches no fact and runs nothing. It exits with 1 if any verdict differs.

Examples:
  sayso replay                                    every decision, under the policy of its time
  sayso replay --policy new.cedar --since 7d      what that policy would have changed
  sayso replay evidence.jsonl --policy policy/    the same for an export, as in a pull request's check")]
pub struct Args {
    /// An export [default: the store]. `sayso verify` says whether it is genuine
    file: Option<PathBuf>,
    /// Decide by this file or folder and today's config, in place of those of the time
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
    /// Only from this time on, such as 7d or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Also exit with 1 if any decision is undetermined
    #[arg(long)]
    strict: bool,
}

pub fn run(project: &Project, args: &Args) -> Result {
    let proposed = args.policy.as_deref().map(|path| proposed(project, args, path)).transpose()?;
    let mut replayer = Replayer {
        since: args.since.map(|time| time.to_string()),
        json: project.json,
        proposed,
        recorded: Some((0, Bundle::default())),
        applied: None,
        impact: Impact::default(),
        output: String::new(),
    };
    match &args.file {
        Some(path) => {
            each_exported(path, |record| replayer.push(record).and_then(|()| replayer.flush(1 << 16)))?
        }
        None => {
            let mut reader = project.existing_reader()?;
            let size = audit::snapshot(&mut *reader, |tables| tables.size())?;
            for from in (0..size).step_by(CHUNK as usize) {
                let (end, mut pushed) = (size.min(from + CHUNK), Ok(()));
                let mut visit = |Stored { seq, record, .. }: Stored<'_>| {
                    pushed = replayer.push(&record);
                    if pushed.is_ok() && seq + 1 < end {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                };
                audit::snapshot(&mut *reader, |tables| tables.records(from, &mut visit))?;
                pushed.and_then(|()| replayer.flush(0))?;
            }
        }
    }
    replayer.flush(0)?;
    report(&replayer.impact, args, project.json)
}

/// The policy to try, and the config that goes with it. They are held against the latest tools, so that a
/// misspelt rule cannot pass for one that changes nothing.
fn proposed(project: &Project, args: &Args, path: &Path) -> Result<Bundle> {
    let (policy, bad_usage) = (read_policy(Path::new(""), path)?, |Problems(all)| Failure::Usage(all));
    Policy::parse(&policy).map_err(bad_usage)?;
    let mut latest = Bundle::default();
    match &args.file {
        Some(path) => each_exported(path, |record| {
            if is_of_kind(record, "apply") {
                latest = applied::bundle_in(&serde_json::from_str(record.leaf)?, record)?;
            }
            Ok(())
        })?,
        None => {
            latest = audit::snapshot(&mut *project.existing_reader()?, |tables| applied::current(tables))?.1
        }
    }
    // A change to the policy often comes with the fact or the role that it needs.
    let config = project.config_at_hand()?.unwrap_or(latest.config);
    let draft = Applied::new(0, Bundle { policy, config, ..latest }).map_err(bad_usage)?;
    ui::problems(&Problems::check(draft.policy_problems()).map_err(bad_usage)?, project.json);
    Ok(draft.bundle().clone())
}

fn each_exported(path: &Path, mut visit: impl FnMut(&Record<&str>) -> Result) -> Result {
    let file = File::open(path).map_err(|error| cannot_read(path, &error))?;
    let (mut number, mut is_whole) = (0, false);
    let not_an_export = |what: String| {
        Failure::usage(format!("{} is not a whole export: {what}", path.display()))
            .with_help("make one with `sayso export`")
    };
    let stopped = each_line(BufReader::with_capacity(1 << 20, file), |line| {
        number += 1;
        let line = String::from_utf8_lossy(line);
        match export::parse_record_line(&line) {
            Ok(record) if number > 1 && !is_whole => visit(&record),
            _ if line.trim().is_empty() || number == 1 && line.contains("\"sayso_export\"") => Ok(()),
            _ if export::parse_checkpoint_line(&line).is_some() => {
                is_whole = true;
                Ok(())
            }
            _ => Err(not_an_export(format!("line {number} is not one of its lines"))),
        }
    });
    stopped.map_err(|error| cannot_read(path, &error))??;
    if is_whole { Ok(()) } else { Err(not_an_export("it has no final checkpoint".into())) }
}

/// Inside a string a quotation mark is escaped, so this text can only be the leaf's own `kind`.
fn is_of_kind(record: &Record<&str>, kind: &str) -> bool {
    record
        .leaf
        .split_once(r#""kind":""#)
        .and_then(|(_, rest)| rest.strip_prefix(kind))
        .is_some_and(|rest| rest.starts_with('"'))
}

/// Takes a log in order, and so needs only the version that is in force at that point.
struct Replayer {
    since: Option<String>,
    json: bool,
    proposed: Option<Bundle>,
    /// A version that no decision has needed yet.
    recorded: Option<(u64, Bundle)>,
    applied: Option<Applied>,
    impact: Impact,
    output: String,
}

impl Replayer {
    fn push(&mut self, record: &Record<&str>) -> Result {
        if is_of_kind(record, "apply") {
            let leaf: Leaf = serde_json::from_str(record.leaf)?;
            self.recorded = Some((leaf.applied.unwrap_or(0), applied::bundle_in(&leaf, record)?));
        } else if is_of_kind(record, "decision") {
            let leaf: Leaf = serde_json::from_str(record.leaf)?;
            if self.since.as_ref().is_none_or(|since| leaf.time >= *since) {
                self.decide(RecordedDecision::new(leaf, record)?)?;
            }
        }
        Ok(())
    }

    fn decide(&mut self, recorded: RecordedDecision) -> Result {
        if let Some((version, bundle)) = self.recorded.take() {
            let bundle = match &self.proposed {
                Some(proposed) => Bundle { servers: bundle.servers, ..proposed.clone() },
                None => bundle,
            };
            self.applied = Some(Applied::new(version, bundle)?);
        }
        let applied = self
            .applied
            .as_ref()
            .filter(|applied| Some(applied.version()) == recorded.leaf.applied)
            .ok_or_else(|| {
                Failure::refused(format!(
                    "record {} was decided by a version that the log does not hold there",
                    recorded.leaf.seq
                ))
                .with_help("run `sayso verify`")
            })?;
        self.impact.decisions += 1;
        let replayed = replay(applied, &recorded);
        if let Some(difference) = Difference::of(recorded, replayed) {
            self.impact.add(&difference);
            match self.json {
                true => self.output += &ui::json_line(&difference)?,
                // There may be millions, and their lines would say no more than their number does.
                false if difference.is_erased() => {}
                false => self.output += &difference.line(),
            }
        }
        Ok(())
    }

    /// Prints what has gathered, if that is over this many bytes.
    fn flush(&mut self, over: usize) -> Result {
        if self.output.len() > over { ui::write(&std::mem::take(&mut self.output)) } else { Ok(()) }
    }
}

fn report(impact: &Impact, args: &Args, json: bool) -> Result {
    let undetermined: u64 = impact.undetermined.values().sum();
    let ok = impact.changed == 0 && !(args.strict && undetermined > 0);
    impact.show_groups("By rule", json)?;
    let (all, changed) = (count(impact.decisions, "decision"), impact.changed);
    match (json, changed, undetermined) {
        (true, ..) => ui::json(
            &json!({ "ok": ok, "decisions": impact.decisions, "changed": changed, "undetermined": impact.undetermined }),
        )?,
        (_, 0, 0) => ui::done(&format!("Replayed {all}, each to the same verdict."))?,
        (_, 0, _) => ui::done(&format!(
            "Replayed {} of {all}, each to the same verdict.",
            impact.decisions - undetermined
        ))?,
        _ => ui::line(&format!("{} {changed} of {all} came out differently.", ui::paint(ui::RED, "✗")))?,
    }
    if !json {
        impact.show_undetermined()?;
    }
    if ok { Ok(()) } else { Err(Failure::Refused(Vec::new())) }
}
