//! What the pages search by, in memory. An index in the store would make every call pay for it.
//!
//! It holds only what is in the leaves, so nothing that is erased lives on here.

use std::{borrow::Cow, ops::ControlFlow};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use sayso_core::{
    GrantId, Timestamp, Verdict,
    ledger::{Kind, Result},
};
use sayso_store::{Stored, Tables};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Default)]
pub struct Index {
    /// How many records it has read.
    pub size: u64,
    pub decisions: Vec<Decided>,
    pub callers: Names,
    pub tools: Names,
    pub run_names: Names,
    /// A decision's list of rules as JSON, or its reason if it has none.
    pub grounds: Names,
    /// Of tasks, and of states.
    pub words: Names,
    /// By caller and name.
    pub runs: IndexMap<(Name, Name), Run, RandomState>,
}

pub type Name = u32;

#[derive(Default)]
pub struct Names(IndexSet<Box<str>, RandomState>);

pub struct Decided {
    pub seq: u64,
    pub time: Timestamp,
    pub caller: Name,
    pub tool: Name,
    pub run: Name,
    pub grounds: Name,
    pub verdict: Verdict,
}

#[derive(Default)]
pub struct Run {
    /// None for one that is no workload's, and has not been ended.
    pub state: Option<Name>,
    pub is_workload: bool,
    pub verdicts: [u64; 3],
    pub first: Timestamp,
    pub last: Timestamp,
    pub last_seq: u64,
    /// Its records that are about a grant or a task.
    pub events: Vec<Event>,
}

pub struct Event {
    pub seq: u64,
    pub time: Timestamp,
    pub kind: Kind,
    pub grant: GrantId,
    pub state: Name,
    pub task: Option<Name>,
}

/// The part of a leaf that is indexed.
#[derive(Deserialize)]
struct Keys<'a> {
    #[serde(borrow)]
    caller: Cow<'a, str>,
    #[serde(borrow)]
    run: Cow<'a, str>,
    kind: &'a str,
    time: &'a str,
    id: Option<&'a str>,
    state: Option<&'a str>,
    verdict: Option<&'a str>,
    reason: Option<&'a str>,
    rules: Option<&'a RawValue>,
    #[serde(borrow, default)]
    tool: Cow<'a, str>,
    #[serde(borrow, default)]
    task: Cow<'a, str>,
}

impl Index {
    /// Reads up to `limit` more records, and says whether there are still more.
    pub fn advance(&mut self, tables: &dyn Tables, limit: u64) -> Result<bool> {
        let end = self.size + limit;
        tables.records(self.size, &mut |Stored { seq, record, .. }| {
            // Only an outcome and its like start so, and they name no caller.
            if !record.leaf.starts_with(r#"{"id""#) {
                serde_json::from_str(record.leaf).ok().and_then(|keys| self.add(seq, &keys));
            }
            self.size = seq.saturating_add(1);
            if self.size < end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(self.size >= end)
    }

    fn add(&mut self, seq: u64, keys: &Keys<'_>) -> Option<()> {
        let (kind, time): (Kind, Timestamp) = (keys.kind.parse().ok()?, keys.time.parse().ok()?);
        let (caller, name) = (self.callers.add(&keys.caller), self.run_names.add(&keys.run));
        let run = self.runs.entry((caller, name)).or_insert_with(|| Run { first: time, ..Run::default() });
        (run.last, run.last_seq) = (time, seq);
        if kind == Kind::Decision {
            let verdict: Verdict = keys.verdict?.parse().ok()?;
            let grounds = keys.rules.map(RawValue::get).filter(|rules| *rules != "[]").or(keys.reason)?;
            let (tool, grounds) = (self.tools.add(&keys.tool), self.grounds.add(grounds));
            self.decisions.push(Decided { seq, time, caller, tool, run: name, grounds, verdict });
            run.verdicts[verdict as usize] += 1;
            run.state = run.state.filter(|_| run.is_workload);
            return Some(());
        }
        let state = self.words.add(keys.state?);
        if kind == Kind::Run {
            (run.state, run.is_workload) = (Some(state), keys.id.is_some());
        }
        let task = (!keys.task.is_empty()).then(|| self.words.add(&keys.task));
        run.events.push(Event { seq, time, kind, grant: keys.id?.parse().ok()?, state, task });
        Some(())
    }

    pub fn state_of(&self, run: &Run) -> &str {
        run.state.map_or("open", |state| self.words.text(state))
    }
}

impl Names {
    fn add(&mut self, text: &str) -> Name {
        self.find(text).unwrap_or_else(|| self.0.insert_full(text.into()).0 as Name)
    }

    pub fn find(&self, text: &str) -> Option<Name> {
        self.0.get_index_of(text).map(|at| at as Name)
    }

    pub fn text(&self, name: Name) -> &str {
        &self.0[name as usize]
    }

    /// In the order of their numbers.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.0.iter().map(|text| &**text)
    }
}
