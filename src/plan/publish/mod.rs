//! Decides what a cluster and the log are told about its balancers.

mod journal;
mod publication;
mod publisher;
mod rivals;

pub use self::publication::{Notice, Publication};
pub use self::publisher::{Publisher, Warnings};
pub use self::rivals::known_provider;
