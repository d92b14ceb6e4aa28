//! Holds a request's headers against its body, so that nothing in front of the gateway can have
//! routed or limited it as another request than the one judged.

use http::{HeaderMap, HeaderName};
use sayso_core::config::Revision;

use crate::{
    Gateway,
    gateway::unsupported_version,
    wire::{
        code, headers,
        incoming::{Rejection, Request},
        meta,
    },
};

fn revision(head: &HeaderMap) -> Option<Result<Revision, &str>> {
    let text = head.get(headers::VERSION)?.to_str().unwrap_or_default();
    Some(text.parse().map_err(|_| text))
}

pub(super) fn is_stateless(head: &HeaderMap) -> bool {
    matches!(revision(head), Some(Ok(revision)) if revision.is_stateless())
}

pub(super) fn check(
    head: &HeaderMap,
    request: &Request,
    gateway: &Gateway,
    only: Option<&str>,
) -> Result<(), Box<Rejection>> {
    let mirrors = |name: &HeaderName, expected: &str| match head.get(name).and_then(headers::decode) {
        Some(found) if found == expected && head.get_all(name).iter().count() == 1 => Ok(()),
        // They are required only where there is no session.
        _ if !head.contains_key(name) && *name != headers::VERSION && !is_stateless(head) => Ok(()),
        _ => Err(Box::new(request.reject(
            code::HEADER_MISMATCH,
            format!("the header {name} is missing, or differs from the body"),
        ))),
    };
    match (request.param("_meta")[meta::VERSION].as_str(), revision(head)) {
        (Some(version), _) => mirrors(&headers::VERSION, version)?,
        (None, Some(Err(unknown))) if request.method != "initialize" => {
            return Err(unsupported_version(request, unknown).into());
        }
        (None, _) if is_stateless(head) => {
            return Err(request
                .reject(code::INVALID_PARAMS, format!("`_meta` needs `{}`", meta::VERSION))
                .into());
        }
        (None, _) => {}
    }
    mirrors(&headers::METHOD, &request.method)?;
    let Some(name) = headers::named_param(&request.method).and_then(|key| request.param(key).as_str()) else {
        return Ok(());
    };
    mirrors(&headers::NAME, name)?;
    let applied = gateway.runtime().applied();
    let Some(tool) = applied.exposed_tool(only, name).filter(|_| request.method == "tools/call") else {
        return Ok(());
    };
    let params = headers::params(&tool.definition()["inputSchema"], request.param("arguments"));
    params.iter().try_for_each(|(name, text)| mirrors(name, text))
}
