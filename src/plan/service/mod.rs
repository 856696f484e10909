//! Everything that is particular to Services: which are served, and what each one gets.

pub mod annotations;
mod frontends;
mod job;
mod mode;
mod names;
mod nodes;
mod passthrough;
mod plan;
mod pod;
mod port;
mod port_health;
mod readiness;
mod relay;
mod stage;
pub mod status;

pub use self::job::ServiceInput;
pub use self::mode::Mode;
pub use self::nodes::{NodeUsage, Nodes};
pub use self::plan::ServicePlan;
pub use self::pod::remedy_for_silence;
