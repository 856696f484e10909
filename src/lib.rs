//! kindlb, a load balancer for kind. docs/architecture.md shows how the modules fit together.
//!
//! The command line is the public interface. This library exists for the tests, and may change.

// Proving that a plan may be sent to another task goes through the nodes of many nested maps.
#![recursion_limit = "256"]

pub mod access;
pub mod authority;
pub mod autostart;
pub mod cli;
pub mod cluster;
pub mod control;
pub mod daemon;
pub mod dns;
pub mod doctor;
pub mod engine;
pub mod error;
pub mod forward;
pub mod handover;
pub mod http;
pub mod model;
pub mod names;
pub mod os;
pub mod plan;
pub mod probe;
pub mod proxy;
pub mod stream;
pub mod task;
pub mod trust;
