//! Which recorded decisions come out differently, and by which rules.

use std::{collections::BTreeMap, ops::ControlFlow};

use sayso_core::{
    Applied, Reason, Ruling, Verdict,
    ledger::RecordedDecision,
    replay::{Lacks, Replayed, replay},
    text::{clip, count},
};
use sayso_evidence::Leaf;
use sayso_store::{Stored, Tables};
use serde::Serialize;
use serde_json::{json, value::RawValue};

use crate::{
    failure::Result,
    ui::{self, BOLD, DIM, PLAIN, paint},
};

/// How far back `apply` looks.
const RECENT_RECORDS: u64 = 10_000;
pub const UNDETERMINED: &str = "undetermined";

/// One decision that does not come out as it did.
#[derive(Serialize)]
pub struct Difference {
    id: String,
    seq: u64,
    time: String,
    caller: String,
    tool: String,
    args: Option<Box<RawValue>>,
    was: String,
    /// A verdict, or `undetermined`.
    verdict: &'static str,
    reason: &'static str,
    /// Those that make the difference: the rules that now stop it, or else those that no longer decide.
    rules: Vec<String>,
}

impl Difference {
    /// None if it comes out the same.
    pub fn of(recorded: RecordedDecision, replayed: Replayed) -> Option<Self> {
        let RecordedDecision { leaf, inputs, .. } = recorded;
        let (was, then) = (leaf.verdict.unwrap_or_default(), leaf.rules.unwrap_or_default());
        let (verdict, reason, rules) = match replayed {
            Replayed::Same => return None,
            Replayed::Undetermined(lacks) => (UNDETERMINED, lacks.as_str(), Vec::new()),
            Replayed::Changed(Ruling { verdict, reason, rules, .. }) => {
                let is_stricter = was.parse().is_ok_and(|was: Verdict| verdict > was);
                let is_by_new = if is_stricter { reason != Reason::NoMatchingRule } else { then.is_empty() };
                (verdict.as_str(), reason.as_str(), if is_by_new { rules } else { then })
            }
        };
        let [id, caller, tool] = [leaf.id, leaf.caller, leaf.tool].map(Option::unwrap_or_default);
        let args = inputs.args.map(|args| args.into_owned());
        Some(Self { id, seq: leaf.seq, time: leaf.time, caller, tool, args, was, verdict, reason, rules })
    }

    pub fn is_erased(&self) -> bool {
        self.reason == Lacks::Payload.as_str()
    }

    /// A denial that no longer holds whatever the facts has changed, though nobody can say into what.
    fn is_change(&self) -> bool {
        self.verdict != UNDETERMINED || self.was == Verdict::Deny.as_str() && !self.is_erased()
    }

    pub fn line(&self) -> String {
        let grounds = if self.rules.is_empty() { self.reason.to_owned() } else { self.rules.join(", ") };
        let call = format!("{}  {}  {}", self.caller, self.tool, clip(&grounds, 60));
        let args = clip(self.args.as_ref().map_or("", |args| args.get()), 80);
        format!(
            "{}  {}  {}  {}\n",
            paint(PLAIN, &self.id),
            shift(&self.was, self.verdict),
            paint(PLAIN, &call),
            paint(DIM, &args)
        )
    }
}

fn shift(was: &str, verdict: &str) -> String {
    format!("{} → {}", paint(ui::mood(was), &ui::pad(was, 5)), paint(ui::mood(verdict), &ui::pad(verdict, 5)))
}

#[derive(Default, Serialize)]
pub struct Impact {
    pub decisions: u64,
    pub changed: u64,
    /// By what the record lacks.
    pub undetermined: BTreeMap<&'static str, u64>,
    /// By rule, and by the verdict before and after: how many, and the first of them.
    #[serde(skip)]
    groups: BTreeMap<(String, String, &'static str), (u64, String)>,
}

impl Impact {
    /// What putting `draft` in place of `current` would do to the newest decisions.
    pub fn of_draft(
        tables: &dyn Tables,
        current: &Applied,
        draft: &Applied,
    ) -> sayso_core::ledger::Result<Self> {
        let mut impact = Self::default();
        tables.records(tables.size()?.saturating_sub(RECENT_RECORDS), &mut |Stored { record, .. }| {
            let leaf = serde_json::from_str::<Leaf>(record.leaf).ok().filter(|leaf| leaf.verdict.is_some());
            let recorded = leaf.and_then(|leaf| RecordedDecision::new(leaf, &record).ok());
            if let Some(mut recorded) = recorded.filter(|recorded| !recorded.is_erased) {
                // What an earlier version has already changed is not this one's doing.
                match replay(current, &recorded) {
                    Replayed::Changed(now) => {
                        (recorded.leaf.verdict, recorded.leaf.rules) =
                            (Some(now.verdict.to_string()), Some(now.rules))
                    }
                    Replayed::Same => {}
                    Replayed::Undetermined(_) => return ControlFlow::Continue(()),
                }
                impact.decisions += 1;
                let replayed = replay(draft, &recorded);
                Difference::of(recorded, replayed).inspect(|difference| impact.add(difference));
            }
            ControlFlow::Continue(())
        })?;
        Ok(impact)
    }

    pub fn add(&mut self, difference: &Difference) {
        let Difference { id, was, verdict, reason, rules, .. } = difference;
        if *verdict == UNDETERMINED {
            *self.undetermined.entry(reason).or_default() += 1;
        }
        if difference.is_change() {
            self.changed += 1;
            let bare = rules.is_empty().then(|| format!("({})", reason.replace('_', " ")));
            for rule in rules.iter().cloned().chain(bare) {
                self.groups.entry((rule, was.clone(), verdict)).or_insert_with(|| (0, id.clone())).0 += 1;
            }
        }
    }

    pub fn show_groups(&self, heading: &str, json: bool) -> Result {
        if !json && !self.groups.is_empty() {
            ui::line(&paint(BOLD, heading))?;
        }
        let width = self.groups.keys().map(|(rule, ..)| ui::width(rule)).max().unwrap_or(0).min(48);
        self.groups.iter().try_for_each(|((rule, was, verdict), (decisions, first))| match json {
            true => ui::json(&json!({ "rule": rule, "was": was, "verdict": verdict, "decisions": decisions, "first": first })),
            false => {
                let (rule, note) = (paint(PLAIN, &ui::pad(rule, width)), format!("{}, such as {first}", count(*decisions, "decision")));
                ui::line(&format!("  {rule}  {}  {}", shift(was, verdict), paint(DIM, &note)))
            }
        })
    }

    /// One line for each input that some records lack.
    pub fn show_undetermined(&self) -> Result {
        self.undetermined.iter().try_for_each(|(lacks, decisions)| {
            let why = match lacks.parse() {
                Ok(Lacks::Payload) => "whose payload is erased",
                _ => "for which a fact that is now needed was not fetched, or was defined otherwise",
            };
            ui::line(&format!("  Undetermined: {} {why}.", count(*decisions, "decision")))
        })
    }
}
