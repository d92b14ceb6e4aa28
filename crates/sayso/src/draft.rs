//! The files, joined with what the servers offer now, and checked.

use std::{sync::Arc, time::Duration};

use sayso_core::{
    Applied, Bundle, Problem, Problems, policy::Policy, run_tests, text::count, tool::Definitions,
};
use sayso_mcp::Servers;
use sayso_runtime::Machine;
use sayso_store::{Ambient, System};

use crate::{
    failure::{Failure, Result},
    project::Files,
    ui,
};

pub struct Draft {
    pub applied: Arc<Applied>,
    /// A warning for each server that was not reached.
    pub unreached: Vec<Problem>,
    /// Those, and all others.
    pub problems: Vec<Problem>,
    pub tests_passed: usize,
}

impl Draft {
    /// Starts the files' servers in `servers`. One that does not answer keeps its definitions in `current`,
    /// and so does a hosted one that is not `described`.
    pub async fn gather(
        files: &Files,
        current: &Bundle,
        described: Definitions,
        servers: &Servers,
        patience: Duration,
    ) -> Result<Self> {
        // No server is started for a policy that does not even parse.
        Policy::parse(&files.policy)?;
        servers.start(&files.root, &files.config);
        let spinner = ui::spinner("asking the servers for their tools");
        let answers = servers.definitions(patience).await;
        drop(spinner);

        let mut definitions: Definitions = current.servers.clone();
        definitions.retain(|name, _| files.config.servers.contains_key(name));
        let names = described.keys().cloned().collect();
        definitions.extend(described);
        let mut unreached = Vec::new();
        for (name, answer) in answers {
            match answer {
                Ok(definition) => drop(definitions.insert(name, definition)),
                Err(why) => {
                    ui::notices::show_output_of(&name);
                    unreached.push(
                        Problem::warning(format!("the server `{name}` was not reached: {why}")).help(
                            match definitions.contains_key(&name) {
                                true => "the definitions applied earlier are kept",
                                false => {
                                    "its rules are checked, and its tools applied, when it first answers"
                                }
                            },
                        ),
                    );
                }
            }
        }
        let applied = Arc::new(Applied::new(0, files.bundle(definitions))?.with_described(names));
        let mut problems = [unreached.clone(), applied.problems(Some(&files.config_file))].concat();
        if applied.policy().rules().is_empty() {
            problems.push(
                Problem::warning("the policy has no rules, so every call is denied")
                    .help("`sayso allow TOOL` writes one"),
            );
        }
        let mut tests_passed = 0;
        if let Some(tests) = files.tests()?.filter(|_| !problems.iter().any(Problem::is_error)) {
            let report = run_tests(&applied, &tests, &Machine, System.now())
                .map_err(|problem| Failure::Usage(vec![problem]))?;
            tests_passed = report.passed;
            problems.extend(report.problems);
        }
        Ok(Self { applied, unreached, problems, tests_passed })
    }

    /// Fails on any error, and shows the warnings otherwise.
    pub fn accept(&self, json: bool) -> Result {
        ui::problems(&Problems::check(self.problems.clone())?, json);
        Ok(())
    }

    /// "3 rules, 14 tools on 2 servers"
    pub fn summary(&self) -> String {
        let (rules, servers) = (self.applied.policy().rules().len(), self.applied.config().servers.len());
        let tools = self
            .applied
            .tools()
            .filter(|tool| !tool.is_built_in() && !tool.is_agent() && tool.model().is_none())
            .count();
        let models = Some(self.applied.config().models.len()).filter(|&models| models > 0);
        let models = models.map_or(String::new(), |models| format!(", {}", count(models, "model")));
        format!("{}, {} on {}{models}", count(rules, "rule"), count(tools, "tool"), count(servers, "server"))
    }
}

pub fn observe_warnings(applied: &Applied) -> Vec<Problem> {
    let warn = |server| {
        Problem::warning(format!(
            "OBSERVE MODE on `{server}`: policy is recorded but NOT ENFORCED, and calls that it denies run"
        ))
        .help("remove `mode = \"observe\"` and run `sayso apply` to enforce it")
    };
    applied.observed().map(warn).collect()
}
