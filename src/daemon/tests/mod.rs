//! The whole daemon in this process, on a paused clock, between fake API servers, a fake engine
//! and a recording kernel.
//!
//! A test edits objects and containers, and asserts only what a user could see: statuses, Events,
//! the log, the output of `status` and the kernel's frontends.
//!
//! After an edit or a fault, such as `main.api.go_down()`, wait with `reachable()`, `warning()` or
//! `until(..)`. Use `pass(seconds)` only to show that something does not happen. The daemon must read the
//! time with `task::now()` or from tokio, or it bypasses the paused clock. This tier has only the host
//! forwarder, and sends no traffic.

mod clusters;
mod commands;
mod edits;
mod gateways;
mod ingresses;
mod lock;
mod names;
mod outages;
mod reports;
mod restarts;
mod rivals;
mod services;
mod states;
pub(super) mod support;

use serde_json::{Value, json};

use self::support::manifests::*;
use self::support::*;

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const ASSIGNED_IPS: &str = "kindlb.dev/assigned-ips";
const ENSURED: [&str; 2] = ["Normal EnsuringLoadBalancer", "Normal EnsuredLoadBalancer"];

/// Returns the options that change these settings.
fn settings(settings: Value) -> Value {
    json!({"settings": settings})
}

fn dual_stack() -> Value {
    spec(json!({"ipFamilies": ["IPv4", "IPv6"]}))
}

#[track_caller]
fn assert_withdrawn(object: &Object) {
    assert_eq!((object.status(), object.finalizers()), (json!({"loadBalancer": {}}), vec![]));
}

#[track_caller]
fn assert_untouched(object: &Object) {
    assert_eq!((object.history().len(), object.events()), (1, vec![]), "{}", object.get());
}
