//! What `init` will change for one config: the project's, or the user's own.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use indexmap::IndexMap;
use sayso_core::{Applied, Bundle, Problems, SourceFile, config::Config, ledger::applied, policy::Policy};
use sayso_mcp::Servers;
use sayso_runtime::Machine;
use sayso_store::audit;
use serde_json::Value;

use super::{journal::Journal, starter};
use crate::{
    agents::{
        Client, Host,
        entries::{CONNECTION, Carried, is_gateway, server_name},
        settings::{Settings, read_if_there, saved_like},
    },
    draft::Draft,
    failure::{Failure, Result},
    project::{Files, Project, administrator, replace_file},
};

/// One line of what the user is shown.
pub struct Step {
    pub file: PathBuf,
    pub what: String,
    /// False if it only says what is left alone.
    pub is_change: bool,
}

struct Move {
    client: &'static Client,
    /// The client's name for it, and its entry.
    entry: (String, Value),
    name: String,
    carried: Carried,
}

pub struct Plan {
    project: Project,
    files: Files,
    current: Bundle,
    /// The clients' files, with the hooks in them already.
    settings: IndexMap<PathBuf, Settings>,
    moves: Vec<Move>,
    program: String,
    pub steps: Vec<Step>,
}

impl Plan {
    /// It reads, and starts nothing.
    pub fn new(
        project: Project,
        clients: &[&'static Client],
        program: &str,
        answers_prompts: bool,
    ) -> Result<Self> {
        let current = project
            .reader()?
            .map(|mut reader| audit::snapshot(&mut *reader, |tables| applied::current(tables)))
            .transpose()?;
        let ((version, current), config_path) =
            (current.unwrap_or_default(), project.config_path()?.to_owned());
        let files = if config_path.exists() { project.files()? } else { first_files(&config_path)? };
        let mut plan = Self {
            project,
            files,
            current,
            settings: IndexMap::new(),
            moves: Vec::new(),
            program: program.into(),
            steps: Vec::new(),
        };
        let (root, policy) = (plan.files.root.clone(), plan.policy_file());
        // Its folder may have moved.
        let is_applied = plan.files.are_applied(&Bundle { root: root.clone(), ..plan.current.clone() });
        if !config_path.exists() {
            plan.step(&config_path, "write the config".into());
        } else if version == 0 {
            plan.step(&config_path, "apply it, and start its servers".into());
        }
        if !Policy::parse(&plan.files.policy)?.names_agent() {
            plan.add_rules(starter::POLICY);
            plan.step(&policy, "add the starter policy".into());
        }
        for client in clients {
            if let Some(host) = client.host {
                plan.add_hooks(host, &root, answers_prompts && host == Host::Claude)?;
            }
            plan.find_servers(client, &root)?;
        }
        if version > 0 && !is_applied && config_path.exists() && plan.changes_anything() {
            return Err(Failure::refused(
                "the files differ from what is applied, and this would put them in force unseen",
            )
            .with_help("run `sayso apply` first"));
        }
        Ok(plan)
    }

    pub fn changes_anything(&self) -> bool {
        self.steps.iter().any(|step| step.is_change)
    }

    fn step(&mut self, file: &Path, what: String) {
        self.steps.push(Step { file: file.to_owned(), what, is_change: true });
    }

    fn leave(&mut self, file: PathBuf, server: &str, why: &str) {
        self.steps.push(Step {
            file,
            what: format!("leave the server `{server}` alone, since {why}"),
            is_change: false,
        });
    }

    fn settings(&mut self, path: &Path) -> Result<&mut Settings> {
        let opened = if self.settings.contains_key(path) {
            None
        } else {
            Some((path.to_owned(), Settings::open(path)?))
        };
        self.settings.extend(opened);
        Ok(&mut self.settings[path])
    }

    fn policy_file(&self) -> PathBuf {
        let path = self.files.root.join(&self.files.policy_path);
        if path.is_dir() { path.join("agents.cedar") } else { path }
    }

    fn add_rules(&mut self, rules: &str) {
        let path = self.policy_file();
        match self.files.policy.iter_mut().find(|file| self.files.root.join(&file.name) == path) {
            Some(file) => {
                file.text =
                    format!("{}\n\n{}", file.text.trim_end(), rules.trim_start()).trim_start().to_owned()
            }
            None => self.files.policy.push(SourceFile::new(
                path.strip_prefix(&self.files.root).unwrap_or(&path).to_string_lossy(),
                rules,
            )),
        }
    }

    fn add_hooks(&mut self, host: Host, root: &Path, answers_prompts: bool) -> Result {
        let (file, program, mut options) =
            (host.hooks_file(root), self.program.clone(), self.project.full_options()?);
        let settings = self.settings(&file)?;
        let answered = host
            .installed(&settings.value())
            .is_some_and(|(_, entry)| entry.to_string().contains("--answer-prompts"));
        options.extend((answers_prompts || answered).then(|| "--answer-prompts".into()));
        host.install(settings, &program, &options)?;
        // Gemini would load .env into the environment of every command. It is left to if its own key is there.
        let has_own_key = || {
            std::fs::read_to_string(root.join(".env"))
                .is_ok_and(|text| text.contains("GEMINI_") || text.contains("GOOGLE_"))
        };
        if host == Host::Gemini && settings.value()["advanced"]["ignoreLocalEnv"].is_null() && !has_own_key()
        {
            settings.set(&["advanced", "ignoreLocalEnv"], &true.into())?;
        }
        if settings.after().is_some() {
            self.step(&file, format!("install the hooks of {}", host.client().title));
        }
        Ok(())
    }

    fn find_servers(&mut self, client: &'static Client, root: &Path) -> Result {
        let (file, key) = (client.servers_file(root), client.servers_key());
        let value = self.settings(&file)?.value();
        for (given, entry) in value[key].as_object().into_iter().flatten() {
            if is_gateway(entry) {
                self.refresh_gateway(client, &file, given, entry)?;
                continue;
            }
            let names = [server_name(given), format!("{}-{}", server_name(given), client.name)];
            let carried = names.into_iter().map(|name| Ok((Carried::of(client, entry, &name, root)?, name)));
            let is_free = |(carried, name): &(Carried, String)| {
                self.files.config.servers.get(name).is_none_or(|it| it.connects_like(&carried.server))
                    && self.moves.iter().all(|it| {
                        it.name != *name
                            || (&it.carried.server, &it.carried.private)
                                == (&carried.server, &carried.private)
                    })
                    && self.moves.iter().all(|it| {
                        it.name == *name
                            || it.carried.private.keys().all(|key| !carried.private.contains_key(key))
                    })
            };
            match carried
                .collect::<std::result::Result<Vec<_>, String>>()
                .map(|all| all.into_iter().find(is_free))
            {
                Ok(Some((carried, name))) => {
                    self.step(&file, format!("put the server `{given}` behind the gateway"));
                    self.moves.push(Move { client, entry: (given.clone(), entry.clone()), name, carried });
                }
                Ok(None) => self.leave(file.clone(), given, "another server has its name"),
                Err(why) => self.leave(file.clone(), given, &why),
            }
        }
        Ok(())
    }

    fn gateway_args(&self, client: &Client, server: &str) -> Result<Vec<String>> {
        Ok([
            ["stdio", "--as", client.name, "--server", server].map(String::from).to_vec(),
            self.project.full_options()?,
        ]
        .concat())
    }

    /// An entry that `init` made on another machine has that machine's paths.
    fn refresh_gateway(&mut self, client: &Client, file: &Path, given: &str, entry: &Value) -> Result {
        let args: Vec<_> = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let ["stdio", "--as", caller, "--server", server, "--config", _, "--store", _] = args[..] else {
            return Ok(());
        };
        let is_ours = caller == client.name && self.files.config.servers.contains_key(server);
        let (wanted, program) =
            (Value::from(self.gateway_args(client, server)?), Value::from(self.program.as_str()));
        if is_ours && (&entry["args"], &entry["command"]) != (&wanted, &program) {
            self.settings(file)?.set(&[client.servers_key(), given, "command"], &program)?;
            self.settings(file)?.set(&[client.servers_key(), given, "args"], &wanted)?;
            self.step(file, format!("give the server `{given}` this machine's paths"));
        }
        Ok(())
    }

    /// Asks the servers for their tools, and checks the result. Nothing is written yet.
    pub async fn draft(&mut self, servers: &Servers, wait: Duration, json: bool) -> Result<Draft> {
        Machine::supply(self.private());
        // The servers start in it. It is left for `carry_out` to make, which notes that it did.
        let made: Vec<_> =
            self.files.root.ancestors().take_while(|it| !it.exists()).map(Path::to_owned).collect();
        std::fs::create_dir_all(&self.files.root)?;
        let mut trial = self.files.config.clone();
        trial.servers.extend(self.moves.iter().map(|it| (it.name.clone(), it.carried.server.clone())));
        servers.start(&self.files.root, &trial);
        let spinner = crate::ui::spinner("asking the servers for their tools");
        let answers: BTreeMap<_, _> = servers.definitions(wait).await.into_iter().collect();
        drop(spinner);
        self.steps.clear();
        for step in std::mem::take(&mut self.moves) {
            let (Move { client, entry: (given, entry), name, carried }, root) =
                (&step, self.files.root.clone());
            let definition = answers.get(name).and_then(|it| it.as_ref().ok());
            if definition.is_none() && carried.server.url.is_some() && carried.server.headers.is_empty() {
                self.leave(
                    client.servers_file(&root),
                    given,
                    "it did not answer without a login, and the client's own cannot be carried over",
                );
                continue;
            }
            if !self.files.config.servers.contains_key(name) {
                self.files.config_file.text = format!(
                    "{}\n{}",
                    self.files.config_file.text.trim_end(),
                    starter::tables(name, &carried.server, definition, &root)
                );
                self.files.config = Config::parse(&self.files.config_file)?;
                self.add_rules(&starter::rules(name, definition));
            }
            let new = carried.entry(client, entry, &self.program, self.gateway_args(client, name)?);
            let settings = self.settings(&client.servers_file(&root))?;
            CONNECTION
                .iter()
                .try_for_each(|part| settings.set(&[client.servers_key(), given, part], &new[part]))?;
            self.moves.push(step);
        }
        let draft =
            Draft::gather(&self.files, &self.current, Default::default(), servers, Duration::ZERO).await?;
        made.iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
        Problems::check(draft.problems.clone())?;
        crate::ui::problems(&draft.unreached, json);
        Ok(draft)
    }

    fn private(&self) -> BTreeMap<String, String> {
        self.moves.iter().flat_map(|it| it.carried.private.clone()).collect()
    }

    /// The policy is in force before any client is pointed at it. `journal` is saved beside `store`.
    pub async fn carry_out(self, draft: &Applied, journal: &mut Journal, store: &Path) -> Result {
        let mut own = Vec::new();
        for file in self.files.policy.iter().chain([&self.files.config_file]) {
            let path = self.files.root.join(&file.name);
            let before = read_if_there(&path)?;
            if before.as_deref().is_none_or(|text| SourceFile::new("", text).text != file.text) {
                own.push((path, saved_like(before.as_deref().unwrap_or_default(), &file.text), before));
            }
        }
        let theirs: Vec<_> = self
            .settings
            .values()
            .filter_map(|it| Some((it.path.clone(), it.after()?, it.before.clone())))
            .collect();
        // A server may have taken a while to answer.
        if let Some((path, ..)) =
            theirs.iter().find(|(path, _, before)| read_if_there(path).ok().as_ref() != Some(before))
        {
            return Err(Failure::refused(format!("{} was changed meanwhile", path.display()))
                .with_help("run this again"));
        }
        own.iter().chain(&theirs).for_each(|(path, after, before)| journal.note(path, before.clone(), after));
        journal.save(store)?;
        self.project.keep_private(self.private())?;
        own.iter().try_for_each(|(path, text, _)| replace_file(path, text, false))?;
        let (runtime, bundle) =
            (self.project.runtime().await?, self.project.files()?.bundle(draft.bundle().servers.clone()));
        if *runtime.applied().bundle() != bundle {
            runtime.apply(runtime.applied().version(), bundle, &administrator()).await?;
        }
        theirs.iter().try_for_each(|(path, text, _)| replace_file(path, text, false))
    }
}

/// A policy that is there already is kept.
fn first_files(config: &Path) -> Result<Files> {
    let root = config.parent().unwrap_or(Path::new("/")).to_owned();
    let config_file =
        SourceFile::new(config.file_name().unwrap_or_default().to_string_lossy(), starter::CONFIG);
    let config = Config::parse(&config_file)?;
    let policy =
        read_if_there(&root.join(&config.policy))?.map(|text| SourceFile::new(&config.policy, &text));
    Ok(Files {
        root,
        policy_path: config.policy.clone().into(),
        config_file,
        config,
        policy: Vec::from_iter(policy),
    })
}
