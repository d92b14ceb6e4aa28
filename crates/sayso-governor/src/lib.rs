//! Runs a workload: routes each task, gives it a grant and its context, and takes its artifact through the return gate.
//!
//! Nothing here has authority of its own. A worker has only its token, and its calls go through the same pipeline as any
//! other's, at the endpoint that this crate is handed.

mod attempt;
mod board;
mod governor;
mod report;
pub mod sandbox;
mod workers;

pub use attempt::{Crew, Job};
pub use governor::{Error, Options, run};
pub use report::{Event, Report};
pub use workers::{Site, Workers};
