//! No routing score changes a denial, and a graph is worked through in order, each task once.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use fastrand::Rng;
use sayso_core::{
    SourceFile,
    grant::Meter,
    ledger::runs::{RunState, Setback},
    workload::Workload,
};
use sayso_governor::{Crew, Job, Options, Report};
use sayso_runtime::{Caller, Runtime};
use serde_json::{Value, json};

use crate::{any_use, means, rights, runs, runtime};

/// Each worker tries what its task declares, and one thing more.
struct Probing {
    runtime: Runtime,
    tries: Vec<[(&'static str, &'static str); 2]>,
    tokens: Vec<u64>,
    /// By task: whether it was delegated, and which of its tries ran.
    seen: Mutex<BTreeMap<usize, (bool, [bool; 2])>>,
}

impl Crew for Probing {
    async fn work(&self, job: Job) -> Result<Value, Setback> {
        let (at, holder) = (
            job.grant.name[1..].parse::<usize>().unwrap(),
            self.runtime.identify_grant(&job.token).await.unwrap().unwrap(),
        );
        let [declared, stray] = self.tries[at];
        let ran =
            [runs(&self.runtime, &holder, declared, 0).await, runs(&self.runtime, &holder, stray, 0).await];
        assert!(
            self.seen.lock().unwrap().insert(at, (job.context["delegated"] == true, ran)).is_none(),
            "t{at} ran twice"
        );
        assert!(
            job.context["inputs"]
                .as_object()
                .unwrap()
                .iter()
                .all(|(name, input)| input["by"].as_u64() == name[1..].parse().ok())
        );
        self.runtime.spend(holder, [(Meter::Tokens, self.tokens[at].into())].into()).await.unwrap()?;
        Ok(json!({ "by": at }))
    }
}

struct Graph {
    exercise: Value,
    delegate: Value,
    tries: Vec<[(&'static str, &'static str); 2]>,
    needs: Vec<Vec<usize>>,
    tokens: Vec<u64>,
}

impl Graph {
    fn new(dice: &mut Rng) -> Self {
        let size = dice.usize(1..14);
        Self {
            exercise: rights(dice, 3),
            delegate: rights(dice, 3),
            tries: (0..size).map(|_| [any_use(dice), any_use(dice)]).collect(),
            needs: (0..size).map(|at| (0..at).filter(|_| dice.u8(..8) == 0).collect()).collect(),
            tokens: (0..size).map(|_| dice.u64(..300)).collect(),
        }
    }

    /// `dice` gives only what is scored. Each task is optional, so that one denial does not hide the rest.
    async fn run(
        &self,
        runtime: &Runtime,
        name: &str,
        budget: u64,
        dice: &mut Rng,
    ) -> (Report, BTreeMap<usize, (bool, [bool; 2])>) {
        let table = |rights: &Value| rights.to_string().replace("\":", "\"=");
        let mut text = format!(
            "name = 'w'\ncaller = 'agent'\nworkers.w.command = ['none']\nartifacts.a.fields.by = {{ type = 'integer', minimum = 0, maximum = 99 }}\n\
             [grant]\nexercise = {}\ndelegate = {}\nbudget.tokens = {budget}\n",
            table(&self.exercise),
            table(&self.delegate)
        );
        for (at, ([(tool, on), _], needs)) in self.tries.iter().zip(&self.needs).enumerate() {
            let (gain, cost) =
                (dice.choice([0.0, 0.3, 1e12]).unwrap(), dice.choice([0, 500, 1_000_000]).unwrap());
            text += &format!(
                "[tasks.t{at}]\nreturns = 'a'\noptional = true\nestimate = 100\nuses.'{tool}' = '{on}'\nneeds = {:?}\ngain = {gain:?}\ncost = {cost}\nisolate = {}\n",
                Vec::from_iter(needs.iter().map(|at| format!("t{at}"))),
                dice.bool()
            );
        }
        let workload = Arc::new(Workload::parse(&SourceFile::new("w", &text), None).unwrap());
        let crew = Arc::new(Probing {
            runtime: runtime.clone(),
            tries: self.tries.clone(),
            tokens: self.tokens.clone(),
            seen: Mutex::default(),
        });
        let run = (workload, Caller::local("agent").in_run(name));
        let report =
            sayso_governor::run(runtime, run, crew.clone(), Options::default(), |_, _| {}).await.unwrap();
        assert_eq!(report.state, RunState::Succeeded, "{name}");
        assert_eq!(
            report.done + report.skipped + report.failed.len(),
            self.tries.len(),
            "{name}: a task was left hanging"
        );
        (report, crew.seen.lock().unwrap().clone())
    }
}

#[tokio::test]
async fn no_routing_score_changes_a_denial() {
    let folder = tempfile::tempdir().unwrap();
    let (runtime, mut counts) = (runtime(&folder).await, [0; 3]);
    for seed in 0..120 {
        let (graph, mut dice) = (Graph::new(&mut Rng::with_seed(seed)), Rng::with_seed(!seed));
        let mut is_due = Vec::new();
        for ([declared, _], needs) in graph.tries.iter().zip(&graph.needs) {
            let is_granted = means(&graph.exercise, *declared) || means(&graph.delegate, *declared);
            is_due.push(is_granted && declared.1 != "banned" && needs.iter().all(|&at| is_due[at]));
        }
        for scores in 0..3 {
            let (_, seen) =
                graph.run(&runtime, &format!("seed {seed}, scores {scores}"), 1 << 40, &mut dice).await;
            assert_eq!(
                Vec::from_iter((0..is_due.len()).map(|at| seen.contains_key(&at))),
                is_due,
                "seed {seed}"
            );
            for (at, (is_delegated, ran)) in seen {
                let [declared, stray] = graph.tries[at];
                let stray_is_due = stray.1 != "banned"
                    && if is_delegated { stray == declared } else { means(&graph.exercise, stray) };
                assert!(
                    means(if is_delegated { &graph.delegate } else { &graph.exercise }, declared),
                    "seed {seed}: t{at}"
                );
                assert_eq!(ran, [true, stray_is_due], "seed {seed}: t{at}");
                counts[usize::from(is_delegated)] += 1;
            }
        }
        counts[2] += is_due.iter().filter(|is_due| !**is_due).count();
    }
    assert!(counts.iter().all(|&count| count > 200), "the graphs are too tame: {counts:?}");
}

#[tokio::test]
async fn under_a_tight_budget_every_task_ends_and_none_overspends() {
    let folder = tempfile::tempdir().unwrap();
    let (runtime, mut cut_short) = (runtime(&folder).await, 0);
    for seed in 0..200 {
        let mut dice = Rng::with_seed(seed);
        let (graph, budget) =
            (Graph { exercise: json!({ "*": "*" }), ..Graph::new(&mut dice) }, dice.u64(..1500));
        let (report, _) = graph.run(&runtime, &format!("seed {seed}"), budget, &mut dice).await;
        assert!(report.used.get(&Meter::Tokens).is_none_or(|used| *used <= budget.into()), "seed {seed}");
        cut_short += usize::from(!report.failed.is_empty());
    }
    assert!(cut_short > 10, "{cut_short}");
}
