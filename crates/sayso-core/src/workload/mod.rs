//! A workload: what work exists. Who does it, and how, is the [router](crate::router)'s to say.

mod check;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Applied, Caller, GrantId, Problem, Problems, Reason, Refusal, SourceFile, Span, Timestamp,
    config::{covers, toml_file},
    grant::{ArtifactType, Grant, Limits, Rights, Terms},
    json::Object,
    model,
    router::{Authority, Routing, Who},
    tool::fingerprint,
};

/// Long enough for a person to get round to an approval.
const ROOT_TTL: Span = Span::seconds(7 * 24 * 3600);
const WORKER_TIMEOUT: Span = Span::seconds(600);
const PARALLEL_TASKS: u32 = 8;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    /// Its run's.
    pub name: String,
    /// In policy, for the root and all its children.
    pub caller: String,
    #[serde(default)]
    pub routing: Routing,
    /// For the tasks that name none.
    pub worker: Option<String>,
    #[serde(default)]
    pub grant: Root,
    #[serde(default)]
    pub child: Child,
    /// Context that no task produces.
    #[serde(default)]
    pub inputs: Object,
    pub workers: IndexMap<String, Worker>,
    pub artifacts: IndexMap<String, ArtifactType>,
    pub tasks: IndexMap<String, Task>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Root {
    pub exercise: Rights,
    pub delegate: Rights,
    pub depth: Option<u32>,
    pub children: Option<u32>,
    pub budget: Limits,
    pub ttl: Option<Span>,
}

/// What every specialist gets, unless its task says otherwise.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Child {
    /// Its budget of tokens, in estimates.
    pub headroom: u32,
    pub budget: Limits,
}

impl Default for Child {
    fn default() -> Self {
        Self { headroom: 3, budget: Limits::default() }
    }
}

/// With a `command` it is that program. With none it is sayso's own loop on `model`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Worker {
    pub command: Vec<String>,
    pub model: Option<String>,
    /// Copied into its folder.
    pub files: Vec<String>,
    /// Visible where they are, and read-only.
    pub read: Vec<String>,
    pub env: IndexMap<String, String>,
    pub timeout: Option<Span>,
    pub max_turns: Option<u32>,
}

impl Worker {
    pub fn timeout(&self) -> Span {
        self.timeout.unwrap_or(WORKER_TIMEOUT)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    #[serde(default, skip_serializing)]
    pub instructions: String,
    #[serde(skip_serializing)]
    pub worker: Option<String>,
    /// The name of an artifact's type.
    pub returns: String,
    /// Tasks and inputs whose artifacts it cannot do without.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Those that it gets if they are there.
    #[serde(default)]
    pub wants: Vec<String>,
    /// Tasks that it only waits for.
    #[serde(default)]
    pub after: Vec<String>,
    /// `task.field`: it is skipped unless that is true.
    pub when: Option<String>,
    #[serde(default)]
    pub uses: Rights,
    pub visible_to: Option<BTreeSet<String>>,
    /// In tokens.
    #[serde(default = "default_estimate")]
    pub estimate: u64,
    /// Of delegating it: how much better a specialist would do, and the tokens that handing over takes.
    #[serde(default)]
    pub gain: f64,
    pub cost: Option<u64>,
    #[serde(default)]
    pub isolate: bool,
    #[serde(default)]
    pub optional: bool,
    /// How many children its specialist may have, within its own rights.
    #[serde(default)]
    pub children: u32,
    #[serde(default, skip_serializing)]
    pub budget: Limits,
}

fn default_estimate() -> u64 {
    1000
}

impl Task {
    pub fn cost(&self) -> u64 {
        self.cost.unwrap_or(self.estimate)
    }

    /// The task and the field of `when`.
    pub fn condition(&self) -> Option<(&str, &str)> {
        self.when.as_ref().map(|when| when.split_once('.').unwrap_or((when, "")))
    }

    /// The names of all that must have ended before it. Some are of inputs.
    pub fn waits_for(&self) -> impl Iterator<Item = &str> {
        let listed = self.needs.iter().chain(&self.wants).chain(&self.after).map(String::as_str);
        listed.chain(self.condition().map(|(task, _)| task))
    }
}

impl Workload {
    /// Reads one, and checks all that can be checked without the config. `worker` stands in for the file's default.
    pub fn parse(file: &SourceFile, worker: Option<String>) -> Result<Self, Problems> {
        let mut workload: Self = toml_file::parse(file)?;
        let sole = workload.workers.keys().next().filter(|_| workload.workers.len() == 1).cloned();
        worker.as_ref().and_then(|name| check::unknown_worker(&workload, name)).map_or(Ok(()), Err)?;
        workload.worker = worker.or(workload.worker).or(sole);
        workload.artifacts.iter_mut().for_each(|(name, kind)| kind.name.clone_from(name));
        Problems::check(check::located(file, check::faults(&workload)))?;
        Ok(workload)
    }

    /// The tasks that nobody could be given, as errors.
    pub fn barred_tasks(&self, applied: &Applied, file: &SourceFile) -> Vec<Problem> {
        let root = Grant::root(GrantId::new(0, 0), &self.root_terms(), Timestamp::default());
        let barred = self.tasks.iter().filter_map(|task| {
            let Authority { against_reuse, against_specialist, .. } = self.authority(task, &root, applied);
            let (reuse, specialist) = against_reuse.zip(against_specialist)?;
            let problem = Problem::error(format!("nobody may do `{}`: {}", task.0, reuse.message));
            Some((
                vec!["tasks", task.0.as_str()],
                problem.help(format!("as for a specialist, {}", specialist.message)),
            ))
        });
        check::located(file, barred)
    }

    /// Checks the tools and the models that it names.
    pub fn check_against(&self, applied: &Applied, file: &SourceFile) -> Result<(), Problems> {
        Problems::check(check::located(file, check::faults_against(self, applied))).map(drop)
    }

    /// Of all that finished tasks rest on. The rest can change within a run.
    pub(crate) fn digest(&self) -> Hash {
        let edges = |(name, it): (&String, &Task)| {
            json!([name, it.returns, it.needs, it.wants, it.after, it.when, it.visible_to])
        };
        fingerprint::of(
            &[],
            &json!([self.inputs, self.artifacts, Vec::from_iter(self.tasks.iter().map(edges))]),
        )
    }

    /// The graph, for the record.
    pub(crate) fn outline(&self) -> Value {
        json!({ "workload": self.name, "routing": self.routing, "tasks": self.tasks })
    }

    /// For each task, the places of those that wait for it, once for each time that they name it.
    pub fn dependents(&self) -> Vec<Vec<usize>> {
        let mut dependents = vec![Vec::new(); self.tasks.len()];
        for (at, task) in self.tasks.values().enumerate() {
            task.waits_for()
                .filter_map(|name| self.tasks.get_index_of(name))
                .for_each(|it| dependents[it].push(at));
        }
        dependents
    }

    pub fn worker_of<'a>(&'a self, task: &'a Task) -> Option<(&'a String, &'a Worker)> {
        self.workers.get_key_value(task.worker.as_ref().or(self.worker.as_ref())?)
    }

    pub fn max_parallel(&self) -> usize {
        self.grant.budget.concurrency.unwrap_or(PARALLEL_TASKS).max(1) as usize
    }

    pub(crate) fn root_terms(&self) -> Terms {
        let Root { exercise, delegate, depth, children, budget, ttl } = self.grant.clone();
        let (name, ttl, inputs) = (Some(self.name.clone()), ttl.or(Some(ROOT_TTL)), self.inputs.clone());
        let children = children.or(u32::try_from(self.tasks.len()).ok());
        Terms { name, exercise, delegate, depth, children, budget, ttl, inputs, ..Terms::default() }
    }

    /// For a task's `attempt`, from 1. Its budgets hold for all attempts together. Each has to reason afresh, so the one that is
    /// derived from its estimate grows with them.
    pub fn terms(&self, (name, task): (&String, &Task), who: Who, attempt: u32) -> Terms {
        let (worker, mut exercise) = (self.worker_of(task).map(|(_, worker)| worker), task.uses.clone());
        worker
            .and_then(|worker| worker.model.as_ref())
            .inspect(|name| exercise.add_tool(model::tool_name(name)));
        let by_estimate = Limits {
            tokens: Some(task.estimate.saturating_mul(u64::from(self.child.headroom) * u64::from(attempt))),
            ..Limits::default()
        };
        Terms {
            name: Some(name.clone()),
            delegate: if task.children > 0 { exercise.clone() } else { Rights::default() },
            exercise,
            depth: (task.children == 0).then_some(0),
            children: Some(task.children),
            budget: if who == Who::Reuse {
                task.budget.clone()
            } else {
                task.budget.or(&self.child.budget).or(&by_estimate)
            },
            // Should the governor die, the token still ends. The minute is for the return gate.
            ttl: worker.map(|worker| Span::of_millis(worker.timeout().millis() + 60_000)),
            returns: self.artifacts.get(&task.returns).cloned(),
            visible_to: task.visible_to.clone(),
            inputs: Object::new(),
            needs: task.needs.clone(),
            wants: task.wants.clone(),
        }
    }

    /// Which executors a task may have, by the root's grant and by policy.
    pub fn authority(&self, task: (&String, &Task), root: &Grant, applied: &Applied) -> Authority {
        let (terms, caller) = (self.terms(task, Who::Specialist, 1), Caller::local(&self.caller));
        let is_allowed = |&(tool, resource): &(&str, &str)| {
            let shows = |it: &crate::tool::Tool| {
                applied.shows(&caller, it, Some(resource).filter(|it| !it.ends_with('*')))
            };
            match applied.tool(tool) {
                Some(tool) => shows(tool),
                None => {
                    applied.is_unreached(tool)
                        || applied.tools().any(|it| covers(tool, it.name()) && shows(it))
                }
            }
        };
        let by_policy = terms.exercise.pairs().find(|right| !is_allowed(right)).map(|(tool, resource)| {
            Refusal::new(
                Reason::NoMatchingRule,
                format!("policy allows `{}` no call to `{tool}` on `{resource}`", self.caller),
            )
        });
        let beyond = terms.exercise.pairs().find_map(|(tool, resource)| {
            let reason = root.check_use(tool, resource).err()?.reason;
            Some(Refusal::new(
                reason,
                format!("it uses `{tool}` on `{resource}`, which is not under `exercise` in [grant]"),
            ))
        });
        let childless = (task.1.children > 0)
            .then(|| Refusal::new(Reason::CeilingReached, "only a specialist can have children"));
        Authority {
            against_reuse: beyond.or(childless).or(by_policy.clone()),
            against_specialist: root.check_child(&terms).err().or(by_policy),
            is_narrower: root.exercise.beyond(&terms.exercise).is_some(),
        }
    }
}
