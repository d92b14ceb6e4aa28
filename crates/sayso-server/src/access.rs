//! Who may talk to the server at all.

use std::net::IpAddr;

use http::{HeaderMap, HeaderValue, Uri, header};
use sayso_core::{
    Approver, Caller, check_name,
    ledger::{grants, keys::Key},
};
use sayso_runtime::Runtime;

use crate::refused::Refused;

const RUN: &str = "sayso-run";
const GRANT: &str = "sayso-grant";
pub const UNKNOWN_TOKEN: &str = "this token is unknown or revoked";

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

/// The holder of a request's token.
pub enum Bearer {
    Key(Key),
    Grant(Caller),
    /// The program that started this process.
    Embedder(Caller),
}

impl Bearer {
    /// The key may have been revoked a moment ago, or the grant have ended: a decision checks that in its own
    /// transaction, and anything else must ask [`live`](Self::live).
    pub async fn of(runtime: &Runtime, head: &HeaderMap) -> Result<Self, Refused> {
        let token =
            bearer_token(head).ok_or_else(|| Refused::unauthorized("send `Authorization: Bearer TOKEN`"))?;
        let bearer = Self::of_token(runtime, token).await?;
        match head.get(GRANT) {
            Some(named) => Box::pin(bearer.under(runtime, head, named)).await,
            None => Ok(bearer),
        }
    }

    /// A host acts under one of its own grants, and so can run hosted tools for a child.
    async fn under(self, runtime: &Runtime, head: &HeaderMap, grant: &HeaderValue) -> Result<Self, Refused> {
        let host = self.live(runtime).await?.host(head)?;
        let id = String::from_utf8_lossy(grant.as_bytes()).parse().map_err(Refused::bad_request)?;
        let unknown = || Refused::forbidden(format!("there is no grant {id} that this token may act under"));
        let holder = runtime.holder(&host, id).await?.ok_or_else(unknown)?;
        Ok(Self::Grant(Caller { is_host: true, ..holder }))
    }

    async fn of_token(runtime: &Runtime, token: &str) -> Result<Self, Refused> {
        if let Some(caller) = runtime.identify_embedder(token) {
            return Ok(Self::Embedder(caller));
        }
        match runtime.identify_grant(token).await? {
            Some(holder) => Ok(Self::Grant(holder)),
            None => runtime
                .identify(token)
                .await?
                .map(Self::Key)
                .ok_or_else(|| Refused::unauthorized(UNKNOWN_TOKEN)),
        }
    }

    pub async fn live(self, runtime: &Runtime) -> Result<Self, Refused> {
        match self {
            Self::Key(key) => runtime
                .live_key(key.digest)
                .await?
                .map(Self::Key)
                .ok_or_else(|| Refused::unauthorized(UNKNOWN_TOKEN)),
            Self::Grant(holder) => {
                let ended =
                    runtime.store().read(|tables| grants::check(tables, &holder, runtime.now())).await?;
                ended.map_or(Ok(Self::Grant(holder)), |refusal| Err(refusal.into()))
            }
            Self::Embedder(_) => Ok(self),
        }
    }

    /// In the run that its token gives it.
    pub fn own_caller(&self) -> Option<Caller> {
        match self {
            Self::Key(key) => key.caller(),
            Self::Grant(holder) | Self::Embedder(holder) => Some(holder.clone()),
        }
    }

    pub fn approver(&self) -> Option<Approver> {
        if let Self::Key(key) = self { key.approver() } else { None }
    }

    /// Its name, and what it is.
    pub fn described(&self) -> (&str, &str) {
        match self {
            Self::Key(key) => (&key.name, key.kind.as_str()),
            Self::Grant(holder) => (&holder.name, "grant"),
            Self::Embedder(host) => (&host.name, "host"),
        }
    }

    /// The caller, in the run that the request names.
    pub fn caller(&self, head: &HeaderMap) -> Result<Caller, Refused> {
        let not_a_caller = || {
            Refused::forbidden("this token is not a caller's; make one with `sayso key add --caller NAME`")
        };
        let caller = self.own_caller().ok_or_else(not_a_caller)?;
        match head.get(RUN).map(|run| check_name(&String::from_utf8_lossy(run.as_bytes()))) {
            None => Ok(caller),
            Some(_) if !caller.is_host => {
                Err(Refused::forbidden("only a key made with `--host` may name a run"))
            }
            Some(_) if caller.grant.is_some() => {
                Err(Refused::forbidden("a grant fixes its run; leave out Sayso-Run"))
            }
            Some(run) => {
                Ok(caller.in_run(&run.map_err(|why| Refused::bad_request(format!("Sayso-Run: {why}")))?))
            }
        }
    }

    pub fn host(&self, head: &HeaderMap) -> Result<Caller, Refused> {
        let host = Some(self.caller(head)?).filter(|caller| caller.is_host);
        host.ok_or_else(|| {
            Refused::forbidden("this needs a key made with `sayso key add --caller NAME --host`")
        })
    }
}

fn bearer_token(head: &HeaderMap) -> Option<&str> {
    let (scheme, token) = head.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
