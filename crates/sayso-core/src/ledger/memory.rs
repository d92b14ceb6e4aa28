//! What a run remembers: a small head, and one entry for each value whose origin it knows.
//!
//! An entry's key has only a digest, under a secret of the run's. Entries are filed by the day of their making, so that
//! a day's can be dropped together.

use std::collections::{BTreeMap, BTreeSet};

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Kind, Ledger, Result, View, append, by_caller, lapsing, leaf, load, save};
use crate::{
    Caller, GrantId, STANDING_RUN, Span, Timestamp,
    provenance::{self, History, Lesson, Origin, Spellings},
    tool::{Tool, fingerprint},
};

const HEADS: &str = "history/";
pub(super) const ENTRIES: &str = "origin/";
const DAY: Span = Span::seconds(24 * 3600);
/// A tool's success is written again only this often, so it may lapse this much early.
const SLACK: Span = Span::seconds(60);
const MAX_DROPPED: usize = 2048;
pub const MAX_VALUES: usize = 64;
pub const MAX_VALUE_BYTES: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
struct Head {
    caller: String,
    run: String,
    /// Random. When a run is ended it is dropped, and with it the way to the entries.
    generation: u64,
    /// The last two on which entries were made.
    days: Vec<i64>,
    labels: BTreeSet<String>,
    succeeded: BTreeMap<String, Timestamp>,
    values: BTreeMap<String, Value>,
}

/// When it was last given in each way: by a record, by an approval and by the user.
#[derive(Default, Serialize, Deserialize)]
struct Entry([i64; 3]);

/// One caller's way to its run's memory.
#[derive(Clone)]
pub struct Memory {
    caller: Caller,
    /// It, in the run whose labels count, if that is another.
    labelled: Option<Caller>,
    key: String,
    secret: Hash,
}

fn day_of(time: Timestamp) -> i64 {
    time.0.div_euclid(DAY.millis())
}

fn head_key(caller: &Caller) -> String {
    format!("{HEADS}{}", fingerprint::of(&[&caller.name, &caller.run], &Value::Null))
}

impl Memory {
    /// `mac` makes a digest under the store's key.
    pub fn new(caller: &Caller, mac: impl FnOnce(&[u8]) -> Hash) -> Self {
        let key = head_key(caller);
        Self { secret: mac(key.as_bytes()), key, caller: caller.clone(), labelled: None }
    }

    /// A coding agent's gateways are in its standing run, so its own tools keep their labels there too.
    pub fn for_tool(self, tool: &Tool) -> Self {
        Self { labelled: tool.is_agent().then(|| self.caller.clone().in_run(STANDING_RUN)), ..self }
    }

    pub(crate) fn labelled(&self) -> &Caller {
        self.labelled.as_ref().unwrap_or(&self.caller)
    }

    fn head(&self, view: &dyn View) -> Result<Head> {
        Ok(load(view, &self.key)?.unwrap_or_default())
    }

    fn entry_key(&self, head: &Head, day: i64, spelling: &str) -> String {
        let digest = Hash::of(&[&self.secret.0, spelling.as_bytes()]);
        format!("{ENTRIES}{day}/{:x}/{}", head.generation, hex::encode(&digest.0[..12]))
    }

    /// The run as policy sees it, and the origin of each value. `fresh` are those that this call's own facts vouch for.
    pub fn recall<'a>(
        &self,
        view: &dyn View,
        values: impl Iterator<Item = &'a Spellings>,
        fresh: &[String],
        now: Timestamp,
    ) -> Result<(History, Vec<Origin>)> {
        let (head, is_recent) = (self.head(view)?, |time: i64| (time..time + DAY.millis()).contains(&now.0));
        let origin = |spelling: &String| {
            let mut strongest = if fresh.contains(spelling) { Origin::Record } else { Origin::Unknown };
            for &day in head.days.iter().filter(|&&day| day + 1 >= day_of(now)) {
                let Entry(times) = load(view, &self.entry_key(&head, day, spelling))?.unwrap_or_default();
                strongest = strongest.max(
                    times
                        .iter()
                        .rposition(|&time| is_recent(time))
                        .map_or(Origin::Unknown, |at| Origin::ALL[at + 1]),
                );
            }
            Ok(strongest)
        };
        let of_value = |Spellings { whole, pairs }: &Spellings| {
            let strongest = whole
                .iter()
                .map(origin)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .max()
                .unwrap_or(Origin::Unknown);
            let of_pairs =
                pairs.iter().filter(|_| strongest != Origin::User).map(origin).collect::<Result<Vec<_>>>()?;
            Ok(strongest.max(of_pairs.into_iter().min().unwrap_or(Origin::Unknown)))
        };
        let origins = values.map(of_value).collect::<Result<_>>()?;
        let succeeded = head
            .succeeded
            .iter()
            .filter(|(_, time)| is_recent(time.0))
            .map(|(tool, _)| tool.clone())
            .collect();
        let is_own = self.labelled.is_none() && scope(&self.caller).is_none();
        let labels = if is_own { head.labels } else { labels(view, self.labelled())? };
        Ok((History { labels, succeeded, values: head.values }, origins))
    }

    /// Whether a rule would see the run as it did.
    pub(super) fn is_still(&self, ledger: &dyn Ledger, seen: &History) -> Result<bool> {
        Ok(self.recall(ledger, std::iter::empty(), &[], ledger.now())?.0 == *seen)
    }

    pub fn note<'a>(
        &self,
        ledger: &mut dyn Ledger,
        spellings: impl IntoIterator<Item = &'a String>,
        origin: Origin,
    ) -> Result<()> {
        let (mut spellings, now) = (spellings.into_iter().peekable(), ledger.now());
        let (Some(_), Some(at), day) = (spellings.peek(), (origin as usize).checked_sub(1), day_of(now))
        else {
            return Ok(());
        };
        let mut head = self.head(ledger)?;
        if !head.days.contains(&day) {
            head = change(ledger, &self.caller, |head| {
                head.days = head.days.last().copied().into_iter().chain([day]).collect()
            })?;
            lapsing::remind(ledger, &format!("{ENTRIES}{day}/"), Timestamp((day + 2) * DAY.millis()));
        }
        for key in spellings.map(|spelling| self.entry_key(&head, day, spelling)) {
            let mut entry: Entry = load(ledger, &key)?.unwrap_or_default();
            if Timestamp(entry.0[at]) + SLACK <= now || entry.0[at] > now.0 {
                entry.0[at] = now.0;
                save(ledger, &key, &entry)?;
            }
        }
        Ok(())
    }

    pub fn learn(&self, ledger: &mut dyn Ledger, Lesson { tool, vouched, values }: &Lesson) -> Result<()> {
        let (head, now) = (self.head(ledger)?, ledger.now());
        let is_new = |(name, value): (&String, &Value)| {
            !head.values.contains_key(name) && value.to_string().len() <= MAX_VALUE_BYTES
        };
        let new: Vec<_> = values
            .iter()
            .filter(|it| is_new(*it))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        if !new.is_empty()
            || head.succeeded.get(tool).is_none_or(|&time| !(time..time + SLACK).contains(&now))
        {
            change(ledger, &self.caller, |head| {
                head.succeeded.insert(tool.clone(), now);
                head.values.extend(new);
            })?;
        }
        self.note(ledger, vouched, Origin::Record)
    }

    /// A person's turn in the run. Their words are not evidence.
    pub fn hear(&self, ledger: &mut dyn Ledger, words: &str) -> Result<()> {
        self.note(ledger, &provenance::of_prompt(words), Origin::User)
    }
}

pub fn record_prompt(ledger: &mut dyn Ledger, caller: &Caller) -> Result<()> {
    ledger.append(by_caller(caller, leaf(Kind::Prompt)), None).map(drop)
}

/// A host sets values of its run. The error says why none was set.
pub fn bind(
    ledger: &mut dyn Ledger,
    caller: &Caller,
    values: BTreeMap<String, Value>,
) -> Result<std::result::Result<(), String>> {
    let set = load::<Head>(ledger, &head_key(caller))?.unwrap_or_default().values;
    if let Some((name, _)) =
        values.iter().find(|(name, value)| set.get(*name).is_some_and(|old| old != *value))
    {
        return Ok(Err(format!("this run's `{name}` is set already, and stays so until the run is ended")));
    }
    if set.keys().chain(values.keys()).collect::<BTreeSet<_>>().len() > MAX_VALUES {
        return Ok(Err(format!("a run can have {MAX_VALUES} values")));
    }
    let names = json!({ "names": Vec::from_iter(values.keys()) });
    append(ledger, by_caller(caller, leaf(Kind::Values)), &names)?;
    change(ledger, caller, |head| head.values.extend(values)).map(|_| Ok(()))
}

fn change(ledger: &mut dyn Ledger, caller: &Caller, change: impl FnOnce(&mut Head)) -> Result<Head> {
    let key = head_key(caller);
    let new = || Head { caller: caller.name.to_string(), run: caller.run.to_string(), ..Head::default() };
    let mut head = load(ledger, &key)?.unwrap_or_else(|| Head { generation: ledger.random(), ..new() });
    change(&mut head);
    save(ledger, &key, &head).map(|()| head)
}

/// The child whose labels are this caller's. None if they are its run's. A root grant, and an agent's work on one of its own tasks, are no child.
fn scope(caller: &Caller) -> Option<GrantId> {
    caller.grant.as_ref().and_then(|grant| grant.labelled)
}

fn labels_of(view: &dyn View, grant: GrantId) -> Result<BTreeSet<String>> {
    Ok(load(view, &labels_key(grant))?.unwrap_or_default())
}

pub(super) fn labels(view: &dyn View, caller: &Caller) -> Result<BTreeSet<String>> {
    let of_run = || Ok(load::<Head>(view, &head_key(caller))?.unwrap_or_default().labels);
    scope(caller).map_or_else(of_run, |grant| labels_of(view, grant))
}

pub(super) fn label<'a>(
    ledger: &mut dyn Ledger,
    caller: &Caller,
    more: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let mut more = more.into_iter().peekable();
    let Some(_) = more.peek() else { return Ok(()) };
    let mut all = labels(ledger, caller)?;
    let count = all.len();
    all.extend(more.cloned());
    match scope(caller) {
        _ if all.len() == count => Ok(()),
        Some(grant) => save(ledger, &labels_key(grant), &all),
        None => change(ledger, caller, |head| head.labels = all).map(drop),
    }
}

pub(super) fn forget_grant(ledger: &mut dyn Ledger, id: GrantId) {
    ledger.put(&labels_key(id), None);
}

fn labels_key(grant: GrantId) -> String {
    format!("labels/{grant}")
}

pub(super) fn end(ledger: &mut dyn Ledger, caller: &Caller) {
    ledger.put(&head_key(caller), None);
}

/// For erasure. A value's place is kept, so that erasing does not let another be set, and labels stay.
pub(super) fn erase(ledger: &mut dyn Ledger, picks: impl Fn(&str, &str) -> bool) -> Result<()> {
    for (key, head) in ledger.scan(HEADS, usize::MAX)? {
        let mut head: Head = serde_json::from_str(&head)?;
        if picks(&head.caller, &head.run) {
            head.values.values_mut().for_each(|value| *value = Value::Null);
            head.generation = ledger.random();
            save(ledger, &key, &head)?;
        }
    }
    Ok(())
}

/// Drops some of a day's entries, and comes back for the rest.
pub(super) fn drop_day(ledger: &mut dyn Ledger, prefix: &str) -> Result<()> {
    let entries = ledger.scan(prefix, MAX_DROPPED)?;
    entries.iter().for_each(|(key, _)| ledger.put(key, None));
    if entries.len() == MAX_DROPPED {
        let soon = ledger.now() + Span::seconds(1);
        lapsing::remind(ledger, prefix, soon);
    }
    Ok(())
}
