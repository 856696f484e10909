//! Decides what a cluster and the log are told about its balancers.

mod journal;
mod publication;
mod publisher;
mod rivals;
mod routes;
mod state_journal;

pub use self::publication::{Notice, Publication};
pub use self::publisher::{Publisher, Standing, Standings};
pub use self::rivals::known_provider;
