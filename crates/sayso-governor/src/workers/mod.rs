//! The two kinds of worker that a workload can name.

mod command;
mod endpoint;
mod model;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use sayso_core::{Problem, config::Sandbox, ledger::runs::Setback, workload::Workload};
use serde_json::Value;

use self::{command::Command, endpoint::Endpoint};
use crate::{Crew, Job, sandbox::Confinement};

/// Where a workload runs.
pub struct Site {
    /// Of sayso's endpoint, on 127.0.0.1.
    pub port: u16,
    /// The `sayso` command, which supervises each command worker.
    pub program: PathBuf,
    /// The workload's folder, which its paths start from.
    pub root: PathBuf,
    /// sayso's own files, and the folders that they are in. No worker may see them.
    pub hidden: Vec<PathBuf>,
    pub sandbox: Option<Sandbox>,
    /// Whether what a command prints on stderr is logged, and what a provider says in an error.
    pub shows_output: bool,
}

pub struct Workers {
    workload: Arc<Workload>,
    endpoint: Endpoint,
    commands: HashMap<String, Command>,
}

impl Workers {
    /// Finds the programs of the workers that some task has, and a sandbox that works here.
    pub async fn new(workload: Arc<Workload>, site: &Site) -> Result<Self, Problem> {
        let (mut commands, mut confinement) = (HashMap::new(), None);
        for (name, worker) in workload.tasks.values().filter_map(|task| workload.worker_of(task)) {
            if !worker.command.is_empty() && !commands.contains_key(name) {
                let found = match confinement.take() {
                    Some(found) => found,
                    None => Confinement::find(site).await?,
                };
                let in_worker = |problem: Problem| Problem {
                    message: format!("the worker `{name}`: {}", problem.message),
                    ..problem
                };
                commands.insert(name.clone(), Command::new(worker, site, found.clone()).map_err(in_worker)?);
                confinement = Some(found);
            }
        }
        Ok(Self { workload, endpoint: Endpoint::new(site), commands })
    }
}

impl Crew for Workers {
    async fn work(&self, job: Job) -> Result<Value, Setback> {
        match (self.commands.get(&job.worker), self.workload.workers.get(&job.worker)) {
            (Some(command), _) => command.work(job).await,
            (None, Some(worker)) => job
                .stop
                .run_until_cancelled(model::work(&self.endpoint, worker, &job))
                .await
                .unwrap_or_else(|| Err(stopped())),
            (None, None) => Err(stopped()),
        }
    }
}

fn stopped() -> Setback {
    Setback::new("stopped", "its worker was stopped")
}
