//! Ingress from manifest to socket: the real planner and the real proxy, with no cluster.
#![cfg(target_os = "linux")]

mod annotations;
mod authentication;
mod balancing;
mod certificates;
mod cluster;
mod conformance;
mod nginx;
mod pages;
mod requests;
mod rules;
#[path = "../kernel/sandbox.rs"]
#[expect(dead_code, reason = "these tests need only a namespace")]
mod sandbox;
mod site;
mod wire;
