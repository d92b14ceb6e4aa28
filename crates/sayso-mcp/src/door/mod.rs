//! The transports toward clients. A door says who is calling; it decides nothing.

pub mod http;
pub mod stdio;
