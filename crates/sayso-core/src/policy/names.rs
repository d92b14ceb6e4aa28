//! The Cedar names that requests are made of, parsed once.

use std::sync::LazyLock;

use cedar_policy_core::ast::{Eid, EntityType, EntityUID, Name};

pub(super) static DATETIME: LazyLock<Name> = LazyLock::new(|| name("datetime"));
pub(super) static DECIMAL: LazyLock<Name> = LazyLock::new(|| name("decimal"));
pub(super) static ACTION: LazyLock<EntityType> = LazyLock::new(|| name("Action").into());
pub(super) static APPROVER: LazyLock<EntityType> = LazyLock::new(|| name("Approver").into());
pub(super) static CALLER: LazyLock<EntityType> = LazyLock::new(|| name("Caller").into());
pub(super) static RESOURCE: LazyLock<EntityType> = LazyLock::new(|| name("Resource").into());
pub(super) static ROLE: LazyLock<EntityType> = LazyLock::new(|| name("Role").into());

pub(super) fn uid(kind: &EntityType, id: &str) -> EntityUID {
    EntityUID::from_components(kind.clone(), Eid::new(id), None)
}

#[expect(clippy::expect_used, reason = "called only with the identifiers above")]
fn name(identifier: &str) -> Name {
    Name::parse_unqualified_name(identifier).expect("a Cedar identifier")
}
