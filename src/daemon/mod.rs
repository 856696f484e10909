//! The daemon. It only wires the edges to the plan, in three kinds of task:
//!
//! - the [planner](planner) turns what the watches see into a plan, and publishes the statuses;
//! - a task for each [network](network) programs that network's containers;
//! - the [machine](machine) task programs this machine's kernel, aliases and listeners.
//!
//! Each hands the next a [snapshot](state), and none waits for another's slow work.

mod authority;
pub mod cleanup;
mod clusters;
pub mod connect;
mod controls;
mod dns;
mod environment;
mod faults;
mod lifecycle;
#[cfg_attr(test, path = "tests/support/local.rs")]
mod local;
mod lock;
mod machine;
mod measures;
mod metrics;
mod names;
mod network;
mod node_forwards;
mod options;
mod planner;
mod process;
mod readings;
mod relays;
mod reporter;
mod state;
mod stop;
mod survey;
mod sync;
#[cfg(test)]
mod tests;
mod top;
mod watches;
mod watching;

pub use self::options::{check_early, options_of};
pub use self::process::run;
pub use self::survey::{Installed, NetworkView, Purpose, Survey};
