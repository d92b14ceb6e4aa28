//! `sayso hook`. A host runs the tool when its hook fails, so every way out of this process is an answer.

use std::{
    io::{self, Read, Write},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use sayso_core::{Applied, Caller, Problem, State, check_name, tool::agent};
use sayso_runtime::Reply;
use signal_hook::low_level::exit;

use crate::{
    agents::{
        Host,
        answer::Answer,
        entries::server_name,
        payload::{Event, Payload},
        relay::{self, Request},
    },
    cli::Global,
    failure::{Failure, Result},
    project::Project,
};

/// Claude Code sets it to 0 where nobody could answer a prompt.
pub const ATTENDED: &str = "CLAUDE_CODE_SESSION_ATTENDED";
/// Set for a hook whose input came out of the sandbox, where any program could have written it.
pub const RELAYED: &str = "SAYSO_HOOK_RELAYED";
/// How an answer starts that is no verdict.
pub const FAILED: &str = "sayso could not decide";
const DEADLINE: Duration = Duration::from_secs(8);
const MAX_INPUT: usize = 64 << 20;

/// Whose format the answer is in, and what it answers. Whoever holds this is the one to answer.
static ASKED: Mutex<(Host, Event)> = Mutex::new((Host::Claude, Event::Before));

#[derive(clap::Args)]
#[command(
    after_help = "`sayso init` installs it. It reads the host's JSON on stdin, and answers on stdout.\n\nExample:\n  sayso hook claude < call.json"
)]
pub struct Args {
    host: Host,
    /// The caller's name in policy and in the log [default: the host's]
    #[arg(long = "as", value_name = "CALLER", value_parser = check_name)]
    caller: Option<String>,
    /// Where policy allows a call, tell Claude Code not to ask its user
    #[arg(long)]
    answer_prompts: bool,
}

/// The same command line, for when `hook` comes first. Building every other command's would take a twentieth of its time.
#[derive(clap::Parser)]
pub struct Alone {
    #[command(flatten)]
    pub global: Global,
    #[command(flatten)]
    pub args: Args,
}

pub fn main(global: Global, args: &Args) -> ! {
    *ASKED.lock() = (args.host, Event::Before);
    std::panic::set_hook(Box::new(|panic| fail(&format!("it failed ({panic}); please report this"))));
    thread::spawn(|| {
        thread::sleep(DEADLINE);
        fail(&format!(
            "it took over {} seconds; see whether another program holds its store",
            DEADLINE.as_secs()
        ))
    });
    let decided = run(global, args);
    let (Failure::Refused(problems) | Failure::Usage(problems)) =
        decided.map_or_else(|failure| failure, |it| answer(&it))
    else {
        exit(2)
    };
    let told =
        |it: &Problem| it.help.iter().fold(it.message.clone(), |message, help| format!("{message}; {help}"));
    fail(&Vec::from_iter(problems.iter().map(told)).join("; "))
}

fn fail(why: &str) -> ! {
    answer(&Answer::Deny(format!(
        "{FAILED}, so this is stopped: {why}. Tell the user, who can run `sayso doctor`."
    )))
}

fn answer(answer: &Answer) -> ! {
    let asked = ASKED.lock();
    end_with(answer.for_host(asked.0, asked.1).map_or(String::new(), |json| format!("{json}\n")).as_bytes())
}

/// Nothing is closed or freed: what counts is synced, and tidying up would cost as much again.
fn end_with(output: &[u8]) -> ! {
    exit(if io::stdout().write_all(output).and_then(|()| io::stdout().flush()).is_ok() { 0 } else { 2 })
}

fn is_unattended() -> bool {
    std::env::var(ATTENDED).is_ok_and(|it| it == "0")
}

fn run(global: Global, args: &Args) -> Result<Answer> {
    let mut input = Vec::new();
    if io::stdin().take(MAX_INPUT as u64 + 1).read_to_end(&mut input)? > MAX_INPUT {
        return Err(Failure::usage(format!("its input is over {} MiB", MAX_INPUT >> 20)));
    }
    let payload = Payload::parse(&input).map_err(Failure::usage)?;
    let (host, event) = (if payload.is_cursors() { Host::Cursor } else { args.host }, payload.event());
    *ASKED.lock() = (host, event);
    debug_assert!(std::env::var_os("SAYSO_HOOK_PANICS").is_none(), "as a test asked");
    let is_unattended = is_unattended();
    if relay::is_inside() {
        let (request, mut output) = (
            Request::Hook { host: args.host, answers_prompts: args.answer_prompts, is_unattended },
            Vec::new(),
        );
        request.relay(io::Cursor::new(input), &mut output)?;
        let said = output
            .strip_suffix(relay::DONE)
            .ok_or_else(|| Failure::usage("the sayso outside this sandbox did not answer"))?;
        let _turn = ASKED.lock();
        end_with(said);
    }
    if event == Event::Other {
        return Ok(Answer::NoObjection);
    }
    let project = Project::locate(global, None)?;
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let decided = tasks.block_on(decide(
        &project,
        args,
        &payload,
        (host, event),
        host == Host::Claude && !is_unattended,
    ));
    std::mem::forget(tasks);
    decided
}

async fn decide(
    project: &Project,
    args: &Args,
    payload: &Payload,
    (host, event): (Host, Event),
    can_ask: bool,
) -> Result<Answer> {
    let store = project.store_path()?;
    let unready =
        |why: String| Failure::usage(why).with_help("run `sayso init` or `sayso apply` in the project");
    if !store.exists() {
        return Err(unready(format!("there is no store at {}", store.display())));
    }
    let runtime = std::mem::ManuallyDrop::new(project.runtime().await?);
    let (applied, caller) = (
        runtime.applied(),
        Caller::local(args.caller.as_deref().unwrap_or(host.client().name)).in_run(&payload.run()),
    );
    let root = &applied.bundle().root;
    if applied.version() == 0 {
        return Err(unready("nothing is applied".into()));
    }
    if host != args.host && host.is_hooked_in(&host.hooks_file(root))
        || payload.mcp_tool(host).is_some_and(|tool| is_served(&applied, host, tool))
    {
        return Ok(Answer::NoObjection);
    }
    match event {
        Event::Prompt => {
            let is_typed = std::env::var_os(RELAYED).is_none() && !is_unattended();
            let words = if is_typed { payload.users_words() } else { "" };
            Ok(runtime.prompt(&caller, words, true).await.map(|()| Answer::NoObjection)?)
        }
        Event::Other => Ok(Answer::NoObjection),
        Event::After => {
            let Some(id) = runtime.after_tool(&caller, &payload.call(), payload.cause()).await? else {
                return Ok(Answer::NoObjection);
            };
            Ok(super::review::offer(&runtime, id, "").await?.map_or(Answer::NoObjection, Answer::Note))
        }
        Event::Before => {
            if !can_ask {
                crate::notify::install(&runtime, std::path::absolute(store)?);
            }
            let proposal = payload.proposal(root).map_err(Failure::usage)?;
            let (reply, is_left_to_host) =
                runtime.before_tool(&caller, &proposal, &payload.call(), can_ask).await?;
            runtime.store().trim();
            // A notice is started by a task of its own.
            tokio::task::yield_now().await;
            Ok(answer_to(&reply, is_left_to_host, args.answer_prompts))
        }
    }
}

fn answer_to(reply: &Reply, is_left_to_host: bool, answers_prompts: bool) -> Answer {
    match &reply.permit {
        // What the other tools do is not known, so the host's prompt stays for those.
        Some(permit)
            if answers_prompts
                && permit.call().tool().name() != agent::OTHER
                && reply.ruling.message.is_empty() =>
        {
            Answer::Allow
        }
        Some(_) => Answer::NoObjection,
        None if is_left_to_host => Answer::Ask(format!("sayso ({}): {}", reply.id, reply.ruling.message)),
        None if reply.state == State::Waiting => Answer::Deny(format!("sayso: {}", reply.message())),
        None => Answer::Deny(format!("sayso ({}): {}", reply.id, reply.message())),
    }
}

/// Whether the gateway serves this tool, and so decides it. Hosts respell a server's name, and Cursor leaves it out.
fn is_served(applied: &Applied, host: Host, (server, tool): (Option<&str>, &str)) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let names =
        server.map(|name| letters(&server_name(name))).map(|name| [name.clone() + host.client().name, name]);
    applied.tools().filter(|it| !it.is_hosted()).any(|it| {
        let is_beside_others = names.as_ref().is_none_or(|names| names[1] == "sayso")
            && letters(&format!("{}{}", it.server(), it.own_name())) == letters(tool);
        is_beside_others
            || letters(it.own_name()) == letters(tool)
                && names
                    .as_ref()
                    .is_none_or(|names| names[1] == "sayso" || names.contains(&letters(it.server())))
    })
}
