//! What the governor costs for each task, with workers that do nothing.

use std::{fs, sync::Arc, time::Instant};

use sayso_core::{SourceFile, ledger::runs::Setback, workload::Workload};
use sayso_governor::{Crew, Job, Options};
use sayso_runtime::{Caller, Runtime};
use serde_json::{Value, json};

use crate::{
    Result,
    floor::BareCommit,
    grants::MODELS,
    rig::{Project, Rig},
    stats::{Samples, heading, interleave, whole},
};

const SIZES: [usize; 3] = [100, 1000, 10_000];
const ROUNDS: usize = 3;
const COMMAND: &str = r#"command = ["echo", '{"ok":true}']"#;

struct Idle;

impl Crew for Idle {
    async fn work(&self, _: Job) -> std::result::Result<Value, Setback> {
        Ok(json!({ "ok": true }))
    }
}

/// Given a task's number, those that it needs.
type Shape = fn(usize) -> Vec<usize>;

const CHAIN: Shape = |at| Vec::from_iter(at.checked_sub(1));
const INDEPENDENT: Shape = |_| Vec::new();
/// Each needs three of the layer before.
const LAYERS: Shape =
    |at| Vec::from_iter((0..3).filter(|_| at >= 10).map(|nth| at / 10 * 10 - 10 + (at + 3 * nth) % 10));

/// Every other task is delegated.
fn workload(shape: Shape, size: usize, worker: &str) -> String {
    let head = format!(
        "name = 'w'\ncaller = 'bench'\nartifacts.done.fields.ok = 'boolean'\n[workers.idle]\n{worker}\n\
         [grant]\nexercise.'*' = '*'\ndelegate.'*' = '*'\nbudget.tokens = 1_000_000_000\n"
    );
    let task = |at| {
        let needs = Vec::from_iter(shape(at).into_iter().map(|at| format!("t{at}")));
        format!(
            "[tasks.t{at}]\nreturns = 'done'\nuses.'echo.tool0' = '*'\nneeds = {needs:?}\ngain = {}\n",
            at % 2
        )
    };
    [head].into_iter().chain((0..size).map(task)).collect()
}

/// From the workload's text to the end of its run.
fn as_a_library(rig: &Rig, project: &Project, text: &str) -> Result<f64> {
    rig.tokio.block_on(async {
        let (runtime, began) = (Runtime::open(&project.path("store.db")).await?, Instant::now());
        let run = (
            Arc::new(Workload::parse(&SourceFile::new("w", text), None)?),
            Caller::local("bench").in_run(&runtime.now().to_string()),
        );
        let report =
            sayso_governor::run(&runtime, run, Arc::new(Idle), Options::default(), |_, _| {}).await?;
        let seconds = began.elapsed().as_secs_f64();
        runtime.close().await;
        if report.done == report.tasks { Ok(seconds) } else { Err(format!("{report:?}").into()) }
    })
}

/// Leaves a run of that many tasks in the store.
pub fn run_large(rig: &Rig, project: &Project, tasks: usize) -> Result {
    as_a_library(rig, project, &workload(LAYERS, tasks, COMMAND)).map(drop)
}

/// The whole command, which fails unless the run succeeds.
fn as_a_command(project: &Project, text: &str) -> Result<f64> {
    fs::write(project.path("workload.toml"), text)?;
    let began = Instant::now();
    project.run(&["run", "workload.toml", "--new", "--json"]).map(|_| began.elapsed().as_secs_f64())
}

pub fn cost(rig: &Rig) -> Result {
    let (echo, bare) = (rig.echo_service(true)?, BareCommit::new(&rig.scratch.path().join("governor.db"))?);
    let policy = format!("{MODELS}permit (principal, action in Action::\"echo\", resource);");
    let project = |sandbox: &str| {
        rig.project(Some(&echo), &policy, &format!("sandbox = '{sandbox}'\n{}", echo.as_model()))
    };
    let row = |name: &str, sizes: &[usize], time: &dyn Fn(usize) -> Result<f64>| {
        let cell = |size: usize| {
            let [commit] = interleave(5, 400, [Box::new(|| bare.commit())])?;
            let times = (0..ROUNDS).map(|_| time(size)).collect::<Result<_>>()?;
            let each = Samples::of(times).median() * 1e6 / size as f64;
            Result::Ok(format!("{} ({:.1}x)", whole(each), each / commit.median()))
        };
        let cells = SIZES.map(|size| if sizes.contains(&size) { cell(size) } else { Ok(String::new()) });
        cells
            .into_iter()
            .collect::<Result<Vec<_>>>()
            .map(|cells| println!("| {name} | {} |", cells.join(" | ")))
    };
    heading(&["µs a task (bare commits)", "100 tasks", "1,000", "10,000"]);
    for (name, shape) in [("a chain", CHAIN), ("layers of ten", LAYERS), ("all independent", INDEPENDENT)] {
        let project = project("off")?;
        row(&format!("the governor alone: {name}"), &SIZES, &|size| {
            as_a_library(rig, &project, &workload(shape, size, COMMAND))
        })?;
    }
    for (name, sandbox, worker, sizes) in [
        ("a model worker that makes one call", "off", "model = 'echo'", &SIZES[..]),
        ("`echo` under Landlock", "landlock", COMMAND, &SIZES[..1]),
        ("`echo` under bubblewrap", "bubblewrap", COMMAND, &SIZES[..1]),
    ] {
        let project = project(sandbox)?;
        row(&format!("`sayso run`, a chain: {name}"), sizes, &|size| {
            as_a_command(&project, &workload(CHAIN, size, worker))
        })?;
    }
    Ok(())
}
