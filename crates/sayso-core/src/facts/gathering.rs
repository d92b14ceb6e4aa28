//! Fetching a call's facts, in rounds: all whose inputs are at hand go out together.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Fact, fact::Unread};
use crate::{
    Admission, Call, Proposal, Reason, Ruling, Span, Template, Timestamp, World,
    config::{Effect, is_default},
    json::Object,
    ledger::{Cause, Outcome},
    membrane::{Masking, Sent, Vault},
    text::clip,
    tool::{Shape, fingerprint},
    world,
};

/// Each decision records its facts.
pub const MAX_FACT_BYTES: usize = 1 << 20;
/// All but what RFC 3986 leaves unreserved.
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The right to make one read for a decision. Only this module makes one, and never for a write.
#[derive(Debug)]
pub struct Lookup {
    /// Its place among the tool's facts.
    fact: usize,
    source: Source,
    timeout: Span,
    cache: Option<Span>,
    fetch: Fetch,
}

#[derive(Debug)]
pub enum Source {
    Tool(Box<Call>),
    /// Answer it as a tool would, with its JSON as `structuredContent`. Either may hold credentials.
    Get {
        url: String,
        headers: Vec<(String, String)>,
    },
}

impl Lookup {
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// How long its answer may take.
    pub fn timeout(&self) -> Span {
        self.timeout
    }

    /// If its answer may be used again: what tells it from other reads, and for how long.
    pub fn cache(&self) -> Option<(Hash, Span)> {
        self.cache.map(|time| match &self.source {
            Source::Tool(call) => (fingerprint::of(&[call.tool().name()], call.args()), time),
            Source::Get { url, headers } => (fingerprint::of(&["", url], &json!(headers)), time),
        })
    }
}

/// One read, as the decision records it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fetch {
    pub fact: String,
    /// A digest of the fact's definition.
    pub recipe: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// With their variables unexpanded. For a URL, the value of each hole.
    #[serde(skip_serializing_if = "is_default")]
    pub args: Option<Value>,
    /// Only its scheme and host, or the variable that it starts with: a path may hold a credential.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// When the answer was first given, if it was a kept one.
    #[serde(skip_serializing_if = "is_default")]
    pub cached: Option<Timestamp>,
    /// Why it gave no fact. Never the tool's own words.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Option<String>,
}

impl std::fmt::Display for Fetch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} from {}",
            self.fact,
            self.tool.as_ref().or(self.url.as_ref()).map_or("", String::as_str)
        )?;
        self.args.iter().try_for_each(|args| write!(f, " {args}"))?;
        self.cached.iter().try_for_each(|at| write!(f, ", as answered at {at}"))?;
        self.failed.iter().try_for_each(|why| write!(f, ": {why}"))
    }
}

/// Why a call cannot be judged on true state.
#[derive(Clone, Debug)]
pub struct Lack {
    pub reason: Reason,
    /// The fact that could not be had, if it is one.
    pub fact: Option<String>,
    /// For people only.
    pub detail: String,
}

impl Lack {
    pub fn of_lock(reason: Reason, detail: String) -> Self {
        Self { reason, fact: None, detail }
    }

    pub(crate) fn ruling(&self) -> Ruling {
        let what = self.fact.as_ref().map_or("its lock".into(), |fact| format!("the fact `{fact}`"));
        let message = match self.reason {
            Reason::Locked => "another write to the same thing has not ended, or its outcome is unknown. Try again later, or tell the user.".into(),
            Reason::TargetMissing => format!("looking up {what} found nothing, so what this call acts on may not exist. Look again at what there is."),
            _ => format!("state unavailable: {what} could not be had, so the call cannot be judged. Try again later, or tell the user."),
        };
        Ruling { detail: Some(self.detail.clone()), ..Ruling::deny(self.reason, message) }
    }
}

/// What was found out for one call.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The values that the answers vouch for.
    pub vouched: Vec<String>,
    /// An object, by fact. None if nothing was looked up.
    pub(crate) facts: Option<Value>,
    pub(crate) lack: Option<Lack>,
    /// Those of every attempt.
    pub(crate) fetches: Vec<Fetch>,
    /// Whether any of `facts` came from a kept answer.
    pub(crate) is_cached: bool,
}

impl Findings {
    /// For a policy's test, which gives the facts itself.
    pub(crate) fn given(facts: Value) -> Self {
        Self { facts: Some(facts), ..Self::default() }
    }

    /// Forgets the facts, and keeps the record of fetching them.
    pub fn reset(&mut self) {
        *self = Self { fetches: std::mem::take(&mut self.fetches), ..Self::default() };
    }

    pub fn is_lacking(&self) -> bool {
        self.lack.is_some()
    }

    pub fn fail(&mut self, lack: Lack) {
        self.lack.get_or_insert(lack);
    }
}

pub struct Gathering<'a> {
    admission: &'a Admission,
    findings: &'a mut Findings,
}

impl<'a> Gathering<'a> {
    /// Starts afresh.
    pub fn new(admission: &'a Admission, findings: &'a mut Findings) -> Self {
        findings.reset();
        findings.facts = Some(json!({}));
        Self { admission, findings }
    }

    /// The reads that can go out now. None are left once all the facts are in, or one cannot be had.
    pub fn next_round(&mut self, world: &dyn World) -> Vec<Lookup> {
        let (Some(facts), None) = (&self.findings.facts, &self.findings.lack) else { return Vec::new() };
        let all = self.admission.call().tool().facts();
        let is_in = |name: &String| facts.get(name).is_some();
        let is_ready = |(_, fact): &(usize, &Fact)| !is_in(&fact.name) && fact.needs.iter().all(is_in);
        let prepare = |(at, fact)| self.prepare(at, facts, world).map_err(|why| (fact, why));
        let round: Result<Vec<_>, _> = all.iter().enumerate().filter(is_ready).map(prepare).collect();
        let stuck =
            all.iter().find(|fact| !is_in(&fact.name)).filter(|_| round.as_ref().is_ok_and(Vec::is_empty));
        stuck.map_or(round, |fact| Err((fact, "it needs a fact that there is not".into()))).unwrap_or_else(
            |(fact, why)| {
                self.fail(fact, (Reason::StateUnavailable, why));
                Vec::new()
            },
        )
    }

    fn prepare(&self, at: usize, facts: &Value, world: &dyn World) -> Result<Lookup, String> {
        let (Admission { applied, caller, .. }, call) = (self.admission, self.admission.call());
        let (fact, values) = (&call.tool().facts()[at], call.values(facts));
        let mut fetch = Fetch { fact: fact.name.clone(), recipe: fact.recipe.clone(), ..Fetch::default() };
        let source = match (&fact.config.tool, &fact.config.url) {
            (Some(name), _) => {
                let tool = applied.tool(name).filter(|tool| tool.effects().contains(&Effect::Read));
                let tool = tool.ok_or_else(|| format!("`{name}` is not an applied read tool"))?;
                let fill = |world: &dyn World| {
                    let filled =
                        fact.config.args.iter().map(|(name, it)| Ok((name.clone(), values.fill(it, world)?)));
                    filled.collect::<Result<Object, String>>()
                };
                let site = applied.site(world);
                let read =
                    Call::admit(tool, caller, fill(world)?, &Proposal::new("", Default::default()), site)
                        .map_err(|refusal| refusal.message)?;
                if read.effect() != Effect::Read {
                    return Err(format!("what it gives `{name}` to run is not a read"));
                }
                let shown =
                    if fact.has_variables { fill(&world::Unexpanded)?.into() } else { read.args().clone() };
                (fetch.tool, fetch.args) = (Some(name.clone()), Some(tool.redact(&shown).unwrap_or(shown)));
                Source::Tool(read.into())
            }
            (None, Some(template)) => {
                let texts = |path: &[String]| values.texts_at(path);
                let hole = |path: &[String]| Ok((path.join("."), texts(path)?.concat().into()));
                let holes = template.holes().map(hole).collect::<Result<Object, String>>()?;
                fetch.url = Some(origin(&template.to_string()));
                fetch.args = (!holes.is_empty()).then(|| holes.into());
                let header =
                    |(name, value): (&String, &String)| Ok((name.clone(), world::expand(value, world)?));
                let headers = fact.config.headers.iter().map(header).collect::<Result<_, String>>()?;
                Source::Get { url: url(template, world, texts)?, headers }
            }
            (None, None) => return Err("it has neither `tool` nor `url`".into()),
        };
        Ok(Lookup { fact: at, source, timeout: fact.timeout(), cache: fact.config.cache, fetch })
    }

    /// Takes a read's answer, and returns whether it gave its fact. `cached` is when a kept one was first
    /// given. `vault` learns all that the answer has to mask, whoever named it first.
    pub fn take(
        &mut self,
        lookup: Lookup,
        outcome: &Outcome,
        cached: Option<Timestamp>,
        vault: Option<&mut Vault>,
    ) -> bool {
        let tool = self.admission.call().tool();
        let (fact, unavailable) = (&tool.facts()[lookup.fact], |why| (Reason::StateUnavailable, why));
        let read = || {
            let result = match (outcome.cause, outcome.result()) {
                (Cause::Answered, Some(result)) => result.get(),
                (Cause::ToolError, _) => {
                    return Err((Reason::TargetMissing, "it was answered with an error".into()));
                }
                (cause, _) if outcome.note.is_empty() => {
                    return Err(unavailable(cause.as_str().replace('_', " ")));
                }
                _ => return Err(unavailable(clip(&outcome.note, 200).into_owned())),
            };
            let value = fact.read(
                result,
                tool.fact_fields().known.get(&fact.name).map_or(&Shape::Opaque, |it| &it.shape),
            )?;
            if result.len() > MAX_FACT_BYTES && value.to_string().len() > MAX_FACT_BYTES {
                return Err(unavailable("it is over 1 MiB; `select` less of it, or give it a `type`".into()));
            }
            if let Some(vault) = vault {
                let masks =
                    if let Source::Tool(read) = &lookup.source { read.tool().masks() } else { &fact.masks };
                let mut masking = Masking { masks, sent: Sent::default(), vault };
                masking.learn(result).map_err(|why| unavailable(why.to_string()))?;
                if vault.finds_secret(&value) {
                    let why = "it holds a secret, which may not be recorded; leave that out with `select` or `type`";
                    return Err(unavailable(why.into()));
                }
            }
            Ok(value)
        };
        let read = read();
        if let Some(result) = outcome.result().filter(|_| read.is_ok()) {
            self.findings.vouched.extend(match &lookup.source {
                Source::Tool(read) if read.tool().config().vouches.is_empty() => Vec::new(),
                // A host's answer too has been put in MCP's form by now.
                Source::Tool(read) => {
                    let root = serde_json::from_str(result.get()).ok().and_then(crate::Selector::root);
                    crate::provenance::vouched(
                        &read.tool().config().vouches,
                        &root.unwrap_or_default(),
                        read.args(),
                    )
                }
                Source::Get { .. } if fact.config.vouches.is_empty() => Vec::new(),
                Source::Get { .. } => {
                    let root = serde_json::from_str(result.get())
                        .ok()
                        .and_then(crate::Selector::root)
                        .unwrap_or_default();
                    crate::provenance::vouched(
                        &fact.config.vouches,
                        &root,
                        lookup.fetch.args.as_ref().unwrap_or(&Value::Null),
                    )
                }
            });
        }
        let failed = read.as_ref().err().map(|(_, why)| why.clone());
        self.findings.is_cached |= cached.is_some();
        self.findings.fetches.push(Fetch { cached, failed, ..lookup.fetch });
        let read = read.map(|value| self.findings.facts.get_or_insert_default()[&fact.name] = value);
        read.map_err(|unread| self.fail(fact, unread)).is_ok()
    }

    fn fail(&mut self, fact: &Fact, (reason, detail): Unread) {
        self.findings.fail(Lack { reason, fact: Some(fact.name.clone()), detail });
    }
}

/// No value can reach beyond its own place in the path or the query.
fn url(
    template: &Template,
    world: &dyn World,
    texts: impl Fn(&[String]) -> Result<Vec<String>, String>,
) -> Result<String, String> {
    template.render_one(world, |path| match &texts(path)?[..] {
        [text] if !text.trim_matches('.').is_empty() => Ok(utf8_percent_encode(text, IN_URL).to_string()),
        _ => Err(format!("`{}` must be one value for a URL, and not empty or only dots", path.join("."))),
    })
}

fn origin(url: &str) -> String {
    let scheme =
        ["http://", "https://"].into_iter().find(|scheme| url.starts_with(scheme)).unwrap_or_default();
    let authority = url[scheme.len()..].split(['/', '?', '#']).next().unwrap_or_default();
    [scheme, authority.rsplit('@').next().unwrap_or_default()].concat()
}
