//! Proposing a call, and asking after it.

use std::sync::Arc;

use http::StatusCode;
use sayso_core::{
    ActionId, Proposal, Reason, Refusal, State, Step, grant::Grant, json::Object, ledger::Cause,
};
use sayso_runtime::Reply;
use sayso_store::audit;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::{Call, Handled, lookups, no_such_action, shaped, shapes::Action, status_of};
use crate::{
    access::UNKNOWN_TOKEN,
    refused::{Refused, respond},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Proposal)]
struct Proposed {
    /// `server.tool`
    tool: String,
    #[schema(value_type = Option<Object>)]
    args: Option<Object>,
    /// The agent's own words. People are shown them, and no rule reads them.
    justification: Option<String>,
    /// Claims about the tool's facts, such as `{"fact": "instance.cpu", "op": ">", "value": 90}`. The call
    /// runs only if they all hold.
    #[schema(value_type = Option<Vec<Object>>)]
    expect: Option<Vec<Value>>,
}

/// Propose a call
#[utoipa::path(
    post,
    path = "/v1/actions",
    request_body = Proposed,
    params(
        ("Idempotency-Key" = Option<String>, Header, description = "A repeat with this key waits for the first call and gets its answer", min_length = 1, max_length = 255),
        ("Sayso-Run" = Option<String>, Header, description = "The run; only for a host's key"),
        ("Sayso-Step" = Option<String>, Header, description = "`NAME EXECUTION`: another execution of that step is given its writes' answers", pattern = "^[!-~]+ [!-~]+$"),
        ("wait" = Option<u64>, Query, description = "If it needs a person, wait this many seconds and run it once approved", maximum = 300),
    ),
    responses(
        (status = 200, description = "It ran; or, for a hosted tool, here is the permit", body = Action),
        (status = 202, description = "It waits for a person. Once it is approved, propose it again", body = Action),
        (status = 403, description = "Denied", body = ActionOrError),
        (status = 409, description = "In conflict with another call", body = Action),
        (status = 428, description = "Only for a host: a fact comes from one of its tools", body = lookups::Lookup),
        (status = 502, description = "Its outcome is unknown. Do not repeat it", body = Action),
        (status = 503, description = "Nothing ran: its server or the store is down", body = ActionOrError),
        (status = "4XX", description = "A bad request or token", body = ActionOrError),
    ),
)]
pub(super) async fn propose(call: Call<'_>) -> Handled {
    let (caller, hold) = (call.bearer.caller(&call.head.headers)?, call.wait()?);
    let proposal = match call.upload.json().await {
        Ok(body) => proposal(&call, body)
            .map_err(|why| (StatusCode::BAD_REQUEST, Refusal::new(Reason::MalformedMessage, why))),
        Err(error) => {
            let too_large = status_of(&error) == StatusCode::PAYLOAD_TOO_LARGE;
            Err((
                status_of(&error),
                Refusal::new(
                    if too_large { Reason::MessageTooLarge } else { Reason::MalformedMessage },
                    error.to_string(),
                ),
            ))
        }
    };
    match proposal {
        Ok(proposal) => lookups::start(&call, caller, proposal, hold).await,
        Err((status, refusal)) => {
            answer_with(status, &Box::pin(call.runtime().refuse(&caller, None, refusal)).await?)
        }
    }
}

pub(super) fn answer(reply: &Reply) -> Handled {
    answer_with(status_for(reply), reply)
}

fn answer_with(status: StatusCode, reply: &Reply) -> Handled {
    if reply.ruling.reason == Reason::KeyRevoked {
        return Err(Refused::unauthorized(UNKNOWN_TOKEN));
    }
    Ok(respond(status, &Action::of_reply(reply)))
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes a response")]
pub(super) enum ActionOrError<'a> {
    Action(Box<Action<'a>>),
    Error(Refused),
}

fn proposal(call: &Call<'_>, mut body: Value) -> Result<Proposal, String> {
    // Moved across as it was parsed, rather than built again.
    let moved = body.get_mut("args").and_then(Value::as_object_mut).map(std::mem::take);
    let Proposed { tool, args, justification, expect } = shaped(body)?;
    let one = |name| {
        let mut values = call.head.headers.get_all(name).iter().map(|value| value.to_str());
        match (values.next(), values.next()) {
            (None, _) => Ok(None),
            // The IETF draft puts a key in quotes, and most clients do not.
            (Some(Ok(text)), None) => Ok(Some(
                text.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(text).to_owned(),
            )),
            _ => Err(format!("send one {name}, in visible ASCII")),
        }
    };
    let step = |text: String| {
        let (name, execution) =
            text.rsplit_once(' ').ok_or("Sayso-Step is the step's name, a space, and its execution's")?;
        Ok::<_, String>(Step { name: name.into(), execution: execution.into() })
    };
    Ok(Proposal {
        justification,
        key: one("Idempotency-Key")?,
        step: one("Sayso-Step")?.map(step).transpose()?,
        expect: expect.unwrap_or_default(),
        ..Proposal::new(&tool, moved.or(args).unwrap_or_default())
    })
}

fn status_for(reply: &Reply) -> StatusCode {
    match reply.state {
        State::Waiting => StatusCode::ACCEPTED,
        _ if reply.ruling.reason.is_conflict() => StatusCode::CONFLICT,
        State::Denied | State::Rejected | State::Revoked | State::Expired => StatusCode::FORBIDDEN,
        // It was held, and its twin claimed the approval.
        _ if !reply.has_started() => StatusCode::CONFLICT,
        State::Unknown => StatusCode::BAD_GATEWAY,
        _ if reply.outcome.as_ref().is_some_and(|outcome| outcome.cause == Cause::NotSent) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        State::Approved | State::Running | State::Succeeded | State::Failed => StatusCode::OK,
    }
}

/// Look at an action
///
/// A caller sees its own, a grant's holder only those made under that grant, an approver those that they could act on, and a viewer all. Looking runs nothing.
#[utoipa::path(
    get,
    path = "/v1/actions/{id}",
    params(
        ("id" = String, Path),
        ("wait" = Option<u64>, Query, description = "While it is waiting or running, wait up to this many seconds for that to change", maximum = 300),
    ),
    responses((status = 200, description = "How it stands", body = Action), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn show(call: Call<'_>, id: ActionId) -> Handled {
    let (runtime, wait) = (call.runtime(), call.wait()?);
    let status = runtime.status(id).await?.ok_or_else(|| no_such_action(id))?;
    let may_see = match call.bearer.own_caller() {
        Some(caller) => {
            let is_its_own = |grant: &Arc<Grant>| status.decision.leaf.grant == Some(grant.id.to_string());
            status.decision.caller() == &*caller.name && caller.grant.as_ref().is_none_or(is_its_own)
        }
        None => runtime.concerns(call.bearer.approver().as_ref(), id).await?,
    };
    if !may_see {
        return Err(no_such_action(id));
    }
    if matches!(status.state, State::Waiting | State::Running) {
        call.gateway.until_closing(timeout(wait, runtime.wait_while(id, status.state))).await;
    }
    as_it_stands(&call, id).await
}

/// For a token that is known to be allowed to see it.
pub(super) async fn as_it_stands(call: &Call<'_>, id: ActionId) -> Handled {
    let runtime = call.runtime();
    let mut status = runtime.status(id).await?.ok_or_else(|| no_such_action(id))?;
    let (briefing, shows_leaf) = match call.bearer.own_caller() {
        Some(_) => (None, runtime.mask_status(&mut status).await?),
        None => (runtime.briefing(id).await?, true),
    };
    let receipt = runtime.store().read(|tables| {
        let checkpoint = audit::last_checkpoint(tables, runtime.store().signer().public())?;
        checkpoint.map_or(Ok(None), |checkpoint| audit::receipt(tables, status.decision.leaf.seq, checkpoint))
    });
    Ok(respond(StatusCode::OK, &Action::of_status(&status, briefing, receipt.await?.filter(|_| shows_leaf))))
}

#[derive(Serialize, ToSchema)]
struct Tools<'a> {
    tools: Vec<Tool<'a>>,
    /// Whether this token is a host's, which may name runs and run hosted tools.
    host: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Tool<'a> {
    /// `server.tool`
    name: &'a str,
    description: Option<&'a str>,
    #[schema(value_type = Value)]
    input_schema: &'a Value,
    #[schema(value_type = Value)]
    output_schema: &'a Value,
    /// `read` or `write`
    effect: &'a str,
    hosted: bool,
}

/// List the tools that this caller could be allowed
#[utoipa::path(
    get,
    path = "/v1/tools",
    responses((status = 200, description = "With their schemas", body = Tools), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn tools(call: Call<'_>) -> Handled {
    let caller = call.bearer.caller(&call.head.headers)?;
    let shown = call.gateway.tools_for(&caller).await;
    let tools = shown.iter().map(|(tool, definition)| Tool {
        name: tool.name(),
        description: definition["description"].as_str(),
        input_schema: &definition["inputSchema"],
        output_schema: &definition["outputSchema"],
        effect: tool.effect().as_str(),
        hosted: tool.is_hosted(),
    });
    Ok(respond(StatusCode::OK, &Tools { tools: tools.collect(), host: caller.is_host }))
}
