//! `sayso run`

mod display;

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use sayso_core::{
    Caller, Problem, Problems, SourceFile, check_name,
    ledger::runs::{self, RunState},
    router::Routing,
    workload::Workload,
    world::expand,
};
use sayso_governor::{Error, Options, Report, Site, Workers};
use sayso_runtime::{Machine, Runtime};
use sayso_store::sqlite::{key_path, own_files};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::display::Display;
use super::gateway;
use crate::{
    failure::{Failure, Result},
    project::{self, Project},
};

#[derive(clap::Args)]
#[command(after_help = "\
Running it again goes on where it stopped, and repeats no finished task and no write.
It exits with 0 once the run has succeeded, and with 1 while it waits or if it failed.

Examples:
  sayso run workload.toml
  sayso run workload.toml --new --worker model
  sayso run workload.toml --json | tail -1 | jq .artifact")]
pub struct Args {
    #[arg(value_name = "WORKLOAD.toml")]
    pub workload: PathBuf,
    /// The run's name [default: the workload's]
    #[arg(long, value_name = "NAME", value_parser = check_name)]
    run: Option<String>,
    /// Start another run, as NAME-2 and so on
    #[arg(long)]
    new: bool,
    /// Stay until a person has decided, rather than exit
    #[arg(long)]
    wait: bool,
    /// The worker for the tasks that name none
    #[arg(long, value_name = "NAME")]
    worker: Option<String>,
    /// adaptive, always-reuse or always-delegate
    #[arg(long)]
    routing: Option<Routing>,
    /// Show what command workers print on stderr, which can hold protected data
    #[arg(long)]
    show_output: bool,
}

pub async fn run(project: &Project, args: Args) -> Result {
    let file = project::read(Path::new(""), &args.workload)?;
    let mut workload = Workload::parse(&file, args.worker.clone()).map_err(usage)?;
    workload.routing = args.routing.unwrap_or(workload.routing);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (port, gateway, closing) = (
        listener.local_addr()?.port(),
        gateway::start(project, None, false).await?,
        CancellationToken::new(),
    );
    let server = tokio::spawn(sayso_server::serve(listener, gateway.clone(), Vec::new(), closing.clone()));
    let governed = govern(project, &args, (Arc::new(workload), &file), gateway.runtime(), port).await;
    closing.cancel();
    let _ = server.await;
    gateway.runtime().close().await;
    let report = governed?;
    display::summary(project, &report)?;
    if report.state == RunState::Succeeded { Ok(()) } else { Err(Failure::Refused(Vec::new())) }
}

async fn govern(
    project: &Project,
    args: &Args,
    (workload, file): (Arc<Workload>, &SourceFile),
    runtime: &Runtime,
    port: u16,
) -> Result<Report> {
    workload.check_against(&runtime.applied(), file).map_err(usage)?;
    let site = site(project, args, runtime, port)?;
    let crew =
        Workers::new(workload.clone(), &site).await.map_err(|problem| Failure::Usage(vec![problem]))?;
    let caller = choose_run(runtime, &workload, args).await?;
    let (mut display, name) = (Display::new(&workload, &caller.run, project.json), caller.run.clone());
    let options = Options { waits: args.wait, stop: gateway::on_signal()? };
    let ran = sayso_governor::run(runtime, (workload.clone(), caller), crew.into(), options, |at, event| {
        display.tell(at, event)
    })
    .await;
    display.finish();
    ran.map_err(|error| {
        let problem = Problem::error(format!("{name}: {error}"));
        Failure::Refused(vec![match error {
            Error::Changed | Error::Refused(_) => problem.help("--new starts another run"),
            Error::Busy => problem.help("wait for it, or start another with --new"),
            Error::Lost => problem,
            Error::Store(error) => return error.into(),
        }])
    })
}

/// The latest of NAME, NAME-2 and so on, or with `--new` the next.
async fn choose_run(runtime: &Runtime, workload: &Workload, args: &Args) -> Result<Caller> {
    let base = args.run.as_ref().unwrap_or(&workload.name);
    let numbered = |number: u32| {
        Caller::local(&workload.caller).in_run(&if number > 1 {
            format!("{base}-{number}")
        } else {
            base.clone()
        })
    };
    let mut free = 1;
    while runtime.store().read(|tables| runs::exists(tables, &numbered(free))).await? {
        free += 1;
    }
    Ok(numbered(if args.new { free } else { free - 1 }))
}

fn site(project: &Project, args: &Args, runtime: &Runtime, port: u16) -> Result<Site> {
    let (workload, store, applied) = (
        std::path::absolute(&args.workload)?,
        std::path::absolute(project.store_path()?)?,
        runtime.applied(),
    );
    let [root, stored] = [&workload, &store].map(|file| file.parent().unwrap_or(file).to_owned());
    let policy = applied.bundle().root.join(expand(&applied.config().policy, &Machine).unwrap_or_default());
    let own = [root.clone(), stored, applied.bundle().root.clone(), policy].into_iter();
    Ok(Site {
        port,
        program: std::env::current_exe()?,
        hidden: own
            .chain(project.config_path().ok().map(Path::to_owned))
            .chain(own_files(&store))
            .chain([key_path(&store)])
            .collect(),
        root,
        sandbox: applied.config().sandbox,
        shows_output: args.show_output,
    })
}

fn usage(Problems(problems): Problems) -> Failure {
    Failure::Usage(problems)
}
