//! The first half of a decision: admission and policy. It is pure, and runs outside the writer.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, value::RawValue};

use crate::{
    Applied, Call, Caller, Proposal, Reason, Refusal, Ruling, STANDING_RUN, Template, Timestamp, ToolRef,
    Verdict, World,
    config::ToolConfig,
    facts::{self, Claim, Findings, Lack},
    json::Object,
    ledger::{locks::Seen, memory::Memory},
    membrane::Vault,
    parts::quote,
    policy::Request,
    provenance::{Provenance, RUN},
    text::{clip, quoted, suggest},
    tool::{MAX_RESOURCES, Tool, Values},
};

/// How a tool's server now stands to what was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// It agrees, or is down and so cannot disagree.
    AsApplied,
    /// It offers the tool with a schema that nobody has applied.
    Unapplied,
    Gone,
    /// It is a model, and this is not the model boundary.
    Elsewhere,
}

/// A proposal that has become one checked call. Only [`admit`] makes one.
pub struct Admission {
    pub(crate) applied: Arc<Applied>,
    pub(crate) caller: Caller,
    call: Box<Call>,
    justification: Option<String>,
    claims: Vec<Claim>,
    recalled: Option<Box<Recalled>>,
}

/// What a call's run remembers of it.
pub struct Recalled {
    pub provenance: Provenance,
    /// Each in its one spelling, for an approval to vouch for.
    pub targets: Vec<String>,
    pub memory: Memory,
}

/// What policy says of one proposal. Only this module makes one, and it counts for nothing until it
/// is [committed](crate::ledger::commit).
pub struct Decision {
    pub(crate) applied: Arc<Applied>,
    pub(crate) caller: Caller,
    pub(crate) now: Timestamp,
    pub(crate) matter: Matter,
    /// The arguments as evidence may hold them, where that is not the call's own text.
    pub(crate) recorded_args: Option<Box<RawValue>>,
    pub(crate) justification: Option<String>,
    pub(crate) claims: Vec<Claim>,
    pub(crate) findings: Findings,
    pub(crate) locks: Option<Seen>,
    pub(crate) recalled: Option<Box<Recalled>>,
    pub(crate) ruling: Ruling,
    /// Whether `ruling` only stands in, since the facts were not fetched.
    pub(crate) is_premature: bool,
}

pub(crate) enum Matter {
    Admitted(Box<Call>),
    /// With the tool or method that it named, if it got that far.
    Refused(Option<String>),
}

/// What stands behind the handles in a proposal.
#[derive(Clone, Copy)]
pub enum Handles<'a> {
    /// Its run's values. With none, nothing is a handle. Those of the second list stand for themselves: the user typed them.
    Of(Option<&'a Vault>, &'a [String]),
    /// It has real values in their place, as in a policy's test.
    AlreadyReal,
}

/// The call, or else the decision that refuses it.
pub fn admit(
    applied: &Arc<Applied>,
    caller: &Caller,
    proposal: &Proposal,
    (offer, handles): (Offer, Handles<'_>),
    world: &dyn World,
    now: Timestamp,
) -> Result<Admission, Box<Decision>> {
    let admitted = tool_for(applied, caller, proposal, offer).and_then(|tool| {
        if !tool.config().binds.is_empty() && &*caller.run == STANDING_RUN {
            let why = "this tool sets a value of its run, and the standing run is shared; the host must name a run, as with `--run` or `Sayso-Run`";
            return Err(Refusal::new(Reason::NeedsRun, why));
        }
        let invalid = |message| Refusal::new(Reason::InvalidArguments, message);
        let mut args = proposal.args.clone();
        let mut added = tool.take_added(&mut args).map_err(invalid)?;
        added.expect.extend(proposal.expect.iter().cloned());
        let vault = match handles {
            Handles::Of(vault, typed) => tool.unmask(&mut args, (vault, typed)).map(|()| vault)?,
            Handles::AlreadyReal => None,
        };
        let call = Call::admit(tool, caller, args, proposal, applied.site(world))?;
        tool.check_needed(call.args()).map_err(invalid)?;
        Ok(Admission {
            call: call.into(),
            recalled: None,
            claims: Claim::parse_all(&added.expect, vault).map_err(invalid)?,
            justification: added.justification.or_else(|| proposal.justification.clone()),
            applied: applied.clone(),
            caller: caller.clone(),
        })
    });
    admitted.map_err(|refusal| {
        let found = proposal.tool.find(applied);
        let name = found.map_or_else(|| proposal.tool.full_name(applied), |tool| tool.name().to_owned());
        Box::new(Decision {
            recorded_args: raw(&refused_args(applied, &name, &proposal.args)),
            justification: proposal.justification.clone(),
            ..Decision::refuse(applied, caller, Some(&name), refusal, now)
        })
    })
}

impl Admission {
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn version(&self) -> u64 {
        self.applied.version()
    }

    /// Whether there are facts to fetch or locks to wait for, and some facts could get it past policy.
    pub fn needs_state(&self, now: Timestamp) -> bool {
        let tool = self.call.tool();
        (tool.has_locks() || !tool.facts().is_empty()) && self.rule(None, now).is_none()
    }

    /// Whether its locks can be named only once its facts are in.
    pub fn locks_need_facts(&self) -> bool {
        let tool = self.call.tool();
        tool.locks().iter().flat_map(Template::holes).any(|path| Values::fact_path(tool, path).is_some())
    }

    /// In order, each once.
    pub fn lock_names(&self, findings: &Findings, world: &dyn World) -> Result<Vec<String>, Lack> {
        let (values, mut names) =
            (self.call.values(findings.facts.as_ref().unwrap_or(&Value::Null)), BTreeSet::new());
        for template in self.call.tool().locks() {
            let rendered = template.render(world, MAX_RESOURCES, |path| values.texts_at(path));
            names.extend(rendered.map_err(|why| Lack::of_lock(Reason::StateUnavailable, why))?);
        }
        Ok(names.into_iter().collect())
    }

    /// Notes which of its claims are about masked values.
    pub fn note_masking(&mut self, findings: &Findings, vault: &mut Vault) {
        let (Some(facts), masks) = (&findings.facts, self.call.tool().masks()) else { return };
        self.claims.iter_mut().for_each(|claim| claim.note_masking(facts, masks, vault));
    }

    pub fn recall(&mut self, recalled: Recalled) {
        self.recalled = Some(recalled.into());
    }

    /// `locks` are its locks as they were before `findings` were fetched.
    pub fn decide(self, findings: Findings, locks: Option<Seen>, now: Timestamp) -> Decision {
        let facts = findings.facts.as_ref().or(self.call.tool().facts().is_empty().then_some(&Value::Null));
        let ruling = findings.lack.as_ref().map(Lack::ruling).or_else(|| self.rule(facts, now));
        let Self { applied, caller, call, justification, claims, recalled } = self;
        Decision {
            recorded_args: call.tool().redact(call.args()).as_ref().and_then(raw),
            is_premature: ruling.is_none(),
            ruling: ruling
                .unwrap_or_else(|| Ruling::deny(Reason::StateUnavailable, "its facts were not fetched.")),
            matter: Matter::Admitted(call),
            applied,
            caller,
            now,
            justification,
            claims,
            findings,
            locks,
            recalled,
        }
    }

    fn rule(&self, facts: Option<&Value>, now: Timestamp) -> Option<Ruling> {
        let request = self.call.request(self.applied.subject(&self.caller, self.call.tool()), facts, now);
        let provenance = self.recalled.as_ref().map(|it| &it.provenance);
        let mut ruling = facts::rule(&self.applied, &Request { provenance, ..request }, &self.claims)?;
        let has_memory = provenance.is_some_and(|it| !(it.run.labels.is_empty() && it.run.values.is_empty()));
        let mut lasting =
            self.applied.policy().rules().iter().filter(|rule| {
                rule.paths_under(RUN).any(|path| path.first().is_none_or(|it| it != "succeeded"))
            });
        if has_memory
            && ruling.verdict == Verdict::Deny
            && lasting.any(|rule| {
                ruling.rules.iter().any(|id| id == rule.id()) || ruling.message.contains(&quoted([rule.id()]))
            })
        {
            let whose = self.recalled.as_ref().map_or(&self.caller, |it| it.memory.labelled());
            let (run, caller) = (quote(&whose.run), quote(&whose.name));
            ruling.message += &format!(
                " This run's labels and values last until the user ends it, with `sayso runs end {run} --caller {caller}`."
            );
        }
        Some(ruling)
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
        Self {
            applied: applied.clone(),
            caller: caller.clone(),
            now,
            matter: Matter::Refused(named.map(|name| clip(name, 200).into_owned())),
            recorded_args: None,
            justification: None,
            claims: Vec::new(),
            findings: Findings::default(),
            locks: None,
            recalled: None,
            ruling: Ruling::of_refusal(refusal),
            is_premature: false,
        }
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn ruling(&self) -> &Ruling {
        &self.ruling
    }

    /// Its run's. None if no rule or tool has a use for one.
    pub fn memory(&self) -> Option<&Memory> {
        self.recalled.as_ref().map(|it| &it.memory)
    }

    /// None if it was refused at admission.
    pub fn call(&self) -> Option<&Call> {
        match &self.matter {
            Matter::Admitted(call) => Some(call),
            Matter::Refused(_) => None,
        }
    }
}

fn tool_for<'a>(
    applied: &'a Applied,
    caller: &Caller,
    proposal: &Proposal,
    offer: Offer,
) -> Result<&'a Arc<Tool>, Refusal> {
    match (proposal.tool.find(applied), offer) {
        (Some(tool), _) if tool.is_hosted() && !caller.is_host => Err(Refusal::new(
            Reason::UnknownTool,
            "this tool runs in a host program, and needs a key made with `--host`",
        )),
        (Some(tool), Offer::AsApplied) => Ok(tool),
        (_, Offer::Unapplied) => {
            let message =
                "this tool is new or has changed, and is withheld until the user runs `sayso apply`";
            Err(Refusal::new(Reason::ToolWithheld, message))
        }
        (Some(_), Offer::Elsewhere) => {
            Err(Refusal::new(Reason::UnknownTool, "this is a model; call it at /v1/chat/completions"))
        }
        (Some(_), Offer::Gone) => {
            Err(Refusal::new(Reason::UnknownTool, "its server no longer offers this tool"))
        }
        (None, _) => Err(unknown_tool(applied, caller, &proposal.tool)),
    }
}

fn unknown_tool(applied: &Applied, caller: &Caller, wanted: &ToolRef) -> Refusal {
    let shown = applied
        .tools()
        .filter(|tool| !tool.is_built_in() && tool.model().is_none() && applied.shows(caller, tool, None));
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
    let may_hold_secret = match applied.tool(tool) {
        Some(tool) => tool.config().has_secret(),
        None => applied.config().tools.values().any(ToolConfig::has_secret),
    };
    let kept = |(name, value): (&String, &Value)| {
        (name.clone(), if may_hold_secret { "[not recorded]".into() } else { value.clone() })
    };
    Value::Object(args.iter().map(kept).collect())
}

pub(crate) fn raw(value: &Value) -> Option<Box<RawValue>> {
    serde_json::value::to_raw_value(value).ok()
}
