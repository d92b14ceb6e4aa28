//! The pipeline that every door leads to, and the library that a Rust program embeds.
//!
//! ```
//! use sayso_runtime::{Caller, Executor, Outcome, Permit, Proposal, Runtime, core};
//! use serde_json::json;
//!
//! struct Bank;
//!
//! impl Executor for Bank {
//!     async fn execute(&mut self, permit: Permit) -> Outcome {
//!         Outcome::answered(&json!({ "refunded": permit.call().args()["cents"] }))
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let config = "policy = 'policy.cedar'\n[servers.pay]\ncommand = 'unused'";
//! let policy = r#"permit (principal, action == Action::"pay.refund", resource) when { context.args.cents <= 500 };"#;
//! let schema = json!({ "type": "object", "properties": { "cents": { "type": "integer" } }, "required": ["cents"] });
//! let tools = [("refund".to_owned(), json!({ "name": "refund", "inputSchema": schema }))].into();
//! let bundle = core::Bundle {
//!     root: folder.path().into(),
//!     config: core::config::Config::parse(&core::SourceFile::new("sayso.toml", config))?,
//!     policy: vec![core::SourceFile::new("policy.cedar", policy)],
//!     servers: [("pay".to_owned(), core::tool::ServerDefinition { tools, ..Default::default() })].into(),
//! };
//!
//! let runtime = Runtime::open(&folder.path().join("store.db")).await?;
//! runtime.apply(runtime.applied().version(), bundle, "the example").await?;
//!
//! let refund = |cents: u32| Proposal::new("pay.refund", [("cents".to_owned(), cents.into())].into_iter().collect());
//! let caller = Caller::local("support");
//! assert_eq!(runtime.call(&caller, &refund(500), &mut Bank).await?.state, core::State::Succeeded);
//! assert_eq!(runtime.call(&caller, &refund(501), &mut Bank).await?.state, core::State::Denied);
//! runtime.close().await;
//! # Ok(())
//! # }
//! ```

mod erasure;
mod executor;
mod grants;
mod hooks;
mod hosted;
mod inquiry;
mod keys;
mod machine;
mod membrane;
mod people;
mod permit;
mod pipeline;
mod provenance;
mod reply;
mod runtime;
mod turnstile;
mod upkeep;

pub use erasure::Erasure;
pub use executor::Executor;
pub use grants::Secret;
pub use machine::Machine;
pub use people::Waiting;
pub use permit::Permit;
pub use reply::Reply;
pub use runtime::{ApplyError, Runtime};
pub use sayso_core as core;
pub use sayso_core::{
    Approver, Caller, Proposal,
    ledger::{Outcome, StoreError},
};
pub use upkeep::AtWork;
