//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, builder::Styles};

use crate::commands::{
    apply, check, demo, erase, explain, export, gateway, halt, hook, init, key, learn, log, prove, replay,
    review, run, runs, sandbox, simple, verify,
};

/// Nothing runs without your say-so: a reference monitor for AI agents.
#[derive(Parser)]
#[command(name = "sayso", version, styles = Styles::styled(), max_term_width = 100, after_help = "\
Start here:
  sayso demo                      the tour, with nothing to set up
  sayso init                      protect the coding agents of this project
  sayso apply                     put ./sayso.toml and its policy in force
  sayso stdio --as my-agent       be that agent's MCP server

Exit status: 0 fine, 1 a check found something or the request was refused, 2 bad usage or config.")]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The config [default: sayso.toml here or in a parent folder, else your own]
    #[arg(long, global = true, env = "SAYSO_CONFIG", value_name = "FILE", hide_env_values = true)]
    pub config: Option<PathBuf>,
    /// The store [default: a private one for that config, outside the project]
    #[arg(long, global = true, env = "SAYSO_STORE", value_name = "PATH", hide_env_values = true)]
    pub store: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Take the tour: no key, no network, nothing to configure
    Demo(demo::Args),
    /// Protect the coding agents and MCP clients of this project
    Init(init::Args),
    /// Prove that each hook blocks, and name what is unprotected
    #[command(after_help = "Exits with 1 if an agent is unprotected.\n\nExample:\n  sayso doctor")]
    Doctor,
    /// Run a coding agent where it cannot reach the files that policy denies, or sayso's own
    Sandbox(sandbox::Args),
    /// Be a coding agent's hook
    Hook(hook::Args),
    /// Be an MCP gateway on stdin and stdout, for one caller
    Stdio(gateway::StdioArgs),
    /// Serve MCP and the HTTP API, to callers with tokens
    Serve(gateway::ServeArgs),
    /// Run a workload's task graph under the governor, or go on with it
    Run(run::Args),
    /// List the runs, or end one
    Runs(runs::Args),
    /// Supervises one of a run's workers
    #[command(hide = true)]
    Worker {
        #[arg(long)]
        inside: bool,
    },
    /// Runs a command in the sandbox that `sayso sandbox` has planned
    #[command(hide = true)]
    Confine {
        plan: PathBuf,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Validate the config and the policy, and run the policy's tests
    Check(check::Args),
    /// Show what the files change, and put them in force
    Apply(apply::Args),
    /// Print a least-privilege policy, drafted from the log
    Learn(learn::Args),
    /// Write and apply a rule that allows a tool
    Allow(simple::Args),
    /// Write and apply rules that make a tool need a person's approval
    Ask(simple::Args),
    /// Write and apply a rule that denies a tool
    Deny(simple::Args),
    /// Show the calls that wait for a person, hold an approval, or have an unknown outcome
    Approvals(review::ListArgs),
    /// Approve a waiting call. The agent's own call then claims the approval, once
    Approve(review::Args),
    /// Reject a waiting call
    Reject(review::Args),
    /// Take back an approval that is not yet claimed
    Revoke(review::Args),
    /// Say whether a write of unknown outcome happened
    Reconcile(review::ReconcileArgs),
    /// The kill switch: deny all calls, or a caller's, a run's or a tool's
    Halt(halt::HaltArgs),
    /// Lift a halt
    Resume(halt::ResumeArgs),
    /// Add, list and revoke tokens; print the log's public key
    Key(key::Args),
    /// Print the log, oldest first
    Log(log::Args),
    /// Say what happened to one action, and why
    Explain(explain::Args),
    /// Decide the recorded calls again, under their own policy or a new one
    Replay(replay::Args),
    /// Remove the payloads of settled actions, by run or by age
    Erase(erase::Args),
    /// Write the whole log to a file that verifies offline
    Export(export::Args),
    /// Check the store's log, an export or a receipt
    Verify(verify::Args),
    /// Print a signed checkpoint of the log, to keep somewhere else
    #[command(
        after_help = "Examples:\n  sayso checkpoint > monday.checkpoint\n  sayso verify --checkpoint monday.checkpoint"
    )]
    Checkpoint,
    /// Print a proof that the log holds a record, or extends an earlier checkpoint
    Prove(prove::Args),
}
