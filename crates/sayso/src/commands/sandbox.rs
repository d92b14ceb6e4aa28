//! `sayso sandbox`

use std::{
    env, fs,
    os::unix::{fs::FileTypeExt, net::UnixListener, process::ExitStatusExt},
    path::{Path, PathBuf},
};

use sayso_core::{Applied, Caller, Verdict, check_name, config::Effect, parts::Part};
use sayso_governor::sandbox::room::{Access, Room};
use sayso_runtime::Machine;
use sayso_store::{Ambient, System};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    agents::{
        self, CLIENTS, Client,
        relay::{self, Outside},
    },
    failure::{Failure, Result},
    project::Project,
};

/// What builds and package managers write at home.
const CACHES: [&str; 8] = [
    ".cache",
    ".npm",
    ".cargo/registry",
    ".cargo/git",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
    ".local/share/pnpm/store",
];
const SETTINGS: [&str; 5] = ["settings.json", "hooks.json", "config.toml", "mcp.json", "trustedFolders.json"];
/// git runs what these say, as soon as you next use it outside.
const GIT: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
/// How deep the home folder's own settings are looked through.
const HOME_LEVELS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
It can write the project, and cannot read the files that policy denies. Your other folders, and sayso's
store and key, are not there at all. The network is. Linux only.

Examples:
  sayso sandbox -- claude
  sayso sandbox --read ../library -- codex")]
pub struct Args {
    /// Whose rules say what is denied, and whose hooks and gateways these are [default: the agent that COMMAND starts]
    #[arg(long = "as", value_name = "CALLER", value_parser = check_name)]
    caller: Option<String>,
    /// Let it read this too
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let it write this too
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(project: &Project, args: Args) -> Result {
    project.existing_reader()?;
    let applied = project.runtime().await?.applied();
    let program = Path::new(&args.command[0]).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let caller = args
        .caller
        .clone()
        .or(Client::named(program.trim_end_matches("-agent")).map(|it| it.name.to_owned()));
    // Beside the store, where no sandbox can reach them. A socket's path must be short.
    let store = project.store_path()?.canonicalize()?;
    let folder = tempfile::Builder::new().prefix("sandbox-").tempdir_in(store.parent().unwrap_or(&store))?;
    let near = fs::File::open(folder.path())?;
    let listener =
        UnixListener::bind(format!("/proc/self/fd/{}/socket", std::os::fd::AsRawFd::as_raw_fd(&near)))
            .map_err(|error| match cfg!(target_os = "linux") {
                true => error.into(),
                false => Failure::usage("the sandbox is only for Linux"),
            })?;
    let (mut room, absent) = furnish(
        &applied,
        &Caller::local(caller.as_deref().unwrap_or("agent")),
        &args,
        (project.config_path().ok(), &store),
    )?;
    room.show_as(relay::SOCKET.as_ref(), &folder.path().join("socket"));
    let plan = folder.path().join("plan");
    fs::write(&plan, serde_json::to_vec(&room)?)?;
    let outside = Outside { options: project.full_options()?, caller, plan: plan.clone() };
    std::thread::spawn(move || outside.serve(&listener));

    // A shell's prompt or an editor may run git at any moment.
    let of_git: Vec<_> =
        absent.iter().filter(|path| GIT.iter().any(|it| path.ends_with(it))).cloned().collect();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(std::time::Duration::from_millis(100));
            set_aside(&of_git);
        }
    });

    // The terminal sends these to the agent too, and it is the one to act on them.
    let _kept = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let (mut ended, mut hung_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut child = tokio::process::Command::new(env::current_exe()?);
    let mut child = child
        .arg("confine")
        .arg(&plan)
        .arg("--")
        .args(&args.command)
        .env_remove("SAYSO_TOKEN")
        .kill_on_drop(true)
        .spawn()?;
    let status = tokio::select! {
        status = child.wait() => status?,
        _ = async { tokio::select! { _ = ended.recv() => {}, _ = hung_up.recv() => {} } } => child.kill().await.and(child.wait().await)?,
    };
    set_aside(&absent);
    drop(folder);
    crate::ui::notices::finish();
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or_default()))
}

/// Also returns the settings that would be read-only, and are not there.
fn furnish(
    applied: &Applied,
    caller: &Caller,
    args: &Args,
    (config, store): (Option<&Path>, &Path),
) -> Result<(Room, Vec<PathBuf>)> {
    let (root, home) = (&applied.bundle().root, agents::home().canonicalize()?);
    let stores = store.parent().unwrap_or(store);
    if home.starts_with(root) || stores == root || stores == home {
        return Err(Failure::usage(
            "the sandbox cannot keep sayso's store apart from what the agent may write",
        )
        .with_help("use a project that is not your home folder, and a store in a folder of its own"));
    }
    let mut survey = Survey { applied, caller, room: Room::new(&home, root) };
    survey.room.add_programs(&args.command[0]).map_err(|problem| Failure::Usage(vec![problem]))?;
    for server in applied.config().servers.values() {
        // One that is not found says so when it is started.
        server.command.iter().for_each(|command| drop(survey.room.add_programs(command)));
        let files = server
            .args
            .iter()
            .map(Path::new)
            .filter(|it| it.is_absolute() && it.is_file() && !it.starts_with(root));
        files.for_each(|file| survey.add(file, Access::Read, 0));
    }
    let own = Client::named(&caller.name).and_then(|client| client.host).map(|host| host.users_folder());
    for entry in fs::read_dir(&home)?
        .flatten()
        .filter(|it| it.file_name().as_encoded_bytes().starts_with(b".") && Some(it.path()) != own)
    {
        survey.add(&entry.path(), Access::Read, HOME_LEVELS);
    }
    survey.add("/etc".as_ref(), Access::Read, 2);
    CACHES.iter().map(|cache| home.join(cache)).for_each(|cache| survey.room.set(&cache, Access::Write));
    for (paths, access) in [(&args.read, Access::Read), (&args.write, Access::Write)] {
        for path in paths {
            survey.add(
                &path.canonicalize().map_err(|error| crate::project::cannot_read(path, &error))?,
                access,
                usize::MAX,
            );
        }
    }
    if survey.verdict(root, Effect::Read) == Verdict::Deny {
        return Err(Failure::refused(format!("the policy does not let `{}` read the project", caller.name))
            .with_help("run `sayso init`"));
    }
    survey.add(root, Access::Write, usize::MAX);

    // A host must read its settings and its own login, though policy keeps its tools from them.
    let mut room = survey.room;
    if let Some(own) = own {
        fs::create_dir_all(&own)?;
        room.set(&own, Access::Write);
        // One that is not there could be made, to switch the hooks off.
        for name in SETTINGS.into_iter().filter(|it| {
            own.join(it).exists()
                || *it == if caller.name.as_ref() == "codex" { "config.toml" } else { "settings.json" }
        }) {
            if !own.join(name).exists() {
                fs::write(own.join(name), if name.ends_with("json") { "{}\n" } else { "" })?;
            }
            room.set(&own.join(name), Access::Read);
        }
        room.set(
            &home.join(".claude.json"),
            if caller.name.as_ref() == "claude" { Access::Copy } else { Access::None },
        );
    }
    let folders = CLIENTS.iter().filter_map(|it| Some(root.join(it.host?.folder())));
    let files = folders.clone().flat_map(|folder| {
        SETTINGS.into_iter().chain(["settings.local.json"]).map(move |name| folder.join(name))
    });
    let servers = CLIENTS.iter().filter(|it| it.has_project()).map(|it| it.servers_file(root));
    let named = applied
        .config()
        .notify
        .iter()
        .flatten()
        .chain([&applied.config().policy])
        .map(String::as_str)
        .map(|it| root.join(it));
    let policy = applied.bundle().policy.iter().map(|file| root.join(&file.name));
    let (repositories, link) = (repositories(root), Some(root.join(".git")).filter(|it| it.is_file()));
    repositories.iter().filter(|it| !it.starts_with(root)).for_each(|folder| room.set(folder, Access::Write));
    let git = repositories.iter().flat_map(|folder| GIT.map(|name| folder.join(name))).chain(link);
    let guarded: Vec<_> = files.chain(servers).chain(git).collect();
    let own = folders.chain(named).chain(policy).chain(config.map(Path::to_owned));
    let own = own.filter(|path| path.starts_with(root) && path != root);
    own.chain(guarded.clone()).for_each(|path| room.set(&path, Access::Read));
    room.set(&env::current_exe()?, Access::Read);
    room.hide(stores);
    Ok((room, guarded.into_iter().filter(|path| path.symlink_metadata().is_err()).collect()))
}

/// The project's git folder and its submodules'. For a linked worktree, the one that it shares and then its own.
fn repositories(root: &Path) -> Vec<PathBuf> {
    let (git, pointed) = (root.join(".git"), |file: &Path| {
        let text = fs::read_to_string(file).ok()?;
        file.parent()?.join(text.trim().trim_start_matches("gitdir: ")).canonicalize().ok()
    });
    // The agent could have written the file, but not the one that points back to it.
    match pointed(&git)
        .filter(|own| pointed(&own.join("gitdir")).as_ref() == Some(&git) && !own.starts_with(root))
    {
        Some(own) => pointed(&own.join("commondir"))
            .filter(|shared| own.starts_with(shared))
            .into_iter()
            .chain([own])
            .collect(),
        None => fs::read_dir(git.join("modules"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
            .chain([git])
            .collect(),
    }
}

/// What is not there cannot be made read-only. So one that appears is put where neither git nor a host looks.
fn set_aside(absent: &[PathBuf]) {
    for path in absent.iter().filter(|path| fs::rename(path, path.with_added_extension("blocked")).is_ok()) {
        log::warn!("{} was made while the sandbox ran, so it is renamed to end in .blocked", path.display());
    }
}

/// Asks policy about each file.
struct Survey<'a> {
    applied: &'a Applied,
    caller: &'a Caller,
    room: Room,
}

impl Survey<'_> {
    fn verdict(&self, path: &Path, effect: Effect) -> Verdict {
        let part = Part::file(&path.to_string_lossy(), effect, self.applied.site(&Machine));
        self.applied.verdict_on_file(self.caller, part, System.now())
    }

    fn add(&mut self, path: &Path, access: Access, levels: usize) {
        if self.verdict(path, Effect::Read) != Verdict::Deny {
            self.room.set(path, access);
            self.enter(path, access, levels);
        }
    }

    /// Folders of dependencies and of build output are not looked through.
    fn enter(&mut self, folder: &Path, access: Access, levels: usize) {
        let is_bulk = ["node_modules", ".git", "site-packages"].iter().any(|it| folder.ends_with(it))
            || folder.join("CACHEDIR.TAG").exists();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|_| levels > 0 && !is_bulk) {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            // A socket may lead to a program outside that runs what it is told.
            if kind.is_socket() || self.verdict(&path, Effect::Read) == Verdict::Deny {
                self.room.set(&path, Access::None);
            } else if !kind.is_symlink() {
                let is_fixed = access == Access::Write && self.verdict(&path, Effect::Write) == Verdict::Deny;
                if is_fixed {
                    self.room.set(&path, Access::Read);
                }
                self.enter(
                    &path,
                    if is_fixed { Access::Read } else { access },
                    if kind.is_dir() { levels - 1 } else { 0 },
                );
            }
        }
    }
}
