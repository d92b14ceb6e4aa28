//! The domain and every rule of sayso. No I/O, clock, randomness or async: all are handed in, so
//! that any decision can be made again from its record.
//!
//! [`admit`] turns a [`Proposal`] into one checked call, and [`Admission::decide`] asks policy about it and
//! its facts. [`ledger::commit`] then applies the gates over shared state and records the result, inside
//! the store's transaction.

mod applied;
mod call;
pub mod config;
mod decide;
pub mod facts;
pub mod grant;
mod id;
mod identity;
pub mod json;
pub mod learn;
pub mod ledger;
mod macros;
pub mod membrane;
pub mod model;
mod objections;
pub mod parts;
pub mod policy;
mod policy_tests;
mod problem;
mod proposal;
pub mod provenance;
pub mod replay;
pub mod router;
mod ruling;
mod selector;
mod template;
pub mod text;
mod time;
pub mod tool;
mod verdict;
pub mod workload;
pub mod world;

pub use applied::{Applied, Bundle};
pub use call::Call;
pub use decide::{Admission, Decision, Handles, Offer, Recalled, admit};
pub use id::{ActionId, GrantId, first_record};
pub use identity::{Approver, ApproverSource, Caller, STANDING_RUN, Source, check_name};
pub(crate) use macros::{as_text, codes};
pub use policy_tests::{TestReport, run_tests};
pub use problem::{Place, Problem, Problems, Severity, SourceFile};
pub use proposal::{Proposal, Step, ToolRef};
pub use ruling::Ruling;
pub use rust_decimal::Decimal;
pub use selector::Selector;
pub use template::Template;
pub use time::{Span, Timestamp};
pub use verdict::{Gate, Reason, Refusal, State, Verdict};
pub use world::World;
