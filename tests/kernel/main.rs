//! The kernel tier: real packets through the real kernel, each test in namespaces of its own.
#![cfg(target_os = "linux")]

mod aliases;
mod back_ends;
mod bridge;
mod clients;
mod counts;
mod interruptions;
mod late_replies;
mod limits;
mod other_software;
mod packets;
mod pod_network;
mod pods;
mod probes;
mod proxy;
mod relay;
mod sandbox;
mod unkind;
