//! Turns the requests that reach a server into proposals.

use sayso_core::{
    Proposal, ToolRef,
    json::Object,
    text::clip,
    tool::{GET_PROMPT, READ_RESOURCE},
};
use serde_json::Value;

use super::{Gateway, Handled, forward::Forward, not_found, parking, replies, turn::Turn};
use crate::wire::{Answer, code, incoming::Request};

pub(super) const COMPLETE: &str = "completion/complete";
pub(super) const SUBSCRIBE: &str = "resources/subscribe";

impl Gateway {
    pub(super) async fn call_tool(&self, turn: &mut Turn, mut request: Request) -> Handled {
        parking::check_not_stale(&request)?;
        let name = request.text_param("name")?.to_owned();
        let args = match request.params.swap_remove("arguments") {
            Some(Value::Object(args)) => args,
            Some(Value::Null) | None => Object::new(),
            Some(_) => {
                return Err(request.reject(code::INVALID_PARAMS, "`arguments` must be an object").into());
            }
        };
        let proposal =
            Proposal { tool: ToolRef::Exposed { only: turn.session.only.clone(), name }, args, via: None };
        Ok(self.propose(turn, proposal, request).await)
    }

    /// Reading a resource or getting a prompt. Subscribing to one, or completing its arguments, is
    /// judged as that too, since either tells of its contents.
    pub(super) async fn read(&self, turn: &mut Turn, request: Request) -> Handled {
        parking::check_not_stale(&request)?;
        let via = [COMPLETE, SUBSCRIBE].into_iter().find(|method| *method == request.method);
        let (subject, is_prompt) = match via {
            Some(COMPLETE) => (request.param("ref").clone(), request.param("ref")["type"] == "ref/prompt"),
            _ => (Value::Object(request.params.clone()), request.method == GET_PROMPT),
        };
        let key = if is_prompt { "name" } else { "uri" };
        let name = subject[key]
            .as_str()
            .ok_or_else(|| request.reject(code::INVALID_PARAMS, format!("`{key}` must be a string")))?;
        let owner = if is_prompt {
            self.prompt_owner(&turn.session, name).await
        } else {
            self.resource_owner(&turn.session, name).await
        };
        let (server, own_name) = owner.map_err(|why| {
            let code =
                if is_prompt || turn.stateless { code::INVALID_PARAMS } else { code::RESOURCE_NOT_FOUND };
            let mut rejection = not_found(&request, code, format!("`{}` {why}", clip(name, 200)));
            rejection.data.insert(key.into(), name.into());
            rejection
        })?;
        let mut args = Object::from_iter([(key.to_owned(), own_name.into())]);
        args.extend(
            subject
                .get("arguments")
                .filter(|_| request.method == GET_PROMPT)
                .map(|it| ("arguments".into(), it.clone())),
        );
        let tool = ToolRef::Named(format!("{server}.{}", if is_prompt { GET_PROMPT } else { READ_RESOURCE }));
        Ok(self.propose(turn, Proposal { tool, args, via }, request).await)
    }

    pub(super) async fn propose(&self, turn: &mut Turn, proposal: Proposal, request: Request) -> Answer {
        let session = turn.session.clone();
        let mut forward = Forward::new(self, turn, request.params);
        let reply = self.runtime.call(&session.caller, &proposal, &mut forward).await;
        let is_typed = forward.result_is_typed;
        replies::word(reply, turn, &request.method, is_typed)
    }
}
