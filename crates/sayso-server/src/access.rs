//! Who may talk to the server at all.

use std::net::IpAddr;

use http::{HeaderMap, Uri, header};

/// Whether a browser sent this from another site.
///
/// A page is the server's own if its origin is the address that was asked for. That proves nothing
/// for a DNS name, which its owner can point here, so such an origin must be listed.
pub fn is_foreign(head: &HeaderMap, listed: &[String]) -> bool {
    head.get_all(header::ORIGIN).iter().any(|origin| {
        let Ok(origin) = origin.to_str() else { return true };
        let is_own = origin.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some()).is_some_and(|uri| {
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            let asked_for =
                head.get(header::HOST).zip(uri.authority()).is_some_and(|(asked, own)| asked == own.as_str());
            asked_for && (host == "localhost" || host.parse::<IpAddr>().is_ok())
        });
        !is_own && !listed.iter().any(|listed| listed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    })
}

pub fn bearer_token(head: &HeaderMap) -> Option<&str> {
    let (scheme, token) = head.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
