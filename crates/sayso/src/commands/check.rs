//! `sayso check`

use std::path::{Path, PathBuf};

use sayso_core::{
    Bundle, Problem, Span, ledger::applied, policy::schema_text, text::count, workload::Workload,
};
use sayso_mcp::Servers;
use sayso_store::audit;
use serde_json::json;

use crate::{
    describe,
    draft::{Draft, observe_warnings},
    failure::{Failure, Result},
    project::{self, Project},
    ui,
};

#[derive(clap::Args)]
#[command(after_help = "\
Starts the servers to learn their tools, and changes nothing.

Examples:
  sayso check
  sayso check --schema > sayso.cedarschema    for Cedar's own tools")]
pub struct Args {
    /// Check this workload against them too
    #[arg(value_name = "WORKLOAD.toml", conflicts_with = "schema")]
    pub workload: Option<PathBuf>,
    /// Print the Cedar schema of the tools instead
    #[arg(long)]
    schema: bool,
    /// How long to wait for the servers
    #[arg(long, default_value = "10s", value_name = "TIME")]
    wait: Span,
}

pub async fn run(project: &Project, args: Args) -> Result {
    let mut files = project.files()?;
    if args.schema {
        // The schema is what one needs to mend a broken policy.
        files.policy.clear();
    }
    let current = match project.reader()? {
        Some(mut reader) => Some(audit::snapshot(&mut *reader, |tables| applied::current(tables))?.1),
        None => None,
    };
    let (servers, wait) = (Servers::new(None), args.wait.duration());
    let described = describe::hosted_tools(&files, wait).await?;
    let draft =
        Draft::gather(&files, current.as_ref().unwrap_or(&Bundle::default()), described, &servers, wait)
            .await;
    servers.stop().await;
    let mut draft = draft?;
    if args.schema {
        ui::problems(&draft.unreached, project.json);
        let schema = schema_text(&draft.applied).map_err(Failure::refused)?;
        return if project.json { ui::json(&json!({ "schema": schema })) } else { ui::write(&schema) };
    }
    draft.problems.extend(observe_warnings(&draft.applied));
    if let Some(file) = args.workload.map(|path| project::read(Path::new(""), &path)).transpose()? {
        let checked =
            Workload::parse(&file, None).and_then(|it| it.check_against(&draft.applied, &file).map(|()| it));
        draft
            .problems
            .extend(checked.map_or_else(|problems| problems.0, |it| it.barred_tasks(&draft.applied, &file)));
    }
    let applied = current.is_some_and(|current| current == *draft.applied.bundle());
    let ok = !draft.problems.iter().any(Problem::is_error);
    if project.json {
        // Here the problems are the data.
        draft.problems.iter().try_for_each(ui::json)?;
        let rules = draft.applied.policy().rules().len();
        ui::json(
            &json!({ "ok": ok, "rules": rules, "tests_passed": draft.tests_passed, "applied": applied }),
        )?;
        return if ok { Ok(()) } else { Err(Failure::Refused(Vec::new())) };
    }
    draft.accept(false)?;
    ui::done(&format!("Valid: {}; {} passed.", draft.summary(), count(draft.tests_passed, "test")))?;
    if applied {
        Ok(())
    } else {
        ui::line("  This is not what is in force. `sayso apply` shows the changes and applies them.")
    }
}
