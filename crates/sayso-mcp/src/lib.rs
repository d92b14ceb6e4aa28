//! MCP toward clients and toward servers.
//!
//! A [door](door) turns a transport into messages for the [`Gateway`], which answers lists itself
//! and takes everything else through the pipeline. [`Servers`] keeps the upstream servers running.
//! Results cross as the bytes that they came in.

pub mod door;
mod gateway;
mod upstream;
mod wire;

pub use gateway::{Gateway, HostRead};
pub use upstream::process::CONFINE;
pub use upstream::{Health, Servers, Web, process::prepare};
pub use wire::framing::{Events, Frame};
