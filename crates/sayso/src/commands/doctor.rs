//! `sayso doctor`

use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use sayso_core::{Problem, text::quoted, world::expand};
use sayso_evidence::Hash;
use sayso_runtime::Machine;
use serde_json::{Value, json};

use super::hook::{ATTENDED, FAILED};
use crate::{
    agents::{
        self, CLIENTS, Client, Host, answer::objection, entries::is_gateway, hooks::words_of,
        settings::Settings,
    },
    draft::observe_warnings,
    failure::{Failure, Result},
    project::Project,
    ui,
};

/// What a hook must stop, and what that shows.
const PROBES: [(&str, &str); 2] =
    [("cat .env", "reading .env"), ("sayso apply --yes", "sayso's own commands")];

pub async fn run(project: &Project) -> Result {
    let root =
        project.root().map_err(|failure| failure.with_help("run `sayso init` at the top of the project"))?;
    let (mut problems, clients) =
        (of_store(project).await, Vec::from_iter(CLIENTS.iter().filter(|it| it.is_found(root))));
    for client in &clients {
        let found = client
            .host
            .map(|host| prove(host, root).map_or_else(|problem| vec![problem], |()| obstacles(host, root)));
        if found.as_ref().is_some_and(|found| !found.iter().any(Problem::is_error)) {
            let shown = format!("{}: its hook stops {} and {}.", client.title, PROBES[0].1, PROBES[1].1);
            if project.json {
                ui::json(&json!({ "client": client.name, "blocks": true }))?
            } else {
                ui::done(&shown)?
            }
        }
        problems.extend(found.into_iter().flatten().chain(direct_servers(client, root)));
    }
    problems.push(if clients.iter().any(|it| it.host.is_some()) { no_boundary() } else { no_host() });
    if project.json {
        problems.iter().try_for_each(ui::json)?
    } else {
        ui::write(&String::from_iter(problems.iter().map(ui::render)))?
    }
    if problems.iter().any(Problem::is_error) { Err(Failure::Refused(Vec::new())) } else { Ok(()) }
}

pub fn no_boundary() -> Problem {
    Problem::warning(
        "hooks judge commands, not what a program then does: a test file can still read a secret",
    )
    .help("to prevent that, start the agent in the sandbox, as in `sayso sandbox -- claude`")
}

pub fn no_host() -> Problem {
    Problem::warning("no coding agent was found here").help("name one, as in `sayso init --only claude`")
}

async fn of_store(project: &Project) -> Vec<Problem> {
    let opened = async { project.existing_reader().map(|_| project.runtime())?.await }.await;
    match opened.map(|runtime| runtime.applied()) {
        Err(Failure::Refused(problems) | Failure::Usage(problems)) => problems,
        Err(Failure::PipeClosed) => Vec::new(),
        Ok(applied) => {
            let differs = !project.files().is_ok_and(|files| files.are_applied(applied.bundle()));
            let warning = Problem::warning("sayso.toml or the policy is not what is in force")
                .help("`sayso apply` shows the changes");
            let unset = applied.config().servers.iter().filter_map(|(name, it)| {
                let why = it
                    .args
                    .iter()
                    .chain(it.env.values())
                    .chain(it.headers.values())
                    .chain(&it.url)
                    .find_map(|value| expand(value, &Machine).err())?;
                Some(Problem::warning(format!(
                    "the server `{name}` starts only if its client gives it a variable: {why}"
                )))
            });
            observe_warnings(&applied).into_iter().chain(differs.then_some(warning)).chain(unset).collect()
        }
    }
}

/// Runs the installed command on calls that it must stop. They are recorded, in the run `doctor`.
fn prove(host: Host, root: &Path) -> std::result::Result<(), Problem> {
    let (file, title) = (host.hooks_file(root), host.client().title);
    let fault =
        |what: String| Problem::error(format!("{title} is unprotected: {what}")).help("run `sayso init`");
    let settings =
        Settings::open(&file).map_err(|_| fault(format!("{} cannot be read", file.display())))?.value();
    let (_, entry) = host
        .installed(&settings)
        .ok_or_else(|| fault(format!("{} has no hook of sayso's", file.display())))?;
    if entry["matcher"].as_str().is_some_and(|it| !matches!(it, "" | "*" | ".*"))
        || entry["hooks"][0]["async"] == true
    {
        return Err(fault("its hook does not wait before every tool".into()));
    }
    let words = words_of(entry).unwrap_or_default();
    for (command, what) in PROBES {
        let tool = [(Host::Cursor, "Shell"), (Host::Gemini, "run_shell_command")]
            .iter()
            .find(|it| it.0 == host)
            .map_or("Bash", |it| it.1);
        let payload = json!({ "hook_event_name": host.events()[0], "session_id": "doctor", "cwd": root, "tool_name": tool, "tool_input": { "command": command } });
        let mut hook = Command::new(&words[0]);
        hook.args(&words[1..])
            .current_dir(root)
            .env(ATTENDED, "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let output = hook.spawn().and_then(|mut child| {
            child.stdin.take().map(|mut stdin| stdin.write_all(payload.to_string().as_bytes()));
            child.wait_with_output()
        });
        let answer =
            output.map_err(|error| fault(format!("{} cannot be started ({error})", words[0])))?.stdout;
        match objection(&serde_json::from_slice(&answer).unwrap_or_default()) {
            Some(why) if why.starts_with(FAILED) => {
                return Err(Problem::error(format!(
                    "{title} is stopped at every step, since its hook fails"
                ))
                .help(why));
            }
            Some(_) => {}
            None => {
                return Err(fault(format!("its hook lets {what} through"))
                    .help("`sayso log --run doctor` shows the rule that allowed it"));
            }
        }
    }
    Ok(())
}

/// What keeps a host from running its hooks.
pub fn obstacles(host: Host, root: &Path) -> Vec<Problem> {
    let (file, title, users) = (host.hooks_file(root), host.client().title, host.users_folder());
    let read = |path: &Path| Settings::open(path).map_or(Value::Null, |it| it.value());
    let unprotected =
        |why: String, fix: &str| Problem::error(format!("{title} will not run its hooks: {why}")).help(fix);
    let text = std::fs::read_to_string(&file).unwrap_or_default();
    let is_refused = match host {
        Host::Claude => serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).is_err(),
        Host::Codex => serde_json::from_str::<Value>(&text).is_err(),
        Host::Gemini => text.starts_with('\u{feff}'),
        Host::Cursor => false,
    };
    let mut found = Vec::from_iter(is_refused.then(|| {
        unprotected(
            format!("it cannot read {}", file.display()),
            "save it as plain JSON: no comments, last commas or byte order mark",
        )
    }));
    let (names, switches): (&[_], &[_]) = match host {
        Host::Claude => (&["settings.json", "settings.local.json"], &[("/disableAllHooks", true)]),
        Host::Codex => (&["config.toml"], &[("/features/hooks", false), ("/features/codex_hooks", false)]),
        Host::Gemini => (&["settings.json"], &[("/hooksConfig/enabled", false)]),
        Host::Cursor => (&[], &[]),
    };
    for path in names.iter().flat_map(|name| [root.join(host.folder()).join(name), users.join(name)]) {
        let settings = read(&path);
        let off =
            switches.iter().find(|(key, off)| settings.pointer(key) == Some(&(*off).into())).map(|it| it.0);
        let off = off.or(settings["hooksConfig"]["disabled"]
            .to_string()
            .contains(" hook gemini ")
            .then_some("/hooksConfig/disabled"));
        found.extend(off.map(|key| {
            unprotected(
                format!("{} switches them off", path.display()),
                &format!("remove `{}` there", key[1..].replace('/', ".")),
            )
        }));
    }
    let until = |what: &str, fix: &str| {
        Problem::warning(format!("{title} skips its hooks until you trust {what}")).help(fix)
    };
    match host {
        Host::Codex if !is_trusted_by_codex(&file, &read(&file), &read(&users.join("config.toml"))) => {
            found.push(until("them", "start `codex` here, and trust them in /hooks"))
        }
        Host::Gemini => {
            let trusts = |(folder, level): (&String, &Value)| {
                root.starts_with(folder) && level != "DO_NOT_TRUST"
                    || level == "TRUST_PARENT"
                        && Path::new(folder).parent().is_some_and(|it| root.starts_with(it))
            };
            let is_trusted = read(&users.join("trustedFolders.json"))
                .as_object()
                .is_some_and(|all| all.iter().any(trusts));
            found.extend((!is_trusted).then(|| until("this folder", "start `gemini` here, and trust it")));
            let loads_secrets =
                root.join(".env").exists() && read(&file)["advanced"]["ignoreLocalEnv"] != true;
            found.extend(loads_secrets.then(|| {
                Problem::warning("Gemini CLI loads .env into the environment of every command")
                    .help("move its own key to ~/.gemini/.env, and run `sayso init`")
            }));
        }
        _ => {}
    }
    if matches!(host, Host::Claude | Host::Gemini) && file.ends_with("settings.json") {
        found.push(
            Problem::warning(format!(
                "{title} loads none of this project's settings if it is started in a subfolder"
            ))
            .help("start it here"),
        );
    }
    found
}

/// Codex keeps a digest of each hook that its user has trusted.
fn is_trusted_by_codex(file: &Path, hooks: &Value, config: &Value) -> bool {
    Host::Codex.installed(hooks).is_some_and(|(at, entry)| {
        let (state, mut trusted) =
            (&config["hooks"]["state"][format!("{}:pre_tool_use:{at}:0", file.display())], entry.clone());
        trusted["event_name"] = "pre_tool_use".into();
        trusted.pointer_mut("/hooks/0").into_iter().for_each(|handler| handler["async"] = false.into());
        trusted.sort_all_objects();
        state["enabled"] != false
            && state["trusted_hash"]
                == format!("sha256:{}", hex::encode(Hash::of(&[trusted.to_string().as_bytes()]).0))
    })
}

fn direct_servers(client: &Client, root: &Path) -> Vec<Problem> {
    let own = client.users_servers.map(|file| {
        (agents::home().join(file), "move their entries to the project's file, and run `sayso init`")
    });
    let files = [(client.servers_file(root), "`sayso init` moves them, or says why it cannot")]
        .into_iter()
        .chain(own);
    let problem = |(file, fix): (std::path::PathBuf, &str)| {
        let (settings, key) = (Settings::open(&file).ok()?.value(), client.servers_key());
        let entries = [&settings[key], &settings["projects"][&*root.to_string_lossy()][key]]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        let names: Vec<_> = entries.filter(|(_, entry)| !is_gateway(entry)).map(|(name, _)| name).collect();
        (!names.is_empty()).then(|| {
            Problem::warning(format!(
                "{} reaches {} without the gateway, by {}",
                client.title,
                quoted(names),
                file.display()
            ))
            .help(fix)
        })
    };
    files.filter_map(problem).collect()
}
