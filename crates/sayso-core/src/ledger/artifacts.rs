//! Context on its way down, and the return gate on the way up.
//!
//! Each grant has a shelf of named artifacts: what it was given, and what its children have returned. The values
//! are in the log, and a shelf only points to them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Granted, Kind, Ledger, Result, View, append, grants, leaf_of_grant, load, memory, read, refuse,
    remove_all, save,
};
use crate::{
    Caller, GrantId, Reason, Refusal,
    grant::{ArtifactType, GrantState, Terms},
    json::Object,
    text::clip,
};

/// A shelf can hold thousands, and naming them all for each child would take quadratic time.
const MAX_WITHHELD: usize = 12;
pub const PUBLISHED: &str = "published";

#[derive(Serialize, Deserialize)]
struct Item {
    seq: u64,
    /// Whether it goes only to the children that are listed for it on this shelf.
    is_restricted: bool,
    /// Those of whoever wrote it, if it has room for free text.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<String>,
}

/// The payload of an artifact's record.
#[derive(Debug, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    /// None for one that a delegator wrote itself.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub value: Value,
}

impl Artifact {
    /// None if it is erased.
    pub(super) fn at(view: &dyn View, seq: u64) -> Result<Option<Self>> {
        Ok(read(view, seq)?.1)
    }
}

#[derive(Default)]
pub(super) struct Projection {
    given: Vec<(String, Item)>,
    /// Each with its reason.
    withheld: Object,
    has_more: bool,
}

/// What a child on these terms gets of its parent's shelf.
pub(super) fn project(view: &dyn View, parent: &Caller, terms: &Terms) -> Granted<Projection> {
    let (mut projection, mut asked) = (Projection::default(), BTreeSet::new());
    let shelf = parent.grant.as_ref().map(|grant| shelf(grant.id));
    let returned_as = terms.name.as_deref().filter(|_| terms.returns.is_some());
    if let Some(refusal) = check_name_free(view, parent.grant.as_ref().map(|grant| grant.id), returned_as)? {
        return Ok(Err(refusal));
    }
    let names =
        terms.needs.iter().map(|name| (name, true)).chain(terms.wants.iter().map(|name| (name, false)));
    for (name, is_needed) in names.filter(|(name, _)| asked.insert(name.as_str())) {
        let item =
            shelf.as_ref().map(|shelf| load::<Item>(view, &format!("{shelf}{name}"))).transpose()?.flatten();
        let is_listed = |item: &Item| match parent.grant.as_ref().zip(terms.name.as_ref()) {
            Some((parent, own)) => view.get(&reader_key(parent.id, item.seq, own)).map(|it| it.is_some()),
            None => Ok(false),
        };
        let why = match item {
            Some(item) if !item.is_restricted || is_listed(&item)? => {
                projection.given.push((name.clone(), item));
                continue;
            }
            Some(_) => "not_visible",
            None => "not_published",
        };
        if is_needed {
            let why = format!("it needs `{}`, which is {}", clip(name, 80), why.replace('_', " "));
            return Ok(Err(Refusal::new(Reason::InputMissing, why)));
        }
        projection.withheld.insert(name.clone(), why.into());
    }
    if let Some(shelf) = &shelf {
        let held = view.scan(shelf, asked.len() + MAX_WITHHELD + 1)?;
        let mut others = held.iter().map(|(key, _)| &key[shelf.len()..]).filter(|name| !asked.contains(name));
        projection
            .withheld
            .extend(others.by_ref().take(MAX_WITHHELD).map(|name| (name.into(), "not_required".into())));
        projection.has_more = others.next().is_some();
    }
    Ok(Ok(projection))
}

/// A child must not be able to put its answer in the place of what its parent already holds.
fn check_name_free(view: &dyn View, parent: Option<GrantId>, name: Option<&str>) -> Result<Option<Refusal>> {
    let Some((parent, name)) = parent.zip(name) else { return Ok(None) };
    let taken = |_| Refusal::new(Reason::NameTaken, format!("the parent's context already has `{name}`"));
    Ok(view.get(&format!("{}{name}", shelf(parent)))?.map(taken))
}

impl Projection {
    /// Puts it on a new grant's shelf, with the inputs of its terms.
    pub fn hand_over(
        mut self,
        ledger: &mut dyn Ledger,
        (parent, holder): (&Caller, &Caller),
        id: GrantId,
        terms: &Terms,
    ) -> Result<()> {
        for (name, value) in &terms.inputs {
            let seq = append(
                ledger,
                leaf_of_grant(Kind::Artifact, holder, "given"),
                &json!({ "name": name, "value": value }),
            )?;
            self.given.push((
                name.clone(),
                Item { seq, is_restricted: false, labels: memory::labels(ledger, parent)? },
            ));
        }
        memory::label(ledger, holder, self.given.iter().flat_map(|(_, item)| &item.labels))?;
        self.given.iter().try_for_each(|(name, item)| save(ledger, &format!("{}{name}", shelf(id)), item))?;
        let given: Object = self.given.into_iter().map(|(name, item)| (name, item.seq.into())).collect();
        let payload = json!({ "given": given, "withheld": self.withheld, "more_withheld": self.has_more });
        append(ledger, leaf_of_grant(Kind::Context, holder, "projected"), &payload).map(drop)
    }
}

/// All that is on a grant's shelf, by name.
pub fn context(view: &dyn View, id: GrantId) -> Result<Object> {
    let (shelf, mut context) = (shelf(id), Object::new());
    for (key, item) in view.scan(&shelf, usize::MAX)? {
        let artifact = Artifact::at(view, serde_json::from_str::<Item>(&item)?.seq)?;
        context.extend(artifact.map(|artifact| (key[shelf.len()..].to_owned(), artifact.value)));
    }
    Ok(context)
}

/// The return gate. It finishes the grant, so that one answer is all that ever goes up. Returns the record's `seq` too.
pub fn publish(
    ledger: &mut dyn Ledger,
    holder: &Caller,
    kind: Option<&str>,
    value: &Value,
) -> Granted<(u64, Artifact)> {
    let returns = holder.grant.as_ref().and_then(|grant| Some((grant, grant.returns.as_ref()?)));
    let taken =
        holder.grant.as_ref().map(|it| check_name_free(ledger, it.parent, Some(&it.name))).transpose()?;
    let admitted = match (grants::check_unhalted(ledger, holder, ledger.now())?.or(taken.flatten()), returns)
    {
        (Some(refusal), _) => Err(refusal),
        (None, Some((grant, returns))) if kind.is_none_or(|kind| kind == returns.name) => {
            let artifact =
                |value| Artifact { name: grant.name.clone(), kind: Some(returns.name.clone()), value };
            let violation =
                |why| Refusal::new(Reason::SchemaViolation, format!("this is no `{}`: {why}", returns.name));
            returns.admit(value).map(|value| (grant, artifact(value))).map_err(violation)
        }
        (None, _) => {
            Err(Refusal::new(Reason::TypeNotGranted, "this grant may not return an artifact of that type"))
        }
    };
    let (grant, artifact) = match admitted {
        Ok(admitted) => admitted,
        Err(refusal) => return refuse(ledger, Kind::Artifact, holder, refusal),
    };
    let seq = append(ledger, leaf_of_grant(Kind::Artifact, holder, PUBLISHED), &artifact)?;
    if let Some(parent) = grant.parent {
        let is_free = grant.returns.as_ref().is_some_and(ArtifactType::has_free_text);
        let labels = if is_free { memory::labels(ledger, holder)? } else { BTreeSet::new() };
        if !labels.is_empty() {
            grants::holder(ledger, parent, None)?
                .iter()
                .try_for_each(|parent| memory::label(ledger, parent, &labels))?;
        }
        let item = Item { seq, is_restricted: grant.visible_to.is_some(), labels };
        save(ledger, &format!("{}{}", shelf(parent), grant.name), &item)?;
        grant
            .visible_to
            .iter()
            .flatten()
            .try_for_each(|name| save(ledger, &reader_key(parent, seq, name), &()))?;
    }
    save(ledger, &returned_key(grant.id), &seq)?;
    grants::end(ledger, holder, GrantState::Finished, None).map(|()| Ok((seq, artifact)))
}

/// What a child has returned, for its parent, or for the caller that they both narrow.
pub fn collect(view: &dyn View, asker: &Caller, child: GrantId) -> Granted<Artifact> {
    let is_recipient = |holder: &Caller| {
        asker
            .grant
            .as_ref()
            .is_none_or(|own| holder.grant.as_ref().is_some_and(|it| it.parent == Some(own.id)))
    };
    if !grants::within_reach(view, asker, child)?.as_ref().is_some_and(is_recipient) {
        return Ok(Err(Refusal::new(Reason::NotRecipient, "only a grant's parent gets what it returns")));
    }
    let artifact =
        load(view, &returned_key(child))?.map(|seq| Artifact::at(view, seq)).transpose()?.flatten();
    Ok(artifact.ok_or_else(|| Refusal::new(Reason::NotPublished, "that grant has returned nothing")))
}

pub(super) fn forget(ledger: &mut dyn Ledger, id: GrantId) -> Result<()> {
    ledger.put(&returned_key(id), None);
    remove_all(ledger, &format!("reader/{id}/"))?;
    remove_all(ledger, &shelf(id))
}

fn reader_key(shelf: GrantId, artifact: u64, child: &str) -> String {
    format!("reader/{shelf}/{artifact}/{child}")
}

fn shelf(id: GrantId) -> String {
    format!("shelf/{id}/")
}

fn returned_key(id: GrantId) -> String {
    format!("returned/{id}")
}
