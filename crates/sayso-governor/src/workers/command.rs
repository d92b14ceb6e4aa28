//! Any program as a worker: its context on stdin, its artifact on stdout.

use std::path::{Component, Path, PathBuf};

use sayso_core::{Problem, Reason, World, json, ledger::runs::Setback, workload::Worker, world::expand};
use sayso_runtime::Machine;
use serde_json::Value;

use super::{Site, stopped};
use crate::{
    Job,
    sandbox::{Confinement, Spec, Verdict, View},
};

const DEFAULT_MEMORY_MIB: u32 = 2048;

pub(super) struct Command {
    /// Less all that differs from one job to the next.
    spec: Spec,
    env: Vec<(String, String)>,
    model: String,
    supervisor: PathBuf,
    shows_output: bool,
}

/// What `${NAME}` stands for in a worker's command and `env`.
struct Variables<'a> {
    port: u16,
    model: &'a str,
    /// None in a command line, which others can read. It is never the token that sayso itself was given.
    token: Option<&'a str>,
}

impl Variables<'_> {
    fn own(&self) -> [(&'static str, Option<String>); 6] {
        let (url, token) = (format!("http://127.0.0.1:{}", self.port), self.token.map(str::to_owned));
        [
            ("SAYSO_MCP_URL", Some(format!("{url}/mcp"))),
            ("OPENAI_BASE_URL", Some(format!("{url}/v1"))),
            ("SAYSO_URL", Some(url)),
            ("SAYSO_MODEL", Some(self.model.to_owned())),
            ("OPENAI_API_KEY", token.clone()),
            ("SAYSO_TOKEN", token),
        ]
    }
}

impl World for Variables<'_> {
    fn var(&self, name: &str) -> Option<String> {
        self.own()
            .into_iter()
            .find(|(own, _)| *own == name)
            .map_or_else(|| Machine.var(name), |(_, value)| value)
    }

    fn resolve(&self, path: &Path) -> std::io::Result<PathBuf> {
        Machine.resolve(path)
    }
}

impl Command {
    pub fn new(worker: &Worker, site: &Site, confinement: Confinement) -> Result<Self, Problem> {
        let model = worker.model.clone().unwrap_or_default();
        let expand_all = |texts: &[String]| {
            let variables = Variables { port: site.port, model: &model, token: None };
            texts
                .iter()
                .map(|text| expand(text, &variables).map_err(Problem::error))
                .collect::<Result<Vec<_>, _>>()
        };
        let (mut argv, mut view) = (expand_all(&worker.command)?, View::of_system(&site.hidden));
        let mut files = Vec::new();
        for file in expand_all(&worker.files)? {
            let is_below = Path::new(&file)
                .components()
                .all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
            let name = if is_below {
                Some(file.trim_start_matches("./").as_ref())
            } else {
                Path::new(&file).file_name()
            };
            let name =
                name.ok_or_else(|| Problem::error(format!("`{file}` has no name to be copied under")))?;
            files.push((view.check(&site.root.join(&file))?, PathBuf::from(name)));
        }
        expand_all(&worker.read)?.iter().try_for_each(|path| view.add(&site.root.join(path)))?;
        let is_own = files.iter().any(|(_, name)| {
            argv[0].contains('/') && Path::new(argv[0].trim_start_matches("./")).starts_with(name)
        });
        if !is_own {
            argv[0] = view.add_program(&argv[0], &site.root)?.to_string_lossy().into_owned();
        }
        let env = Vec::from_iter(worker.env.clone());
        let variables = Variables { port: site.port, model: &model, token: Some("") };
        env.iter().try_for_each(|(_, value)| expand(value, &variables).map(drop).map_err(Problem::error))?;
        let spec =
            Spec { confinement, port: site.port, argv, files, visible: view.into_paths(), ..Spec::default() };
        Ok(Self { spec, env, model, supervisor: site.program.clone(), shows_output: site.shows_output })
    }

    pub async fn work(&self, job: Job) -> Result<Value, Setback> {
        let variables = Variables { port: self.spec.port, model: &self.model, token: Some(&job.token) };
        let given = self.env.iter().map(|(name, value)| (name.as_str(), expand(value, &variables).ok()));
        let env = variables
            .own()
            .into_iter()
            .chain(given)
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let memory_mib = job.grant.budget.memory_mib.unwrap_or(DEFAULT_MEMORY_MIB);
        let spec = Spec { env: env.collect(), context: job.context, memory_mib, ..self.spec.clone() };
        // There is room for indentation and escapes. The gate holds the value itself to its limit.
        let most = job.grant.returns.as_ref().map_or(0, |returns| 8 * returns.max_bytes() + 4096);
        let label = self.shows_output.then_some(job.grant.name.as_str());
        let failed = |why: String| Setback::new("worker_failed", why);
        let (verdict, output) = spec
            .run(&self.supervisor, most, label, &job.stop)
            .await
            .map_err(|error| failed(format!("its worker could not be started: {error}")))?;
        let hint = if self.shows_output { "" } else { " (--show-output shows its stderr)" };
        match verdict {
            Verdict::Exited(0) => json::parse(&output).map_err(|_| {
                let found = if output.trim_ascii().is_empty() { "nothing" } else { "something else, or more" };
                let why = format!("its worker must print one JSON object on stdout, and its logs on stderr; it printed {found}");
                Setback::new(Reason::SchemaViolation, why)
            }),
            Verdict::Exited(status) => Err(failed(format!("its worker exited with status {status}{hint}"))),
            Verdict::Killed(signal) => Err(failed(format!("its worker was killed by signal {signal}{hint}"))),
            Verdict::NotStarted(why) => Err(failed(format!("its worker could not be started: {why}"))),
            Verdict::OverLimit(why) => Err(Setback::new(Reason::BudgetExceeded, why)),
            Verdict::Stopped if output.len() > most => {
                Err(Setback::new(Reason::SchemaViolation, format!("its worker printed over {most} bytes")))
            }
            Verdict::Stopped => Err(stopped()),
        }
    }
}
