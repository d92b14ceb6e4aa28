//! `sayso run`

mod display;

use std::{
    collections::BTreeSet,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use sayso_core::{
    Caller, Problem, Problems, Reason, SourceFile, check_name,
    config::Config,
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
    ui::shell_word,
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
    /// The run [default: the latest of the workload's]
    #[arg(long, value_name = "NAME", value_parser = check_name)]
    run: Option<String>,
    /// Start another run, as NAME-2 and so on. It does all the work again, writes included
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
    /// Show what command workers print on stderr, and providers' errors, which can hold protected data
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
        gateway::start(project, None, gateway::Applying::Once).await?,
        CancellationToken::new(),
    );
    let server =
        tokio::spawn(sayso_server::serve(listener, gateway.clone(), Vec::new(), None, closing.clone()));
    let governed = govern(project, &args, (Arc::new(workload), &file), gateway.runtime(), port).await;
    closing.cancel();
    let _ = server.await;
    gateway.runtime().close().await;
    let report = governed?;
    display::summary(project, &report, &again(project, &args, &report.run))?;
    if report.state == RunState::Succeeded { Ok(()) } else { Err(Failure::Refused(Vec::new())) }
}

async fn govern(
    project: &Project,
    args: &Args,
    (workload, file): (Arc<Workload>, &SourceFile),
    runtime: &Runtime,
    port: u16,
) -> Result<Report> {
    let (applied, beside) = (runtime.applied(), args.workload.with_file_name(project::CONFIG));
    if let Some((beside, used)) =
        beside.canonicalize().ok().zip(project.config_path().ok().and_then(|it| it.canonicalize().ok()))
        && beside != used
    {
        log::warn!(
            "the config is {}, not the one beside the workload; --config names another",
            used.display()
        );
    }
    workload.check_against(&applied, file).map_err(usage)?;
    check_variables(&workload, applied.config())?;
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
            Error::Refused(refusal) if refusal.reason == Reason::Halted => {
                Problem::error(format!("{name}: the run is halted")).help("`sayso resume` lifts that")
            }
            Error::Changed | Error::Refused(_) => {
                problem.help("--new starts another run, which does all the work again, writes included")
            }
            Error::Busy => problem.help("wait for it, or start another with --new"),
            Error::Lost => problem,
            Error::Store(error) => return error.into(),
        }])
    })
}

/// With no `--run`, the latest of the workload's own among NAME, NAME-2 and so on. With `--new`, the first that is free.
async fn choose_run(runtime: &Runtime, workload: &Workload, args: &Args) -> Result<Caller> {
    let (base, mut latest) = (args.run.as_ref().unwrap_or(&workload.name), None);
    let named = |name: &str| Caller::local(&workload.caller).in_run(name);
    let (mut next, mut number) = (named(base), 1);
    while (args.new || args.run.is_none())
        && let Some(of) = runtime.store().read(|tables| runs::workload_of(tables, &next)).await?
    {
        number += 1;
        let taken = std::mem::replace(&mut next, named(&format!("{base}-{number}")));
        latest = (of == workload.name && !args.new).then_some(taken).or(latest);
    }
    Ok(latest.unwrap_or(next))
}

/// The command that goes on with this run.
fn again(project: &Project, args: &Args, run: &str) -> String {
    let worker = args.worker.iter().map(|name| format!(" --worker {}", shell_word(name)));
    let routing = args.routing.iter().map(|routing| format!(" --routing {routing}"));
    let (file, more) = (args.workload.to_string_lossy(), String::from_iter(worker.chain(routing)));
    format!("sayso run {} --run {}{more}{}", shell_word(&file), shell_word(run), project.options())
}

/// So that a key which is not set stops the run before it starts.
fn check_variables(workload: &Workload, config: &Config) -> Result {
    let used = workload.tasks.values().filter_map(|task| workload.worker_of(task)?.1.model.as_ref());
    for (name, model) in
        BTreeSet::from_iter(used).into_iter().filter_map(|name| config.models.get_key_value(name))
    {
        let mut texts = model.key.iter().chain(&model.name).chain(model.headers.values()).chain([&model.url]);
        texts
            .try_for_each(|text| expand(text, &Machine).map(drop))
            .map_err(|why| Failure::usage(format!("the model `{name}`: {why}")))?;
    }
    Ok(())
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
