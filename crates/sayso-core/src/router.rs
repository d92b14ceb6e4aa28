//! Who does a task, and how. Scores choose only among the options that are authorised and affordable.

use serde::Serialize;

use crate::{Reason, Refusal, workload::Task};

/// Tokens of a delegation's cost that weigh as much as a gain of 1.
const COST_SCALE: f64 = 4000.0;
const ISOLATION_GAIN: f64 = 0.25;
/// How far the threshold has risen once the whole budget is used.
const THRESHOLD_RISE: f64 = 6.0;
/// Work runs side by side only while its estimates fit in this much of what is left.
const PARALLEL_SHARE: f64 = 0.75;
/// Estimates run low. The forecast starts as if two tasks had taken twice theirs, and keeps a margin.
const PRIOR_TASKS: f64 = 2.0;
const PRIOR_OVERRUN: f64 = 2.0;
const MARGIN: f64 = 1.1;
pub const MAX_DEFERRALS: u8 = 3;

crate::codes! {
    #[derive(Default)]
    pub enum Routing {
        #[default]
        Adaptive = "adaptive",
        Reuse = "always-reuse",
        Delegate = "always-delegate",
    }
}

crate::codes! {
    pub enum Who {
        Reuse = "REUSE_CURRENT",
        Specialist = "DELEGATE_SPECIALIST",
    }
}

crate::codes! {
    pub enum How {
        Direct = "DIRECT",
        Serial = "SERIAL",
        Parallel = "PARALLEL",
    }
}

/// What grants and policy say of each executor, before any score.
#[derive(Clone, Debug, Default)]
pub struct Authority {
    pub against_reuse: Option<Refusal>,
    pub against_specialist: Option<Refusal>,
    /// Whether a specialist would lack some right of the current agent's.
    pub is_narrower: bool,
}

/// The run, as it stands.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    pub routing: Routing,
    /// The largest share of any budget that is used.
    pub pressure: f64,
    /// None if they have no limit.
    pub tokens_left: Option<u64>,
    /// What the running tasks are expected to take.
    pub committed: u64,
    /// The estimates of the other required tasks that have yet to start.
    pub ahead: u64,
    /// Of the tasks that are done: their estimates, and the tokens that they used.
    pub estimated: f64,
    pub used: f64,
    pub slots_left: u32,
    /// How many of the tasks ahead only a specialist can do.
    pub slots_needed: u32,
    pub running: usize,
    pub is_current_busy: bool,
    /// Whether another task is ready, and there is room for it.
    pub has_company: bool,
    pub deferrals: u8,
    /// Who made the earlier attempts. They go on, since they are told of those attempts' calls.
    pub earlier: Option<Who>,
}

/// Why a candidate lost.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Loss {
    pub reason: &'static str,
    pub why: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub who: Who,
    pub how: How,
    /// None for the one that was chosen.
    pub lost: Option<Loss>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    Run(Who, How),
    /// Until the current agent is free. That decides nothing yet.
    Queue,
    /// Until nothing else runs.
    Degrade,
    /// Until the running tasks have settled some of what they hold.
    Defer(Loss),
    Skip(Loss),
    Block(Loss),
}

#[derive(Clone, Debug, Serialize)]
pub struct Route {
    #[serde(skip)]
    pub choice: Choice,
    pub who: Option<Who>,
    pub how: Option<How>,
    pub candidates: [Candidate; 3],
    /// Of delegating, and what that must reach.
    pub value: f64,
    pub threshold: f64,
    pub pressure: f64,
    pub tokens_left: Option<u64>,
}

impl Choice {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Run(Who::Reuse, _) => "reused",
            Self::Run(Who::Specialist, _) => "delegated",
            Self::Queue => "queued",
            Self::Degrade => "degraded",
            Self::Defer(_) => "deferred",
            Self::Skip(_) => "skipped",
            Self::Block(_) => "blocked",
        }
    }
}

fn loss(reason: &'static str, why: impl Into<String>) -> Loss {
    Loss { reason, why: why.into() }
}

pub fn route(task: &Task, authority: &Authority, now: &Situation) -> Route {
    let isolation = if task.isolate && authority.is_narrower { ISOLATION_GAIN } else { 0.0 };
    let value = (task.gain + isolation) / (task.cost() as f64 / COST_SCALE + 0.01);
    let threshold = 1.0 + THRESHOLD_RISE * now.pressure;
    let (choice, [reuse, serial, parallel]) = match who(task, authority, now, (value, threshold)) {
        Ok((who, other)) => how(task, who, other, now),
        Err((choice, [reuse, specialist])) => {
            (choice, [Some(reuse), Some(specialist.clone()), Some(specialist)])
        }
    };
    let (who, how) = if let Choice::Run(who, how) = choice { (Some(who), Some(how)) } else { (None, None) };
    let candidates = [
        Candidate { who: Who::Reuse, how: How::Direct, lost: reuse },
        Candidate { who: Who::Specialist, how: How::Serial, lost: serial },
        Candidate { who: Who::Specialist, how: How::Parallel, lost: parallel },
    ];
    let [value, threshold, pressure] =
        [value, threshold, now.pressure].map(|it| (it * 1000.0).round() / 1000.0);
    Route { choice, who, how, candidates, value, threshold, pressure, tokens_left: now.tokens_left }
}

/// The executor, and why the other lost; or else what becomes of the task, and why each did.
#[expect(clippy::result_large_err, reason = "returned once and never stored")]
fn who(
    task: &Task,
    authority: &Authority,
    now: &Situation,
    (value, threshold): (f64, f64),
) -> Result<(Who, Loss), (Choice, [Loss; 2])> {
    let give_up =
        |why: &Loss| if task.optional { Choice::Skip(why.clone()) } else { Choice::Block(why.clone()) };
    let [reuse, specialist] = bars(authority, now);
    if let (Some(reuse), Some(specialist)) = (&reuse, &specialist) {
        let is_for_a_specialist =
            [Reason::DelegateOnly.as_str(), FIXED].contains(&reuse.reason) && specialist.reason != FIXED;
        return Err((
            give_up(if is_for_a_specialist { specialist } else { reuse }),
            [reuse.clone(), specialist.clone()],
        ));
    }
    let both = |why: Loss| [reuse.clone().unwrap_or(why.clone()), specialist.clone().unwrap_or(why)];
    if let Some(free) =
        now.tokens_left.map(|left| left.saturating_sub(now.committed)).filter(|&free| free < task.estimate)
    {
        let why = loss(
            Reason::BudgetExceeded.as_str(),
            format!("its estimate is {} tokens, and {free} are free of the budget in [grant]", task.estimate),
        );
        let may_defer = now.running > 0 && now.deferrals < MAX_DEFERRALS;
        return Err((if may_defer { Choice::Defer(why.clone()) } else { give_up(&why) }, both(why)));
    }
    // Whatever is a matter of choice must leave enough for what is not.
    let prior = PRIOR_TASKS * task.estimate.max(1) as f64;
    let overrun = MARGIN * (now.used + PRIOR_OVERRUN * prior) / (now.estimated + prior);
    let keeps_budget = |more: u64| {
        let forecast =
            now.committed.saturating_add(now.ahead).saturating_add(task.estimate).saturating_add(more) as f64
                * overrun;
        let left = now.tokens_left.filter(|&left| forecast > left as f64)?;
        Some(loss(
            "budget_kept",
            format!(
                "with the required tasks that would take about {forecast:.0} tokens, and {left} are left"
            ),
        ))
    };
    let keeps_slots = || {
        let why = format!(
            "{} child slots are left, and the required tasks need {}",
            now.slots_left, now.slots_needed
        );
        (now.earlier.is_none() && now.slots_left <= now.slots_needed).then(|| loss("slots_kept", why))
    };
    let kept = || keeps_budget(0).or(reuse.as_ref().and_then(|_| keeps_slots()));
    // One that has made writes is seen through.
    if let Some(why) = (task.optional && now.earlier.is_none()).then(kept).flatten() {
        return Err((give_up(&why), both(why)));
    }
    let score = |relation| {
        format!("delegating is worth {value:.2}, which {relation} the threshold of {threshold:.2}")
    };
    let below = || (value < threshold).then(|| loss("below_threshold", score("is below")));
    Ok(match reuse.clone() {
        Some(barred) => (Who::Specialist, barred),
        None => {
            match specialist.clone().or_else(below).or_else(keeps_slots).or_else(|| keeps_budget(task.cost()))
            {
                Some(why) => (Who::Reuse, why),
                None => (Who::Specialist, loss("outscored", score("reaches"))),
            }
        }
    })
}

const FIXED: &str = "routing_fixed";

/// What rules out each executor, whatever it would score.
fn bars(authority: &Authority, now: &Situation) -> [Option<Loss>; 2] {
    let of = |refusal: &Refusal| loss(refusal.reason.as_str(), refusal.message.as_str());
    let fixed = |who, excluded_by| match now.earlier {
        Some(earlier) => (earlier != who).then(|| loss(FIXED, "the other made the earlier attempt")),
        None => (now.routing == excluded_by).then(|| loss(FIXED, format!("the routing is {excluded_by}"))),
    };
    let is_full = now.slots_left == 0 && now.earlier.is_none();
    let full = is_full.then(|| loss(Reason::MaxChildren.as_str(), "no child slot is left"));
    [
        authority.against_reuse.as_ref().map(of).or(fixed(Who::Reuse, Routing::Delegate)),
        authority.against_specialist.as_ref().map(of).or(full).or(fixed(Who::Specialist, Routing::Reuse)),
    ]
}

/// With why each candidate lost, in the order of [`Route::candidates`].
fn how(task: &Task, who: Who, other: Loss, now: &Situation) -> (Choice, [Option<Loss>; 3]) {
    let together = now.committed.saturating_add(task.estimate);
    let tight = now.tokens_left.filter(|&left| together as f64 > left as f64 * PARALLEL_SHARE).map(|left| {
        loss(
            "too_tight",
            format!("side by side they would take {together} tokens, over three quarters of the {left} left"),
        )
    });
    let (other, busy) = (Some(other), Some(loss("busy", "other tasks are running")));
    match (who, tight) {
        (Who::Reuse, _) if now.is_current_busy => (Choice::Queue, [busy, other.clone(), other]),
        (Who::Reuse, tight @ Some(_)) if now.running > 0 => (Choice::Degrade, [tight, other.clone(), other]),
        (Who::Reuse, _) => (Choice::Run(who, How::Direct), [None, other.clone(), other]),
        (Who::Specialist, tight @ Some(_)) if now.running > 0 => (Choice::Degrade, [other, busy, tight]),
        (Who::Specialist, None) if now.running > 0 || now.has_company => (
            Choice::Run(who, How::Parallel),
            [other, Some(loss("slower", "it is independent of other work")), None],
        ),
        (Who::Specialist, tight) => (
            Choice::Run(who, How::Serial),
            [other, None, tight.or(Some(loss("alone", "nothing else can run now")))],
        ),
    }
}
