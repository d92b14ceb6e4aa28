//! Making and ending grants, and telling who holds one.
//!
//! A grant's terms are in the record that made it. The state holds only a small link to its parent, and each
//! decision walks those links, so ending a grant ends its descendants with no write to them.

use std::sync::Arc;

use sayso_evidence::{Hash, Leaf};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Granted, Kind, Ledger, Result, View, append, artifacts, attempts, halts, keys, lapsing, leaf_of_grant,
    load, load_all, memory, meters, read, refuse, save,
};
use crate::{
    Call, Caller, GrantId, Reason, Refusal, Span, Timestamp,
    grant::{Amounts, Grant, GrantState, Limits, Terms, Work},
};

pub(super) const PREFIX: &str = "grant/";
const ROOTS: &str = "root-grant/";
/// A tree is forgotten as a whole. This long after its root's expiry, a grant's token is still told why it fails, and its usage can be asked for.
const MEMORY: Span = Span::seconds(24 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    pub id: GrantId,
    parent: Option<GrantId>,
    pub budget: Limits,
    expires: Timestamp,
    ended: Option<GrantState>,
    /// The `seq` of its terms.
    record: u64,
    /// The digest of its token's secret.
    token: Option<Hash>,
    /// The key that its root was made with.
    key: Option<Hash>,
}

/// A grant, then its ancestors. It stops short at one that is forgotten.
pub(super) struct Lineage(pub Vec<Link>);

impl Lineage {
    pub fn of(view: &dyn View, id: GrantId) -> Result<Self> {
        let (mut links, mut next) = (Vec::new(), Some(id));
        while let Some(link) = next.map(|id| load::<Link>(view, &key(id))).transpose()?.flatten() {
            next = link.parent;
            links.push(link);
        }
        Ok(Self(links))
    }

    fn state(&self, now: Timestamp) -> GrantState {
        match self.0.iter().position(|link| link.ended.is_some()) {
            Some(0) => self.0[0].ended.unwrap_or(GrantState::Revoked),
            Some(_) => GrantState::Revoked,
            None if self.0.last().is_none_or(|last| last.parent.is_some()) => GrantState::Expired,
            None if self.0.iter().any(|link| link.expires <= now) => GrantState::Expired,
            None => GrantState::Live,
        }
    }

    pub fn check(&self, now: Timestamp) -> Option<Refusal> {
        let (reason, why) = match self.state(now) {
            GrantState::Live => return None,
            GrantState::Finished => (Reason::GrantRevoked, "this grant's work is over"),
            GrantState::Revoked => (Reason::GrantRevoked, "this grant, or one above it, has been ended"),
            GrantState::Expired => (Reason::GrantExpired, "this grant has expired"),
        };
        Some(Refusal::new(reason, why))
    }
}

/// The refusal, if the caller's key is revoked or its grant has ended.
pub fn check(view: &dyn View, caller: &Caller, now: Timestamp) -> Result<Option<Refusal>> {
    keys::check(view, caller)?
        .map_or_else(|| check_call(view, caller, None, now), |revoked| Ok(Some(revoked)))
}

/// The same, and whether a halt covers all of its calls.
pub(super) fn check_unhalted(view: &dyn View, caller: &Caller, now: Timestamp) -> Result<Option<Refusal>> {
    Ok(check(view, caller, now)?.or(halts::check(view, caller, [].into_iter())?))
}

/// The grant gate.
pub(super) fn check_call(
    view: &dyn View,
    caller: &Caller,
    call: Option<&Call>,
    now: Timestamp,
) -> Result<Option<Refusal>> {
    let Some(grant) = &caller.grant else { return Ok(None) };
    let beyond =
        |call: &Call| call.resources().iter().find_map(|it| grant.check_use(call.tool().name(), it).err());
    Ok(Lineage::of(view, grant.id)?.check(now).or_else(|| call.and_then(beyond)))
}

/// The caller that acts under a grant, whether or not that has ended. With `secret`, only if that is its token's.
pub fn holder(view: &dyn View, id: GrantId, secret: Option<&str>) -> Result<Option<Caller>> {
    let link = load::<Link>(view, &key(id))?;
    let Some(link) = link.filter(|link| secret.is_none_or(|secret| link.token == Some(keys::digest(secret))))
    else {
        return Ok(None);
    };
    let (leaf, grant) = read::<Grant>(view, link.record)?;
    Ok((|| {
        Some(Caller {
            name: leaf.caller?.into(),
            source: leaf.source?.parse().ok()?,
            run: leaf.run?.into(),
            key: link.key,
            is_host: false,
            grant: Some(Arc::new(grant?)),
        })
    })())
}

/// The same, if `asker` holds that grant or one above it, or is the caller that they all narrow.
pub fn within_reach(view: &dyn View, asker: &Caller, id: GrantId) -> Result<Option<Caller>> {
    let is_own = |holder: &Caller| {
        (&holder.name, holder.source) == (&asker.name, asker.source)
            && (asker.is_host || holder.run == asker.run)
    };
    let is_above = match &asker.grant {
        Some(own) => Lineage::of(view, id)?.0.iter().any(|link| link.id == own.id),
        None => true,
    };
    Ok(holder(view, id, None)?.filter(|holder| is_above && is_own(holder)))
}

/// Who is to hold a new grant.
#[derive(Clone, Copy)]
pub enum Recipient {
    /// A child, whose token goes to a program that is bound by no grant.
    OfProgram,
    /// A child, whose token goes to its parent.
    OfParent,
    /// An attempt at a workload's task. `has_slot` if it needs none, or an earlier attempt has taken one.
    Attempt { number: u32, is_reuse: bool, has_slot: bool },
}

/// Makes a grant below `parent`'s, or a root if it has none, and gives it its context. `token` is a digest.
pub fn make(
    ledger: &mut dyn Ledger,
    parent: &Caller,
    terms: &Terms,
    to: Recipient,
    token: Option<Hash>,
) -> Granted<Caller> {
    let (id, now) = (GrantId::new(ledger.size()?, ledger.random()), ledger.now());
    let takes_slot = !matches!(to, Recipient::Attempt { has_slot: true, .. });
    let made = match (check_unhalted(ledger, parent, now)?, &parent.grant) {
        (Some(refusal), _) => Err(refusal),
        (None, None) => Ok(Grant::root(id, terms, now)),
        (None, Some(above)) => attenuate(ledger, above, id, terms, to, takes_slot)?,
    };
    let projected = artifacts::project(ledger, parent, terms)?;
    let (grant, projection) = match made.and_then(|grant| Ok((grant, projected?))) {
        Ok(both) => both,
        Err(refusal) => return refuse(ledger, Kind::Grant, parent, refusal),
    };
    let inherited = parent.grant.as_ref().and_then(|it| it.labelled);
    let grant = Grant {
        labelled: if grant.parent.is_some() && !grant.is_reuse { Some(id) } else { inherited },
        ..grant
    };
    let Grant { parent: above, budget, expires, .. } = grant.clone();
    save(
        ledger,
        &key(id),
        &Link { id, parent: above, budget, expires, ended: None, record: id.seq(), token, key: parent.key },
    )?;
    let root = Lineage::of(ledger, id)?.0.pop();
    lapsing::remind(ledger, &key(id), root.map_or(expires, |root| root.expires) + MEMORY);
    match above {
        None => save(
            ledger,
            &root_key(id),
            &Root { id, caller: parent.name.to_string(), run: parent.run.to_string() },
        )?,
        Some(above) if takes_slot => meters::take_slot(ledger, above)?,
        Some(_) => {}
    }
    let holder = Caller { is_host: false, grant: Some(Arc::new(grant)), ..parent.clone() };
    append(ledger, leaf_of_grant(Kind::Grant, &holder, "granted"), &holder.grant)?;
    projection.hand_over(ledger, (parent, &holder), id, terms)?;
    Ok(Ok(holder))
}

fn attenuate(
    ledger: &dyn Ledger,
    parent: &Grant,
    id: GrantId,
    terms: &Terms,
    to: Recipient,
    takes_slot: bool,
) -> Granted<Grant> {
    let made = match to {
        Recipient::Attempt { is_reuse: true, .. } => Ok(parent.reused(id, terms, ledger.now())),
        _ => parent.child(id, terms, ledger.now()),
    };
    let made = made.map(|grant| match to {
        Recipient::Attempt { number, .. } => Grant {
            work: Some(Work { root: parent.id, task: grant.name.clone(), attempt: id, number }),
            ..grant
        },
        Recipient::OfProgram | Recipient::OfParent => grant,
    });
    let reason = made.as_ref().err().map(|refusal| refusal.reason);
    // Whoever is handed a token can use it, so this would be a way to use what may only be passed on.
    let kept = parent.withheld_from_itself(terms).filter(|_| matches!(to, Recipient::OfParent));
    if let Some(right) = kept.filter(|_| reason != Some(Reason::ChildExceedsParent)) {
        let why = format!(
            "this grant may not use {right}, so a child that can must be made with the caller's own key, and `parent`"
        );
        return Ok(Err(Refusal::new(Reason::DelegateOnly, why)));
    }
    if reason == Some(Reason::CeilingReached) {
        return Ok(made);
    }
    if takes_slot && meters::slots_left(ledger, parent)? == 0 {
        let why = format!("this grant has had all of its {} children", parent.children);
        return Ok(Err(Refusal::new(Reason::MaxChildren, why)));
    }
    Ok(meters::check_any_left(ledger, parent.id, &terms.budget)?.map_or(made, Err))
}

/// Gives a workload's root the terms that its file now has. Whoever may start a run could have started it with those. Its
/// expiry stays, and so does all that it has used.
pub(super) fn amend(ledger: &mut dyn Ledger, root: Caller, terms: &Terms) -> Result<Caller> {
    let Some(old) = &root.grant else { return Ok(root) };
    let new = Grant { expires: old.expires, ..Grant::root(old.id, terms, ledger.now()) };
    let Some(link) = load::<Link>(ledger, &key(old.id))?.filter(|_| new != **old) else { return Ok(root) };
    let record = append(ledger, leaf_of_grant(Kind::Grant, &root, "amended"), &new)?;
    save(ledger, &key(new.id), &Link { budget: new.budget.clone(), record, ..link })?;
    Ok(Caller { grant: Some(Arc::new(new)), ..root })
}

/// Ends a grant, and so its descendants. One that has ended stays as it is.
pub fn end(ledger: &mut dyn Ledger, holder: &Caller, state: GrantState, by: Option<&str>) -> Result<()> {
    let Some(grant) = &holder.grant else { return Ok(()) };
    let Some(link) = load::<Link>(ledger, &key(grant.id))?.filter(|link| link.ended.is_none()) else {
        return Ok(());
    };
    save(ledger, &key(grant.id), &Link { ended: Some(state), ..link })?;
    if grant.parent.is_none() {
        ledger.put(&root_key(grant.id), None);
    }
    attempts::end(ledger, grant)?;
    let leaf: Leaf = leaf_of_grant(Kind::Grant, holder, state);
    ledger.append(leaf, by.map(|by| json!({ "by": by }).to_string())).map(drop)
}

/// How a grant stands now.
#[derive(Debug, Serialize)]
pub struct Standing {
    pub state: GrantState,
    /// By it and its descendants, with what their calls under way have reserved.
    pub used: Amounts,
    /// Of each budget that it or an ancestor has.
    pub left: Amounts,
    pub children_left: u32,
}

pub fn standing(view: &dyn View, grant: &Grant, now: Timestamp) -> Result<Standing> {
    let lineage = Lineage::of(view, grant.id)?;
    let key = lineage.0.first().and_then(|link| link.key);
    let is_keyless = key.map(|key| keys::is_live(view, &key)).transpose()? == Some(false);
    Ok(Standing {
        state: if is_keyless { GrantState::Revoked } else { lineage.state(now) },
        used: meters::used(view, grant.id)?,
        left: meters::left(view, &lineage)?,
        children_left: meters::slots_left(view, grant)?,
    })
}

#[derive(Serialize, Deserialize)]
pub(super) struct Root {
    pub id: GrantId,
    pub caller: String,
    pub run: String,
}

pub(super) fn live_roots(view: &dyn View, now: Timestamp) -> Result<Vec<Root>> {
    let mut live = Vec::new();
    for root in load_all::<Root>(view, ROOTS, usize::MAX)? {
        live.extend(has_live_root(view, root.id, now)?.then_some(root));
    }
    Ok(live)
}

pub(super) fn has_live_root(view: &dyn View, id: GrantId, now: Timestamp) -> Result<bool> {
    let root = Lineage::of(view, id)?.0.pop();
    Ok(Lineage(Vec::from_iter(root)).state(now) == GrantState::Live)
}

/// Removes all that the state holds for a grant that expired long ago.
pub(super) fn forget(ledger: &mut dyn Ledger, id: GrantId) -> Result<()> {
    ledger.put(&key(id), None);
    ledger.put(&root_key(id), None);
    meters::close(ledger, id);
    attempts::forget(ledger, id)?;
    memory::forget_grant(ledger, id);
    artifacts::forget(ledger, id)
}

fn key(id: GrantId) -> String {
    format!("{PREFIX}{id}")
}

fn root_key(id: GrantId) -> String {
    format!("{ROOTS}{id}")
}
