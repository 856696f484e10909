//! The names in the hosts file and in DNS.

mod planned;
mod published;
mod resolve;
mod wanted;

pub(super) use self::planned::{claims_differ, resolve_plan};
pub use self::published::published_claims;
pub use self::resolve::{Claim, NameSettings, Naming};
pub use self::wanted::{WantedName, automatic_name};
pub(super) use self::wanted::{of_gateway, of_ingress, of_listener_set, of_route, of_service};
