//! Ingress from manifest to socket: the real planner and the real proxy, with no cluster.
#![cfg(target_os = "linux")]

mod cluster;
mod nginx;
mod requests;
#[path = "../kernel/sandbox.rs"]
#[expect(dead_code, reason = "these tests need only a namespace")]
mod sandbox;
mod wire;
