//! The first half of a decision: admission and policy. It is pure, and runs outside the writer.

use std::sync::Arc;

use serde_json::{Value, value::RawValue};

use crate::{
    Applied, Caller, Reason, Refusal, Ruling, Timestamp, Verdict, World,
    config::Mode,
    json::Object,
    policy::Request,
    text::{clip, suggest},
    tool::{Admitted, Site, Tool},
};

/// What an agent asks for. All of it is untrusted.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub tool: ToolRef,
    pub args: Object,
    /// The MCP method, where it only stands in for the tool: subscribing to a resource is judged as
    /// reading it.
    pub via: Option<&'static str>,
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
        Self { tool: ToolRef::Named(tool.to_owned()), args, via: None }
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

/// An admitted call. Nothing can change it, so what is checked is what is recorded and run.
#[derive(Debug)]
pub struct Call {
    tool: Arc<Tool>,
    args: Value,
    args_json: Box<RawValue>,
    resources: Vec<String>,
    environment: String,
    via: Option<&'static str>,
}

impl Call {
    pub fn tool(&self) -> &Arc<Tool> {
        &self.tool
    }

    /// The normalised arguments: always an object.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// The same, as the text to send.
    pub fn args_json(&self) -> &RawValue {
        &self.args_json
    }

    pub fn resources(&self) -> &[String] {
        &self.resources
    }

    pub fn environment(&self) -> &str {
        &self.environment
    }

    pub fn via(&self) -> Option<&'static str> {
        self.via
    }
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
    pub(crate) ruling: Ruling,
}

pub(crate) enum Matter {
    Admitted(Call),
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
    let call = match admit(applied, caller, proposal, offer, world) {
        Ok(call) => call,
        Err(refusal) => {
            let found = proposal.tool.find(applied);
            let name = found.map_or_else(|| proposal.tool.full_name(applied), |tool| tool.name().to_owned());
            let recorded_args = raw(&refused_args(applied, &name, &proposal.args));
            return Decision {
                recorded_args,
                ..Decision::refuse(applied, caller, Some(&name), refusal, now)
            };
        }
    };
    let subject = applied.subject(caller, &call.tool);
    let request = Request {
        subject,
        resources: &call.resources,
        args: &call.args,
        environment: &call.environment,
        now,
    };
    let ruling = Ruling::of_judgement(applied.policy().judge(&request), &request);
    let recorded_args = call.tool.redact(&call.args).as_ref().and_then(raw);
    Decision {
        applied: applied.clone(),
        caller: caller.clone(),
        now,
        matter: Matter::Admitted(call),
        recorded_args,
        ruling,
    }
}

impl Decision {
    /// The decision on a message that never became a proposal.
    pub fn refuse(
        applied: &Arc<Applied>,
        caller: &Caller,
        named: Option<&str>,
        refusal: Refusal,
        now: Timestamp,
    ) -> Self {
        let matter = Matter::Refused(named.map(|name| clip(name, 200).into_owned()));
        let ruling = Ruling::of_refusal(refusal);
        Self { applied: applied.clone(), caller: caller.clone(), now, matter, recorded_args: None, ruling }
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn ruling(&self) -> &Ruling {
        &self.ruling
    }

    pub(crate) fn call(&self) -> Option<&Call> {
        match &self.matter {
            Matter::Admitted(call) => Some(call),
            Matter::Refused(_) => None,
        }
    }

    /// Whether policy would stop the call and its server is only being observed.
    pub(crate) fn is_observed(&self) -> bool {
        self.ruling.verdict != Verdict::Allow
            && self.ruling.gate() != crate::Gate::Admission
            && self.call().is_some_and(|call| call.tool.mode() == Mode::Observe)
    }
}

fn admit(
    applied: &Applied,
    caller: &Caller,
    proposal: &Proposal,
    offer: Offer,
    world: &dyn World,
) -> Result<Call, Refusal> {
    let tool = match (proposal.tool.find(applied), offer) {
        (Some(tool), Offer::AsApplied) => tool,
        (_, Offer::Unapplied) => {
            let message =
                "this tool is new or has changed, and is withheld until the user runs `sayso apply`";
            return Err(Refusal::new(Reason::ToolWithheld, message));
        }
        (Some(_), Offer::Gone) => {
            return Err(Refusal::new(Reason::UnknownTool, "its server no longer offers this tool"));
        }
        (None, _) => return Err(unknown_tool(applied, caller, &proposal.tool)),
    };
    let Admitted { args, resources, environment } =
        tool.admit(proposal.args.clone(), Site { world, root: &applied.bundle().root })?;
    let args_json =
        raw(&args).ok_or_else(|| Refusal::new(Reason::InvalidArguments, "the arguments are not JSON"))?;
    Ok(Call { tool: tool.clone(), args, args_json, resources, environment, via: proposal.via })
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

fn raw(value: &Value) -> Option<Box<RawValue>> {
    serde_json::value::to_raw_value(value).ok()
}
