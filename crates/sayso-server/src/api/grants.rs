//! Delegating, and what passes between a parent and its child.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use http::StatusCode;
use sayso_core::{
    Caller, Decimal, GrantId, Span,
    config::Quantity,
    grant::{ArtifactType, Grant, Limits, Meter, Rights, Terms},
    json::Object,
    ledger::{artifacts::Artifact, grants::Standing},
    tool::MAX_AMOUNT,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Call, Handled};
use crate::refused::{Refused, respond};

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
struct Delegation {
    /// By default the token's own grant. With none at all, the new grant is a root.
    #[schema(value_type = Option<String>)]
    parent: Option<GrantId>,
    /// Its artifact goes by this name in its parent's context.
    name: Option<String>,
    /// For each tool, the resources that it may use it on: exact, `prefix/*` or `*`.
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    exercise: Rights,
    /// The same for what it may hand to children.
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    delegate: Rights,
    /// How many generations may follow it.
    depth: Option<u32>,
    children: Option<u32>,
    /// `tokens`, `money`, `tool_calls`, `time` and `concurrency`.
    #[schema(value_type = Object)]
    budget: Limits,
    #[schema(value_type = Option<String>, example = "15m")]
    ttl: Option<Span>,
    /// `{type, fields, max_bytes?, free_text?}`: the one artifact that it may return.
    #[schema(value_type = Option<Object>)]
    returns: Option<ArtifactType>,
    /// The names of the only siblings that may be given that artifact.
    visible_to: Option<BTreeSet<String>>,
    /// Context that the delegator writes itself.
    #[schema(value_type = Object)]
    inputs: Object,
    /// Names in the parent's context that it cannot do without.
    needs: Vec<String>,
    /// Those that it gets if they are there.
    wants: Vec<String>,
}

/// A grant's terms, as they were clamped, with its `state`, and what it has `used` and has `left`.
#[derive(Serialize, ToSchema)]
#[schema(as = Grant)]
struct Shown<'a> {
    #[serde(flatten)]
    #[schema(value_type = Object)]
    grant: &'a Grant,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    standing: Standing,
    run: &'a str,
    /// Only when it is made. It is stored nowhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

async fn shown(call: &Call<'_>, holder: &Caller, token: Option<String>) -> Handled {
    let (grant, status) =
        (grant_of(holder)?, if token.is_some() { StatusCode::CREATED } else { StatusCode::OK });
    Ok(respond(
        status,
        &Shown { grant, standing: call.runtime().standing(grant).await?, run: &holder.run, token },
    ))
}

fn grant_of(holder: &Caller) -> Result<&Arc<Grant>, Refused> {
    holder
        .grant
        .as_ref()
        .ok_or_else(|| Refused::forbidden("this needs a grant's token; POST /v1/grants makes one"))
}

impl Call<'_> {
    fn asker(&self) -> Result<Caller, Refused> {
        self.bearer.caller(&self.head.headers)
    }

    /// Whoever acts under that grant, or with none the token's own caller.
    async fn holder(&self, id: Option<GrantId>) -> Result<Caller, Refused> {
        let Some(id) = id else { return self.asker() };
        let unknown = || Refused::not_found(format!("there is no grant {id} that this token may see"));
        self.runtime().holder(&self.asker()?, id).await?.ok_or_else(unknown)
    }
}

/// Make a grant, with a token of its own
#[utoipa::path(
    post,
    path = "/v1/grants",
    request_body = Delegation,
    params(("Sayso-Run" = Option<String>, Header, description = "The run of a root; only for a host's key")),
    responses((status = 201, description = "Made", body = Shown), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn delegate(mut call: Call<'_>) -> Handled {
    let asker = call.asker()?;
    let Delegation {
        parent,
        name,
        exercise,
        delegate,
        depth,
        children,
        budget,
        ttl,
        returns,
        visible_to,
        inputs,
        needs,
        wants,
    } = call.body().await?;
    let terms = Terms {
        name,
        exercise,
        delegate,
        depth,
        children,
        budget,
        ttl,
        returns,
        visible_to,
        inputs,
        needs,
        wants,
    };
    terms.check().map_err(Refused::bad_request)?;
    // A grant's holder is not told which tools there are.
    if asker.grant.is_none() {
        let applied = call.runtime().refresh().await?;
        let unknown = terms.exercise.unknown_tool(&applied).or(terms.delegate.unknown_tool(&applied));
        unknown.map_or(Ok(()), |problem| {
            Err(Refused::bad_request(problem.message + "; GET /v1/tools lists them"))
        })?;
    }
    let parent = call.holder(parent).await?;
    // A descendant may be able to use, and to see, what the asker cannot.
    if asker.grant.is_some() && parent.grant != asker.grant {
        return Err(Refused::forbidden("a grant's token can make children only of its own grant"));
    }
    let (holder, token) = call.runtime().delegate(&asker, parent, terms).await??;
    shown(&call, &holder, Some(token)).await
}

/// Look at a grant: the token's own, or one below it
#[utoipa::path(
    get,
    path = "/v1/grants/{id}",
    params(("id" = String, Path, description = "An id, or `self`")),
    responses((status = 200, description = "How it stands", body = Shown), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn show(call: Call<'_>, id: Option<GrantId>) -> Handled {
    let (asker, holder) = (call.asker()?, call.holder(id).await?);
    // The terms of a child's children are that child's own words.
    let is_near = |own: &Arc<Grant>| {
        holder.grant.as_ref().is_some_and(|it| it.id == own.id || it.parent == Some(own.id))
    };
    if !asker.grant.as_ref().is_none_or(is_near) {
        return Err(Refused::forbidden("a grant's token sees only its own grant and its children"));
    }
    shown(&call, &holder, None).await
}

#[derive(Serialize, ToSchema)]
struct Done {}

/// End a grant and all its descendants
#[utoipa::path(
    post,
    path = "/v1/grants/{id}/revoke",
    params(("id" = String, Path)),
    responses((status = 200, description = "It has ended", body = Done), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn revoke(call: Call<'_>, id: GrantId) -> Handled {
    let (asker, holder) = (call.asker()?, call.holder(Some(id)).await?);
    let by = asker.grant.map_or(asker.name.to_string(), |grant| grant.id.to_string());
    call.runtime().revoke_grant(holder, by).await?;
    Ok(respond(StatusCode::OK, &Done {}))
}

#[derive(Serialize, ToSchema)]
struct Context {
    #[schema(value_type = Object)]
    inputs: Object,
    /// The JSON Schema of what it may return.
    #[schema(value_type = Value)]
    returns: Option<Value>,
}

/// What this grant was given, and what its children have returned
#[utoipa::path(
    get,
    path = "/v1/context",
    responses((status = 200, description = "By name", body = Context), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn context(call: Call<'_>) -> Handled {
    let holder = call.asker()?;
    let grant = grant_of(&holder)?;
    let returns = grant.returns.as_ref().map(ArtifactType::schema);
    Ok(respond(StatusCode::OK, &Context { inputs: call.runtime().context(grant).await?, returns }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Returned {
    /// By default, the one that the grant has.
    #[serde(rename = "type")]
    kind: Option<String>,
    value: Value,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Artifact, value_type = Object)]
struct Passed(Artifact);

/// The return gate: hand one artifact to the parent, which finishes this grant
#[utoipa::path(
    post,
    path = "/v1/artifacts",
    request_body = Returned,
    responses((status = 201, description = "`{name, type, value}`, as the parent gets it", body = Passed), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn publish(mut call: Call<'_>) -> Handled {
    let holder = call.asker()?;
    if grant_of(&holder)?.is_attempt() {
        return Err(Refused::forbidden("a workload's worker returns its artifact on its standard output"));
    }
    let Returned { kind, value } = call.body().await?;
    Ok(respond(StatusCode::CREATED, &Passed(call.runtime().publish(holder, kind, value).await??)))
}

/// Collect what a child has returned
#[utoipa::path(
    get,
    path = "/v1/grants/{id}/artifact",
    params(("id" = String, Path)),
    responses((status = 200, description = "`{name, type, value}`", body = Passed), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn collect(call: Call<'_>, id: GrantId) -> Handled {
    Ok(respond(StatusCode::OK, &Passed(call.runtime().collect(&call.asker()?, id).await??)))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
struct Spending {
    tokens: u64,
    #[schema(value_type = f64, minimum = 0)]
    money: Quantity,
}

/// Charge this grant for what it is about to spend out of sayso's sight
#[utoipa::path(
    post,
    path = "/v1/spend",
    request_body = Spending,
    responses((status = 200, description = "Charged", body = Done), (status = "4XX", description = "Refused, and nothing is charged", body = Refused)),
)]
pub(super) async fn spend(mut call: Call<'_>) -> Handled {
    let holder = call.asker()?;
    grant_of(&holder)?;
    let Spending { tokens, money } = call.body().await?;
    let amounts = BTreeMap::from([(Meter::Tokens, tokens.into()), (Meter::Money, money.0)]);
    if amounts.values().any(|amount| *amount > Decimal::from(MAX_AMOUNT) || amount.scale() > 9) {
        return Err(Refused::bad_request(format!(
            "an amount can be at most {MAX_AMOUNT}, with up to 9 decimal places"
        )));
    }
    call.runtime().spend(holder, amounts).await??;
    Ok(respond(StatusCode::OK, &Done {}))
}
