//! The first half of a decision: admission and policy. It is pure, and runs outside the writer.

use std::sync::Arc;

use serde_json::{Value, value::RawValue};

use crate::{
    Applied, Call, Caller, Reason, Refusal, Ruling, Timestamp, World,
    json::Object,
    text::{clip, suggest},
    tool::{Site, Tool},
};

/// What an agent asks for. All of it is untrusted.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub tool: ToolRef,
    pub args: Object,
    /// The MCP method, where it only stands in for the tool: subscribing to a resource is judged as
    /// reading it.
    pub via: Option<&'static str>,
    /// The agent's own words. They are recorded and shown to people, and no rule reads them.
    pub justification: Option<String>,
    /// Claims about the world, for the call to run only if they hold.
    pub expect: Vec<Value>,
    /// An idempotency key.
    pub key: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ToolRef {
    /// `server.tool`
    Named(String),
    /// As an MCP client sees it, on a door that exposes `only` one server, or all.
    Exposed { only: Option<Arc<str>>, name: String },
}

impl Proposal {
    pub fn new(tool: &str, args: Object) -> Self {
        Self::of(ToolRef::Named(tool.to_owned()), args)
    }

    pub fn of(tool: ToolRef, args: Object) -> Self {
        Self { tool, args, via: None, justification: None, expect: Vec::new(), key: None }
    }
}

impl ToolRef {
    pub fn find<'a>(&self, applied: &'a Applied) -> Option<&'a Arc<Tool>> {
        match self {
            Self::Named(name) => applied.tool(name),
            Self::Exposed { only, name } => applied.exposed_tool(only.as_deref(), name),
        }
    }

    /// The `server.tool` that it would be.
    pub fn full_name(&self, applied: &Applied) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Exposed { only, name } => {
                match (applied.sole_server(only.as_deref()), name.split_once("__")) {
                    (Some(server), _) => format!("{server}.{name}"),
                    (None, Some((server, tool))) => format!("{server}.{tool}"),
                    (None, None) => name.clone(),
                }
            }
        }
    }
}

/// How a tool's server now stands to what was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// It agrees, or is down and so cannot disagree.
    AsApplied,
    /// It offers the tool with a schema that nobody has applied.
    Unapplied,
    Gone,
}

/// What policy says of one proposal. Only [`decide`] and [`Decision::refuse`] make one, and it
/// counts for nothing until it is [committed](crate::ledger::commit).
pub struct Decision {
    pub(crate) applied: Arc<Applied>,
    pub(crate) caller: Caller,
    pub(crate) now: Timestamp,
    pub(crate) matter: Matter,
    /// The arguments as evidence may hold them, where that is not the call's own text.
    pub(crate) recorded_args: Option<Box<RawValue>>,
    pub(crate) justification: Option<String>,
    pub(crate) expect: Vec<Value>,
    pub(crate) ruling: Ruling,
}

pub(crate) enum Matter {
    Admitted(Box<Call>),
    /// With the tool or method that it named, if it got that far.
    Refused(Option<String>),
}

pub fn decide(
    applied: &Arc<Applied>,
    caller: &Caller,
    proposal: &Proposal,
    offer: Offer,
    world: &dyn World,
    now: Timestamp,
) -> Decision {
    let decision = match admit(applied, caller, proposal, offer, world) {
        Ok(call) => {
            let request = call.request(applied.subject(caller, call.tool()), now);
            let ruling = Ruling::of_judgement(applied.policy().judge(&request), &request);
            let recorded_args = call.tool().redact(call.args()).as_ref().and_then(raw);
            Decision {
                recorded_args,
                ..Decision::new(applied, caller, Matter::Admitted(call.into()), ruling, now)
            }
        }
        Err(refusal) => {
            let found = proposal.tool.find(applied);
            let name = found.map_or_else(|| proposal.tool.full_name(applied), |tool| tool.name().to_owned());
            let recorded_args = raw(&refused_args(applied, &name, &proposal.args));
            Decision { recorded_args, ..Decision::refuse(applied, caller, Some(&name), refusal, now) }
        }
    };
    Decision { justification: proposal.justification.clone(), expect: proposal.expect.clone(), ..decision }
}

impl Decision {
    fn new(applied: &Arc<Applied>, caller: &Caller, matter: Matter, ruling: Ruling, now: Timestamp) -> Self {
        let (applied, caller) = (applied.clone(), caller.clone());
        Self {
            applied,
            caller,
            now,
            matter,
            recorded_args: None,
            justification: None,
            expect: Vec::new(),
            ruling,
        }
    }

    /// The decision on a message that never became a proposal.
    pub fn refuse(
        applied: &Arc<Applied>,
        caller: &Caller,
        named: Option<&str>,
        refusal: Refusal,
        now: Timestamp,
    ) -> Self {
        let matter = Matter::Refused(named.map(|name| clip(name, 200).into_owned()));
        Self::new(applied, caller, matter, Ruling::of_refusal(refusal), now)
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn ruling(&self) -> &Ruling {
        &self.ruling
    }

    /// None if it was refused at admission.
    pub fn call(&self) -> Option<&Call> {
        match &self.matter {
            Matter::Admitted(call) => Some(call),
            Matter::Refused(_) => None,
        }
    }
}

fn admit(
    applied: &Applied,
    caller: &Caller,
    proposal: &Proposal,
    offer: Offer,
    world: &dyn World,
) -> Result<Call, Refusal> {
    match (proposal.tool.find(applied), offer) {
        (Some(tool), _) if tool.is_hosted() && !caller.is_host => Err(Refusal::new(
            Reason::UnknownTool,
            "this tool runs in a host program, and needs a key made with `--host`",
        )),
        (Some(tool), Offer::AsApplied) => {
            Call::admit(tool, caller, proposal, Site { world, root: &applied.bundle().root })
        }
        (_, Offer::Unapplied) => {
            let message =
                "this tool is new or has changed, and is withheld until the user runs `sayso apply`";
            Err(Refusal::new(Reason::ToolWithheld, message))
        }
        (Some(_), Offer::Gone) => {
            Err(Refusal::new(Reason::UnknownTool, "its server no longer offers this tool"))
        }
        (None, _) => Err(unknown_tool(applied, caller, &proposal.tool)),
    }
}

fn unknown_tool(applied: &Applied, caller: &Caller, wanted: &ToolRef) -> Refusal {
    let shown = applied.tools().filter(|tool| !tool.is_built_in() && applied.shows(caller, tool, None));
    let (name, help) = match wanted {
        ToolRef::Named(name) => (name, suggest(name, shown.map(|tool| tool.name()))),
        ToolRef::Exposed { only, name } => {
            let here = shown.filter(|tool| only.as_deref().is_none_or(|only| only == tool.server()));
            (
                name,
                suggest(
                    name,
                    here.map(|tool| applied.exposed_name(only.as_deref(), tool.server(), tool.own_name())),
                ),
            )
        }
    };
    let help = match applied.is_unreached(&wanted.full_name(applied)) {
        true => {
            "its server has not been reached, or its tools are not applied; the user can run `sayso apply`"
                .into()
        }
        false => help.unwrap_or("list the tools to see what there is".into()),
    };
    Refusal::new(Reason::UnknownTool, format!("there is no tool `{}`; {help}", clip(name, 100)))
}

/// In a call that was refused, a secret may be under any name, so only the names are kept.
fn refused_args(applied: &Applied, tool: &str, args: &Object) -> Value {
    let has_secret = |table: &crate::config::ToolConfig| table.args.values().any(|arg| arg.secret);
    let may_hold_secret = match applied.tool(tool) {
        Some(tool) => has_secret(tool.config()),
        None => applied.config().tools.values().any(has_secret),
    };
    let kept = |(name, value): (&String, &Value)| {
        (name.clone(), if may_hold_secret { "[not recorded]".into() } else { value.clone() })
    };
    Value::Object(args.iter().map(kept).collect())
}

pub(crate) fn raw(value: &Value) -> Option<Box<RawValue>> {
    serde_json::value::to_raw_value(value).ok()
}
