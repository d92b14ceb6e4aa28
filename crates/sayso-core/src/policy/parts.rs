//! Judges a call that has [parts](crate::parts).

use serde_json::{Value, json};

use super::{
    Denial, Judgement, Request, Rule, Subject,
    judge::Allowed,
    values::{self, Misfits},
};
use crate::{
    Applied, Caller, Timestamp, Verdict,
    config::Effect,
    parts::{self, Part, Weight, What},
    tool::{Tool, agent},
};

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
            environment,
            now,
        };
        match self.judge(&request) {
            Judgement::Allow(_) => Verdict::Allow,
            Judgement::Ask(_) | Judgement::Unsure { .. } => Verdict::Ask,
            Judgement::Deny { .. } => Verdict::Deny,
        }
    }

    /// `args` is a copy of the call's, to work in.
    fn judge_part(
        &self,
        request: &Request<'_>,
        part: &Part,
        args: &mut Value,
    ) -> Result<Allowed, Denial<'_>> {
        let (own, policy) = (request.subject.tool, self.policy());
        // A coding agent's files and addresses are judged alike, whichever of its tools reaches them.
        let other = match (&part.what, part.effect) {
            (What::File(_), Effect::Read) => Some(agent::READ),
            (What::File(_), Effect::Write) => Some(agent::WRITE),
            (What::Address, _) => Some(agent::FETCH),
            _ => None,
        };
        let tool: &Tool =
            other.filter(|_| own.is_agent()).and_then(|name| self.tool(name)).map_or(own, |it| it);
        let name = tool.split().map_or("", |(name, ..)| name);
        let origin =
            part.of.and_then(|at| request.parts.get(at)).filter(|_| !matches!(part.what, What::Command(_)));
        let routed = (tool.name() != own.name()).then(|| json!({ name: part.resource }));
        if routed.is_none() {
            args[name] = origin.unwrap_or(part).resource.clone().into();
        }
        let effect = if tool.effects().len() > 1 { part.effect } else { tool.effect() };
        let subject = Subject { tool, effect, ..request.subject };
        let request = Request { subject, args: routed.as_ref().unwrap_or(args), ..*request };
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
        policy.judge_one(&stage, &numbers, &context, (&misfits as &Misfits<'_>, request.facts.is_some()))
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
