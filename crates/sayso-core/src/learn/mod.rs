//! Drafts a least-privilege policy from the calls that were let through.
//!
//! Only calls that were observed widen it: every forbid stays, and a new permit also has the conditions of the permits that allowed its calls.

mod habits;

use std::collections::{BTreeMap, BTreeSet};

use self::habits::Habits;
use crate::{
    Applied, Reason, Verdict,
    ledger::RecordedDecision,
    parts::Weight,
    policy::{Rule, literal},
    text::count,
};

/// A caller, a tool, whether a person had to approve, and whether no rule permits its calls, which were only observed.
type Group = (String, String, bool, bool);

pub struct Learner<'a> {
    applied: &'a Applied,
    groups: BTreeMap<Group, Seen>,
    /// How many calls each rule asked about or denied.
    stopped: BTreeMap<String, u64>,
    pub calls: u64,
}

#[derive(Default)]
struct Seen {
    calls: u64,
    habits: Habits,
    /// Those that now allow its calls.
    permits: BTreeSet<String>,
}

impl<'a> Learner<'a> {
    /// `applied` is what is in force.
    pub fn new(applied: &'a Applied) -> Self {
        Self { applied, groups: BTreeMap::new(), stopped: BTreeMap::new(), calls: 0 }
    }

    /// `was_approved` is for a call that asked and was then approved at a host's own prompt.
    pub fn take(&mut self, call: &RecordedDecision, was_approved: bool) {
        let leaf = &call.leaf;
        let is_allowed = leaf.verdict.as_deref() == Some(Verdict::Allow.as_str());
        if !is_allowed && !was_approved {
            leaf.rules.iter().flatten().for_each(|rule| *self.stopped.entry(rule.clone()).or_default() += 1);
        }
        let (Some(own), args) = (self.applied.tool(call.tool()), call.args()) else { return };
        let Some(request) =
            call.request(own, &args).filter(|_| is_allowed || was_approved || leaf.mode.is_some())
        else {
            return;
        };
        let is_approved =
            was_approved || leaf.approval.as_deref() == Some(Reason::ApprovalValidated.as_str());
        let mut counted = BTreeSet::new();
        for (part, tool, grounds) in self.applied.grounds(&request) {
            // What is forbidden stays so. What is only named needs a permit only where some other rule would ask.
            let Some((permits, asks)) = grounds.filter(|_| {
                part.is_none_or(|it| it.weight == Weight::Own || own.is_agent() && tool.name() != own.name())
            }) else {
                continue;
            };
            // The policy was made stricter since.
            if permits.is_empty() && (is_allowed || was_approved) {
                continue;
            }
            // A doubt about the call as a whole is asked about again by itself.
            let group = (
                call.caller().to_owned(),
                tool.name().to_owned(),
                asks && (is_approved || !is_allowed),
                permits.is_empty(),
            );
            let seen = self.groups.entry(group.clone()).or_default();
            seen.calls += u64::from(counted.insert(group));
            match part {
                Some(part) => seen.habits.take_part(part),
                None => seen.habits.take_call(tool, &request),
            }
            seen.permits.extend(permits.iter().map(|rule| rule.id().to_owned()));
        }
        self.calls += u64::from(!counted.is_empty());
    }

    /// The policy's text, and how many rules it has.
    pub fn finish(&self) -> (String, usize) {
        let (rules, mut merged) = (self.applied.policy().rules(), BTreeMap::<_, (Vec<&str>, u64)>::new());
        for ((caller, tool, asks, is_new), seen) in &self.groups {
            let mut conditions: Vec<_> = asks
                .then(|| "context.approved".to_owned())
                .into_iter()
                .chain(seen.habits.conditions())
                .collect();
            let limits = |id: &String| rules.iter().find(|rule| rule.id() == id)?.conditions();
            let kept: Option<Vec<_>> = seen.permits.iter().map(limits).collect();
            conditions.extend(kept.filter(|_| !is_new).map(|all| {
                if all.len() == 1 { all.concat() } else { format!("({})", all.join(") ||\n  (")) }
            }));
            conditions.dedup();
            let (tools, calls) = merged.entry((caller, conditions, *is_new)).or_default();
            tools.push(tool);
            *calls += seen.calls;
        }
        let is_kept = |rule: &&Rule| {
            !rule.is_permit()
                || rule.governs_approvers()
                || rule.needs_approval() && self.stopped.contains_key(rule.id())
        };
        let mut ids: BTreeSet<_> = rules.iter().filter(is_kept).map(|rule| rule.id().to_owned()).collect();
        let learned = merged.iter().map(|((caller, conditions, is_new), (tools, calls))| {
            let new = if *is_new { ", only observed: no rule permits them today" } else { "" };
            let name = if let [tool] = tools[..] { format!("{caller}:{tool}") } else { format!("{caller}:{}-tools", tools.len()) };
            let id = (1..).map(|number| if number == 1 { name.clone() } else { format!("{name}-{number}") }).find(|id| ids.insert(id.clone()));
            let actions: Vec<_> = tools.iter().map(|tool| format!("Action::{}", literal(tool))).collect();
            let action = if let [one] = &actions[..] { format!("== {one}") } else { format!("in [\n  {}\n]", actions.join(",\n  ")) };
            let when = String::from_iter(conditions.iter().map(|it| format!("\nwhen {{ {it} }}")));
            let (id, caller) = (literal(&id.unwrap_or_default()), literal(caller));
            format!("// {}{new}\n@id({id})\npermit (principal == Caller::{caller}, action {action}, resource){when};\n", count(*calls, "call"))
        });
        let kept = rules.iter().filter(is_kept).map(|rule| match self.stopped.get(rule.id()) {
            Some(&calls) => format!("// Kept: it stopped {}\n{}\n", count(calls, "call"), rule.text()),
            None => format!("// Kept\n{}\n", rule.text()),
        });
        let all: Vec<_> = learned.chain(kept).collect();
        (all.join("\n"), all.len())
    }
}
