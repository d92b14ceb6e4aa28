//! Judges a call that has [parts](crate::parts).

use serde_json::{Value, json};

use super::{
    Denial, Judgement, Request, Rule, Subject,
    judge::Allowed,
    request::{Attributes, Stage},
    values::{self, Misfits},
};
use crate::{
    Applied, Caller, Timestamp, Verdict,
    config::Effect,
    parts::{self, Part, Weight, What},
    tool::{Tool, agent},
};

type Grounds<'p> = Option<(Vec<&'p Rule>, bool)>;

impl Applied {
    /// One request for each resource, or for each part; the strictest verdict wins.
    pub fn judge(&self, request: &Request<'_>) -> Judgement<'_> {
        if request.parts.is_empty() {
            return self.policy().judge(request);
        }
        let (mut permits, mut asking, mut doubt) = (Vec::new(), Vec::new(), None);
        let (mut args, mut is_vouched) = (request.args.clone(), Vec::new());
        for (at, part) in request.parts.iter().enumerate() {
            let judged = self.judge_part(request, part, &mut args);
            let rules = self.policy().rules();
            is_vouched.push(
                matches!(&judged, Ok(Allowed::Outright(by)) if by.iter().any(|&it| rules[it].vouches())),
            );
            let is_excused = is_vouched.get(part.of.unwrap_or(at)) == Some(&true);
            doubt = doubt.or(part.doubt.clone().filter(|_| !is_excused));
            match (judged, part.weight) {
                (Ok(Allowed::Outright(rules)), Weight::Own) => permits.extend(rules),
                (Ok(Allowed::Outright(_)), _)
                | (Err(Denial::NoPermit(_)), Weight::Named | Weight::Possible) => {}
                (_, Weight::Possible) if is_excused => {}
                (Ok(Allowed::IfApproved(rules)), _) => asking.extend(rules),
                (Err(cause), Weight::Possible) => {
                    let objecting = cause.rules();
                    asking.extend(
                        (0..rules.len())
                            .filter(|&it| objecting.iter().any(|rule| std::ptr::eq(*rule, &rules[it]))),
                    );
                    doubt.get_or_insert_with(|| "it may reach something that policy denies".into());
                }
                (Err(cause), _) => return Judgement::Deny { resource: at, cause },
            }
        }
        match doubt {
            Some(why) => Judgement::Unsure { why, rules: self.policy().numbered(asking) },
            None => self.policy().conclude(permits, asking),
        }
    }

    /// What policy says of a coding agent's reading or writing one file.
    pub fn verdict_on_file(&self, caller: &Caller, file: Part, now: Timestamp) -> Verdict {
        let Some(tool) = self.tool(if file.effect == Effect::Read { agent::READ } else { agent::WRITE })
        else {
            return Verdict::Deny;
        };
        let (resources, environment) =
            ([file.resource.clone()], tool.fixed_environment().unwrap_or_default());
        let request = Request {
            subject: self.subject(caller, tool),
            resources: &resources,
            parts: &[file],
            args: &json!({}),
            facts: None,
            provenance: None,
            environment,
            now,
        };
        match self.judge(&request) {
            Judgement::Allow(_) => Verdict::Allow,
            Judgement::Ask(_) | Judgement::Unsure { .. } => Verdict::Ask,
            Judgement::Deny { .. } => Verdict::Deny,
        }
    }

    /// For learning: each part, or else each resource, with the tool that it is judged as and its [permits](super::Policy::permits).
    pub(crate) fn grounds<'a>(
        &'a self,
        request: &Request<'a>,
    ) -> Vec<(Option<&'a Part>, &'a Tool, Grounds<'a>)> {
        let (policy, mut args) = (self.policy(), request.args.clone());
        let of_resource = |resource| {
            let numbers =
                policy.index.find(&request.subject.scope(&request.subject.actions(), Some(resource)));
            let (context, misfits) = request.context(&policy.numbered(numbers.clone()));
            policy.permits(&request.subject.stage(resource).ok()?, &numbers, &context, &misfits)
        };
        let whole = request
            .resources
            .iter()
            .filter(|_| request.parts.is_empty())
            .map(|it| (None, request.subject.tool, of_resource(it)));
        let of_part = |part| {
            let grounds = self.with_part(request, part, &mut args, |stage, numbers, context, misfits| {
                policy.permits(stage, numbers, context, misfits)
            });
            (Some(part), self.tool_of(request.subject.tool, part), grounds.ok().flatten())
        };
        whole.chain(request.parts.iter().map(of_part)).collect()
    }

    fn judge_part(
        &self,
        request: &Request<'_>,
        part: &Part,
        args: &mut Value,
    ) -> Result<Allowed, Denial<'_>> {
        self.with_part(request, part, args, |stage, numbers, context, misfits| {
            self.policy().judge_one(stage, numbers, context, (misfits, request.facts.is_some()))
        })?
    }

    /// Those of its tool, and of the tools that its parts are judged as.
    pub(crate) fn labels_of<'a>(
        &'a self,
        own: &'a Tool,
        parts: &'a [Part],
    ) -> impl Iterator<Item = &'a String> {
        parts
            .iter()
            .map(move |part| self.tool_of(own, part))
            .chain([own])
            .flat_map(|tool| &tool.config().labels)
    }

    fn tool_of<'a>(&'a self, own: &'a Tool, part: &Part) -> &'a Tool {
        // A coding agent's files and addresses are judged alike, whichever of its tools reaches them.
        let other = match (&part.what, part.effect) {
            (What::File(_), Effect::Read) => Some(agent::READ),
            (What::File(_), Effect::Write) => Some(agent::WRITE),
            (What::Address, _) => Some(agent::FETCH),
            _ => None,
        };
        other.filter(|_| own.is_agent()).and_then(|name| self.tool(name)).map_or(own, |it| it)
    }

    /// Makes a part's request. `args` is a copy of the call's, to work in.
    fn with_part<T>(
        &self,
        request: &Request<'_>,
        part: &Part,
        args: &mut Value,
        judge: impl FnOnce(&Stage, &[usize], &Attributes, &Misfits<'_>) -> T,
    ) -> Result<T, Denial<'_>> {
        let (own, policy) = (request.subject.tool, self.policy());
        let tool = self.tool_of(own, part);
        let name = tool.split().map_or("", |(name, ..)| name);
        let origin =
            part.of.and_then(|at| request.parts.get(at)).filter(|_| !matches!(part.what, What::Command(_)));
        let routed = (tool.name() != own.name()).then(|| json!({ name: part.resource }));
        if routed.is_none() {
            args[name] = origin.unwrap_or(part).resource.clone().into();
        }
        let effect = if tool.effects().len() > 1 { part.effect } else { tool.effect() };
        let subject = Subject { tool, effect, ..request.subject };
        let untraced = request.provenance.filter(|_| routed.is_some()).map(|it| it.untraced(tool));
        let provenance = untraced.as_ref().or(request.provenance);
        let request = Request { subject, args: routed.as_ref().unwrap_or(args), provenance, ..*request };
        let numbers = policy.index.find(&subject.scope(&subject.actions(), Some(&part.resource)));
        let rules = policy.numbered(numbers.clone());
        let (mut context, misfits) = request.context(&rules);
        let is_read = |key: &str| rules.iter().any(|rule| rule.reads_key(key));
        let shapes = parts::details(tool);
        for (key, detail) in
            origin.into_iter().chain([part]).filter_map(Part::detail).filter(|(key, _)| is_read(key))
        {
            context.extend(
                shapes.known.get(key).and_then(|it| values::whole(&it.shape, &detail)).map(|it| (key, it)),
            );
        }
        let stage = subject.stage(&part.resource).map_err(|error| Denial::Failed { rule: None, error })?;
        Ok(judge(&stage, &numbers, &context, &misfits))
    }
}

impl<'p> Denial<'p> {
    fn rules(&self) -> Vec<&'p Rule> {
        match self {
            Self::Forbidden(rules) | Self::NoPermit(rules) => rules.clone(),
            Self::Failed { rule, .. } => Vec::from_iter(*rule),
            Self::Misfit { rule, .. } => vec![rule],
        }
    }
}
