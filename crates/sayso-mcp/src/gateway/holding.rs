//! Holds a call while a person decides. Only a caller that is still there claims an approval.

use std::time::Duration;

use sayso_core::{
    ActionId, Approver, ApproverSource, Proposal, State,
    json::Object,
    ledger::review::{Act, Review},
    text::{clip, visible},
};
use sayso_runtime::{Reply, StoreError};
use serde_json::{Value, json};
use tokio::time::{Instant, interval, sleep_until};

use super::{Gateway, turn::Turn};

/// How long a call is held once its user has gone to the approval page.
const AT_THE_PAGE: Duration = Duration::from_secs(45);
/// A form is no place for more, and nobody may approve what they were not shown.
const MAX_FORM: usize = 4000;

impl Gateway {
    /// Makes the call, and if it asks, waits up to `hold` for a person and then makes it again.
    pub(super) async fn call_and_hold(
        &self,
        turn: &mut Turn,
        proposal: &Proposal,
        params: &mut Object,
        hold: Duration,
    ) -> Result<Reply, StoreError> {
        let reply = self.call_once(turn, proposal, params).await?;
        if reply.state != State::Waiting {
            return Ok(reply);
        }
        Box::pin(self.hold(turn, proposal, params, hold, reply)).await
    }

    async fn hold(
        &self,
        turn: &mut Turn,
        proposal: &Proposal,
        params: &mut Object,
        hold: Duration,
        mut reply: Reply,
    ) -> Result<Reply, StoreError> {
        let at_the_page = self.offer_to_user(turn, params, reply.id).await?;
        let deadline = Instant::now() + if at_the_page { hold.max(AT_THE_PAGE) } else { hold };
        let token = params.get("_meta").map_or(Value::Null, |meta| meta["progressToken"].clone());
        while reply.state == State::Waiting {
            let state = self.wait_for_person(turn, reply.id, deadline, &token).await?;
            if at_the_page && state != State::Waiting && !turn.stateless {
                turn.notify("notifications/elicitation/complete", &json!({ "elicitationId": reply.id }));
            }
            if turn.has_left() || state == State::Waiting {
                break;
            }
            reply = self.after_the_wait(turn, proposal, params, reply, state).await?;
            // As when the clock has gone back, and the approval is not good yet.
            if Instant::now() >= deadline || reply.ruling.reason == sayso_core::Reason::ApprovalNotYetValid {
                break;
            }
        }
        Ok(reply)
    }

    /// What becomes of a waiting call once its request has come to `state`.
    pub(super) async fn after_the_wait(
        &self,
        turn: &mut Turn,
        proposal: &Proposal,
        params: &mut Object,
        waiting: Reply,
        state: State,
    ) -> Result<Reply, StoreError> {
        // With a key, the same call again gets the answer of whoever claimed it.
        let is_claimed = matches!(state, State::Running | State::Succeeded | State::Failed | State::Unknown);
        if state == State::Approved || is_claimed && waiting.is_keyed {
            return self.call_once(turn, proposal, params).await;
        }
        self.runtime.overtaken(&turn.session.caller, proposal, waiting).await
    }

    async fn wait_for_person(
        &self,
        turn: &mut Turn,
        id: ActionId,
        deadline: Instant,
        token: &Value,
    ) -> Result<State, StoreError> {
        let (mut decided, mut ticks) =
            (std::pin::pin!(self.runtime.wait_while(id, State::Waiting)), interval(Duration::from_secs(1)));
        loop {
            tokio::select! {
                biased;
                state = &mut decided => return Ok(state?.unwrap_or(State::Expired)),
                () = sleep_until(deadline) => return Ok(State::Waiting),
                () = turn.cancelled() => return Ok(State::Waiting),
                () = turn.sink().closed() => return Ok(State::Waiting),
                () = self.closing.cancelled() => return Ok(State::Waiting),
                _ = ticks.tick(), if !token.is_null() => {
                    // Progress must grow, and the tool's own comes after this. So it stays near zero.
                    turn.held_ticks += 1;
                    let (progress, message) = (f64::from(turn.held_ticks) / 1e6, format!("waiting for a person to approve {id}"));
                    turn.notify("notifications/progress", &json!({ "progressToken": token, "progress": progress, "message": message }));
                }
            }
        }
    }

    /// Puts the request before the client's own user, where the config and the client allow.
    /// Returns whether they have gone to the approval page.
    async fn offer_to_user(
        &self,
        turn: &mut Turn,
        params: &mut Object,
        id: ActionId,
    ) -> Result<bool, StoreError> {
        let (applied, elicitation) = (self.runtime.applied(), turn.capabilities["elicitation"].clone());
        let trusted = applied
            .config()
            .callers
            .get(&*turn.session.caller.name)
            .and_then(|caller| caller.form_approver.clone());
        let takes_forms =
            elicitation.as_object().is_some_and(|modes| modes.is_empty() || modes.contains_key("form"));
        if let Some(name) = trusted.filter(|_| takes_forms)
            && let Some(message) = self.describe(id).await?
        {
            let field = json!({ "type": "boolean", "title": "Approve this call", "default": false });
            let form = json!({ "message": message, "requestedSchema": { "type": "object", "properties": { "approve": field }, "required": ["approve"] } });
            let answer = self.elicit(turn, params, form).await;
            let act = match answer["action"].as_str() {
                Some("accept") if answer["content"]["approve"] == true => Act::Approve,
                Some("accept" | "decline") => Act::Reject,
                _ => return Ok(false),
            };
            let approver = Approver { name, source: ApproverSource::Form, key: None };
            if let Err(refused) =
                self.runtime.review(&approver, Review { id, act, note: None, shown: None }).await?
            {
                log::warn!("the answer to the form for {id} did not count: {refused}");
            }
        } else if let Some(url) =
            applied.config().approval_url.as_ref().filter(|_| elicitation["url"].is_object())
        {
            let url = url.replace("{id}", &id.to_string());
            let mut page = json!({ "mode": "url", "url": url, "message": format!("The call {id} needs a person's approval.") });
            if !turn.stateless {
                page["elicitationId"] = json!(id);
            }
            return Ok(self.elicit(turn, params, page).await["action"] == "accept");
        }
        Ok(false)
    }

    async fn elicit(&self, turn: &mut Turn, params: &mut Object, request: Value) -> Value {
        let answer = self.ask_client(turn, params, "elicitation/create", request).await;
        answer.ok().and_then(|answer| serde_json::from_str(&answer).ok()).unwrap_or_default()
    }

    /// The whole call, or None if it is too long for a form.
    async fn describe(&self, id: ActionId) -> Result<Option<String>, StoreError> {
        let Some(briefing) = self.runtime.briefing(id).await? else { return Ok(None) };
        let lines = briefing.lines().into_iter().map(|(label, text)| {
            format!("{label}{}{}", if label.is_empty() { "" } else { ": " }, visible(&text))
        });
        let text = format!("sayso: approve {id}?\n{}", lines.collect::<Vec<_>>().join("\n"));
        Ok((clip(&text, MAX_FORM) == text).then_some(text))
    }
}
