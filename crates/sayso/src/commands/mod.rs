//! One module for each command.

pub mod apply;
pub mod check;
pub mod demo;
pub mod doctor;
pub mod erase;
pub mod explain;
pub mod export;
pub mod gateway;
pub mod halt;
pub mod hook;
pub mod init;
pub mod key;
pub mod learn;
pub mod log;
pub mod prove;
pub mod replay;
pub mod review;
pub mod run;
pub mod runs;
pub mod sandbox;
pub mod simple;
pub mod verify;

use sayso_core::{Verdict, ledger::review::Act};

use crate::{
    cli::{Cli, Command},
    failure::Result,
    project::Project,
};

pub async fn run(Cli { global, command }: Cli) -> Result {
    if let Command::Init(args) = command {
        return init::run(global, args).await;
    }
    let beside = match &command {
        Command::Run(args) => args.workload.parent(),
        Command::Check(args) => args.workload.as_ref().and_then(|workload| workload.parent()),
        _ => None,
    };
    let project = &Project::locate(global, beside)?;
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Stdio(args) => gateway::stdio(project, args).await,
        Command::Serve(args) => gateway::serve(project, args).await,
        Command::Run(args) => run::run(project, args).await,
        Command::Runs(args) => runs::run(project, args).await,
        Command::Doctor => doctor::run(project).await,
        Command::Sandbox(args) => sandbox::run(project, args).await,
        // These are taken before there is a project.
        Command::Init(_) | Command::Hook(_) | Command::Worker { .. } | Command::Confine { .. } => Ok(()),
        Command::Check(args) => check::run(project, args).await,
        Command::Apply(args) => apply::run(project, args).await,
        Command::Learn(args) => learn::run(project, &args),
        Command::Allow(args) => simple::run(project, Verdict::Allow, args).await,
        Command::Ask(args) => simple::run(project, Verdict::Ask, args).await,
        Command::Deny(args) => simple::run(project, Verdict::Deny, args).await,
        Command::Approvals(args) => review::list(project, &args).await,
        Command::Approve(args) => review::run(project, Act::Approve, args).await,
        Command::Reject(args) => review::run(project, Act::Reject, args).await,
        Command::Revoke(args) => review::run(project, Act::Revoke, args).await,
        Command::Reconcile(args) => review::reconcile(project, args).await,
        Command::Halt(args) => halt::halt(project, args).await,
        Command::Resume(args) => halt::resume(project, args).await,
        Command::Key(args) => key::run(project, args).await,
        Command::Log(args) => log::run(project, &args),
        Command::Explain(args) => explain::run(project, &args),
        Command::Replay(args) => replay::run(project, &args),
        Command::Erase(args) => erase::run(project, args).await,
        Command::Export(args) => export::run(project, &args).await,
        Command::Verify(args) => verify::run(project, &args),
        Command::Checkpoint => prove::checkpoint(project).await,
        Command::Prove(args) => prove::run(project, &args).await,
    }
}
