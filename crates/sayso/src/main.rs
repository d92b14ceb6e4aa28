//! The `sayso` command.

mod agents;
mod changes;
mod cli;
mod commands;
mod describe;
mod draft;
mod failure;
mod impact;
mod notify;
mod project;
mod ui;

use std::process::ExitCode;

use clap::Parser;

use self::{
    cli::{Cli, Command},
    failure::Failure,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1).peekable();
    if words.peek().is_some_and(|it| it == "hook")
        && let Ok(hook) = commands::hook::Alone::try_parse_from(words)
    {
        commands::hook::main(hook.global, &hook.args);
    }
    let cli = Cli::parse();
    match &cli.command {
        Command::Worker { inside } => return sayso_governor::sandbox::main(*inside),
        Command::Confine { plan, command } => return sayso_governor::sandbox::confine(plan, command),
        Command::Hook(args) => commands::hook::main(cli.global, args),
        _ => {}
    }
    let json = cli.global.json;
    ui::notices::start();
    let result = run(cli);
    ui::notices::finish();
    result.map_or_else(|failure| failure.report(json), |()| ExitCode::SUCCESS)
}

fn run(cli: Cli) -> Result<(), Failure> {
    // The store's writer has a thread of its own. Up to two cores, a second worker would only
    // take turns with it.
    let cores = matches!(cli.command, Command::Serve(_)).then(std::thread::available_parallelism);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if let Some(cores @ 3..) = cores.and_then(Result::ok).map(usize::from) {
        builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(cores - 1);
    }
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(commands::run(cli));
    // A read of a terminal cannot be interrupted, so it is not waited for.
    runtime.shutdown_background();
    result
}
