//! A shell command or an SQL text is several requests to policy: one for each command or statement, and one for
//! each file or table that it names.

mod shell;
mod sql;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::shell::quote;
use crate::{
    config::{ArgConfig, ArgType, Effect, is_default},
    tool::{Field, Fields, Shape, Site, Tool, types},
    world,
};

/// A longer text is not analysed, and so asks.
const MAX_TEXT: usize = 256 << 10;
const TEMPORARY: [&str; 4] = ["/tmp", "/var/tmp", "/private/tmp", "/private/var/folders"];

/// It is recorded, so that a replay needs neither the parser nor the disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Part {
    pub resource: String,
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight: Weight,
    /// The position of the command or statement that it comes from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub of: Option<usize>,
    pub what: What,
    /// Why what it does cannot be known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubt: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    /// It needs a permit.
    #[default]
    Own,
    /// The permit of its command covers it, unless a rule forbids it or asks.
    Named,
    /// It may not be what is meant, so a rule that forbids it only asks.
    Possible,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum What {
    Command(Command),
    Statement(Statement),
    File(Place),
    Address,
    /// A table, or the name of a coding agent's tool.
    Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Command {
    pub program: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub risks: BTreeSet<Risk>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Statement {
    pub kind: String,
    pub tables: BTreeSet<String>,
    pub schemas: BTreeSet<String>,
    pub functions: BTreeSet<String>,
    /// Whether an update or a delete has a `WHERE`.
    pub filtered: bool,
}

crate::codes! {
    pub enum Risk {
        /// Work, history or data that may not come back.
        Destroys = "destroys",
        /// It sends something off this machine, or releases it.
        Publishes = "publishes",
        /// It acts as another user, or changes the machine itself.
        Administers = "administers",
        /// It prints a credential.
        Reveals = "reveals",
    }
}

crate::codes! {
    pub enum Place {
        /// Below the config's folder, or that folder itself if it is only read.
        Project = "project",
        Temporary = "temporary",
        /// Its config, policy, store, key or program.
        Sayso = "sayso",
        Outside = "outside",
    }
}

impl Part {
    fn new(resource: String, effect: Effect, what: What) -> Self {
        Self { resource, effect, weight: Weight::Own, of: None, what, doubt: None }
    }

    /// `path` is resolved.
    pub fn file(path: &str, effect: Effect, site: Site<'_>) -> Self {
        let (file, root) = (Path::new(path), site.root);
        let is_below = |folder: &Path| file.starts_with(folder) && file != folder;
        let is_in_home = || site.world.var("HOME").is_some_and(|home| file.starts_with(home));
        let place = if file == root.join("sayso.toml")
            || file.starts_with(root.join(site.policy))
            || site.world.is_own(file)
        {
            Place::Sayso
        } else if is_below(root) || file == root && effect == Effect::Read {
            Place::Project
        } else if TEMPORARY.iter().any(|it| is_below(it.as_ref())) && !root.starts_with(file) && !is_in_home()
        {
            Place::Temporary
        } else {
            Place::Outside
        };
        Self::new(path.to_owned(), effect, What::File(place))
    }

    /// The same file by the name that it was written with, if a link leads from that. `.env` may well be one.
    fn through_link(&self, written: &Path) -> Option<Self> {
        let plain: PathBuf = written.components().collect();
        let is_link = plain.is_absolute()
            && !plain.iter().any(|step| step == "..")
            && plain != Path::new(&self.resource);
        is_link.then(|| Self {
            resource: plain.to_string_lossy().into_owned(),
            weight: Weight::Named,
            ..self.clone()
        })
    }

    /// What it adds to Cedar's context.
    pub(crate) fn detail(&self) -> Option<(&'static str, Value)> {
        let known = self.doubt.is_none();
        match &self.what {
            What::Command(Command { program, args, risks }) => {
                Some(("command", json!({ "program": program, "args": args, "risks": risks, "known": known })))
            }
            What::Statement(statement) => {
                let mut detail = json!(statement);
                detail["known"] = known.into();
                Some(("statement", detail))
            }
            What::File(place) => Some(("file", json!({ "place": place }))),
            What::Address | What::Name => None,
        }
    }
}

/// The shape of each [`Part::detail`] that a rule on this tool can see.
pub(crate) fn details(tool: &Tool) -> Fields {
    let strings = || Shape::Set(Shape::String.into());
    let record = |name: &str, required, members: Vec<(&str, Shape)>| {
        let known = members.into_iter().map(|(name, shape)| (name.to_owned(), Field::new(shape, true)));
        (name.to_owned(), Field::new(Shape::Record(Fields { known: known.collect(), open: false }), required))
    };
    let file = |required| record("file", required, vec![("place", Shape::String)]);
    let known = match tool.split().map(|(_, kind, _)| kind) {
        Some(ArgType::Shell) => {
            let members = vec![
                ("program", Shape::String),
                ("args", strings()),
                ("risks", strings()),
                ("known", Shape::Bool),
            ];
            [record("command", true, members)]
                .into_iter()
                .chain((!tool.is_agent()).then(|| file(false)))
                .collect()
        }
        Some(ArgType::Sql) => {
            let sets = ["tables", "schemas", "functions"].map(|name| (name, strings()));
            let rest = [("kind", Shape::String), ("filtered", Shape::Bool), ("known", Shape::Bool)];
            [record("statement", true, sets.into_iter().chain(rest).collect())].into()
        }
        Some(ArgType::Path) => [file(true)].into(),
        _ => Default::default(),
    };
    Fields { known, open: false }
}

/// The parts of a call with these admitted arguments. None for most tools. `written` is a coding agent's `path` as it came.
pub(crate) fn of(tool: &Tool, args: &Value, written: &Value, site: Site<'_>) -> Result<Vec<Part>, String> {
    let Some((name, kind, config)) = tool.split() else { return Ok(Vec::new()) };
    let texts = |name| texts_in(&args[name]);
    let mut parts = Vec::new();
    for text in texts(name) {
        match kind {
            ArgType::Shell if args[name].is_array() => {
                return Err(format!("the argument `{name}` must be one string"));
            }
            ArgType::Shell => parts = shell::parts(text, &folder_of(tool, config, args, site)?, site),
            ArgType::Sql => sql::add_parts(text, &mut parts),
            ArgType::Path => parts.push(Part::file(text, tool.effect(), site)),
            ArgType::Url => {
                let file = url::Url::parse(text)
                    .ok()
                    .filter(|it| it.scheme() == "file")
                    .and_then(|it| it.to_file_path().ok());
                let file = file.map(|it| types::path(&it.to_string_lossy(), None, site)).transpose()?;
                parts.push(file.map_or_else(
                    || Part::new(text.into(), tool.effect(), What::Address),
                    |it| Part::file(&it, Effect::Read, site),
                ));
            }
            _ => parts.push(Part::new(text.into(), tool.effect(), What::Name)),
        }
    }
    if parts.is_empty() {
        return Err(format!("the argument `{name}` is needed, since the call is judged by it"));
    }
    if !tool.is_agent() {
        return Ok(parts);
    }
    let links: Vec<_> =
        parts.iter().zip(texts_in(written)).filter_map(|(part, it)| part.through_link(it.as_ref())).collect();
    for (name, effect) in [("reads", Effect::Read), ("writes", Effect::Write)] {
        parts.extend(texts(name).map(|path| Part {
            weight: Weight::Named,
            of: Some(0),
            ..Part::file(path, effect, site)
        }));
    }
    // Gemini reads by patterns.
    for pattern in
        texts("path").filter(|it| tool.effect() == Effect::Read && it.contains(['*', '?', '{'])).take(16)
    {
        let escaped = pattern.chars().flat_map(|c| {
            (!c.is_alphanumeric() && !"*?[]{},/".contains(c)).then_some('\\').into_iter().chain([c])
        });
        let found = shell::parts(&format!("cat {}", String::from_iter(escaped)), "/", site).into_iter();
        parts.extend(
            found.filter(|part| matches!(part.what, What::File(_))).map(|part| Part { of: Some(0), ..part }),
        );
    }
    parts.extend(links);
    if let Some(pattern) = args["search"].as_str() {
        // A host's search reaches what ripgrep would.
        let glob = args["glob"].as_str().map_or(String::new(), |glob| format!("-g {}", shell::literal(glob)));
        let search = format!(
            "rg --hidden {glob} -e {} {}",
            shell::literal(pattern),
            shell::literal(&parts[0].resource)
        );
        let found =
            shell::parts(&search, "/", site).into_iter().filter(|part| part.weight == Weight::Possible);
        parts.extend(found.map(|part| Part { of: Some(0), ..part }));
    }
    Ok(parts)
}

fn texts_in(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), |items| items).iter().filter_map(Value::as_str)
}

/// The files that a patch changes, in Codex's format or as a unified diff.
pub fn patched_files(patch: &str) -> impl Iterator<Item = &str> {
    let marks = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
    let unified = ["+++ b/", "--- a/", "+++ ", "rename to ", "rename from "];
    let is_codex = marks.iter().any(|mark| patch.contains(mark));
    let named = patch.lines().filter_map(move |line| match is_codex {
        true => marks.iter().find_map(|mark| line.trim().strip_prefix(mark)),
        false => unified.iter().find_map(|mark| line.strip_prefix(mark)?.split('\t').next()),
    });
    named.map(str::trim)
}

/// Where a shell command starts.
fn folder_of(tool: &Tool, config: &ArgConfig, args: &Value, site: Site<'_>) -> Result<String, String> {
    let is_path = |field: &Field| matches!(field.shape, Shape::Declared(ArgType::Path, _));
    match args["cwd"].as_str().filter(|_| tool.args().known.get("cwd").is_some_and(is_path)) {
        Some(folder) => Ok(folder.to_owned()),
        None => {
            types::path(&world::expand(config.base.as_deref().unwrap_or("."), site.world)?, Some("."), site)
        }
    }
}
