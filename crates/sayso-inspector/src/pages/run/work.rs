//! A run's work, from its records: a workload's tasks, or else the grants that were made in it.

use std::collections::HashMap;

use indexmap::IndexMap;
use sayso_core::{
    GrantId, Timestamp,
    grant::Grant,
    ledger::{self, Kind, Result},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{Scene, index::Event};

#[derive(Default)]
pub struct Work<'a> {
    /// Those on this page.
    pub units: Vec<Unit<'a>>,
    pub total: usize,
    pub routing: Option<String>,
}

#[derive(Default)]
pub struct Unit<'a> {
    pub name: String,
    /// The id of its details on the page.
    pub anchor: String,
    /// The units on this page that it comes after, by their places.
    pub after: Vec<usize>,
    pub state: &'a str,
    pub is_child: bool,
    /// When it was at work.
    pub spans: Vec<(Timestamp, Timestamp)>,
    pub events: Vec<&'a Event>,
    pub plan: Option<Plan>,
    /// Its latest routing decisions, oldest first.
    pub routes: Vec<(&'a Event, Option<Value>)>,
}

/// Of a task's attempts, and of the grants made for it, only so many are shown.
pub const LATEST: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    routing: Option<String>,
    tasks: IndexMap<String, Plan>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Plan {
    needs: Vec<String>,
    wants: Vec<String>,
    after: Vec<String>,
    pub estimate: u64,
    pub gain: f64,
}

impl<'a> Work<'a> {
    /// `page` is where it starts, and how many it has.
    pub fn of(
        scene: &Scene<'a>,
        events: &'a [Event],
        is_workload: bool,
        page: (usize, usize),
        now: Timestamp,
    ) -> Result<Self> {
        if is_workload {
            Self::of_tasks(scene, events, page, now)
        } else {
            Self::of_grants(scene, events, page, now)
        }
    }

    fn of_tasks(
        scene: &Scene<'a>,
        events: &'a [Event],
        (from, count): (usize, usize),
        now: Timestamp,
    ) -> Result<Self> {
        let words = &scene.index.words;
        let start = events.iter().find(|event| event.kind == Kind::Run);
        let outline = start
            .map(|event| ledger::read::<Outline>(scene.tables, event.seq))
            .transpose()?
            .and_then(|(_, it)| it);
        // With its outline erased, the tasks are those that have a record.
        let Outline { routing, mut tasks } = outline.unwrap_or_else(|| {
            let named =
                events.iter().filter_map(|event| Some((words.text(event.task?).to_owned(), Plan::default())));
            Outline { routing: None, tasks: named.collect() }
        });
        let total = tasks.len();
        let tasks: IndexMap<_, _> = tasks.drain(from.min(total)..).take(count).collect();
        let places: HashMap<_, _> =
            tasks.keys().enumerate().filter_map(|(at, name)| Some((words.find(name)?, at))).collect();
        let earlier = |plan: &Plan| {
            plan.needs
                .iter()
                .chain(&plan.wants)
                .chain(&plan.after)
                .filter_map(|it| tasks.get_index_of(it))
                .collect()
        };
        let mut units = Vec::from_iter(tasks.values().map(|plan| Unit {
            after: earlier(plan),
            state: "pending",
            ..Unit::default()
        }));
        for (at, (unit, (name, plan))) in units.iter_mut().zip(tasks).enumerate() {
            (unit.name, unit.anchor, unit.plan) =
                (name, format!("task-{}", from + at), routing.as_ref().map(|_| plan));
        }
        for event in events {
            let Some(unit) = event.task.and_then(|task| places.get(&task)).map(|at| &mut units[*at]) else {
                continue;
            };
            match (event.kind, words.text(event.state)) {
                (Kind::Task, state) => unit.enter(state, event.time, now),
                (Kind::Route, choice @ ("delegated" | "reused")) => unit.is_child = choice == "delegated",
                _ => {}
            }
            unit.events.push(event);
        }
        for unit in &mut units {
            let latest = unit.events.iter().rev().filter(|event| event.kind == Kind::Route).take(LATEST);
            unit.routes = latest
                .map(|event| Ok((*event, ledger::read(scene.tables, event.seq)?.1)))
                .collect::<Result<_>>()?;
            unit.routes.reverse();
        }
        Ok(Self { units, total, routing })
    }

    fn of_grants(
        scene: &Scene<'a>,
        events: &'a [Event],
        (from, count): (usize, usize),
        now: Timestamp,
    ) -> Result<Self> {
        let made = || events.iter().filter(|event| event.seq == event.grant.seq());
        let mut units = IndexMap::<GrantId, Unit<'a>>::new();
        let mut expiries = Vec::new();
        for event in made().skip(from).take(count) {
            let (grant, id) = (ledger::read::<Grant>(scene.tables, event.seq)?.1, event.grant.to_string());
            let parent = grant.as_ref().and_then(|grant| grant.parent);
            expiries.push(grant.as_ref().map(|grant| grant.expires));
            let (name, after) = (
                grant.map_or(id.clone(), |it| it.name),
                Vec::from_iter(parent.and_then(|it| units.get_index_of(&it))),
            );
            units.insert(
                event.grant,
                Unit { name, anchor: id, after, is_child: parent.is_some(), ..Unit::default() },
            );
        }
        for event in events {
            let Some(unit) = units.get_mut(&event.grant) else { continue };
            match (event.kind, scene.index.words.text(event.state)) {
                (Kind::Grant, "granted") if unit.spans.is_empty() => unit.enter("live", event.time, now),
                (Kind::Grant, state @ ("finished" | "revoked")) => unit.enter(state, event.time, now),
                _ => {}
            }
            unit.events.push(event);
        }
        let mut units = Vec::from_iter(units.into_values());
        // Neither its expiry nor its parent's end is a record of its own.
        for (at, expires) in expiries.into_iter().enumerate() {
            let parent =
                units[at].after.first().map(|parent| &units[*parent]).filter(|parent| parent.state != "live");
            let ends = parent.and_then(|parent| Some((parent.spans.last()?.1, "ended"))).into_iter();
            if let Some((time, state)) =
                ends.chain(expires.filter(|it| *it <= now).map(|it| (it, "expired"))).min()
                && units[at].state == "live"
            {
                units[at].enter(state, time, now);
            }
        }
        Ok(Self { units, total: made().count(), routing: None })
    }
}

impl<'a> Unit<'a> {
    fn enter(&mut self, state: &'a str, time: Timestamp, now: Timestamp) {
        let is_at_work = |state| matches!(state, "running" | "live");
        if let Some(span) = self.spans.last_mut().filter(|_| is_at_work(self.state)) {
            span.1 = time.max(span.0);
        }
        self.spans.extend(is_at_work(state).then_some((time, now.max(time))));
        self.state = state;
    }

    /// Who does it, once that is decided.
    pub fn agent(&self) -> Option<&'static str> {
        (!self.spans.is_empty()).then_some(if self.is_child { "child" } else { "root" })
    }
}
