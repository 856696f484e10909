//! Gives addresses to owners of any kind.

mod allocator;
mod claims;
mod own;
mod pool;
mod request;

pub use self::allocator::{Allocator, Reallocation};
pub use self::own::OwnAddresses;
pub use self::pool::{
    AddressSpace, Range, Reach, Spaces, namespace_address, private_address, private_addresses,
    probe_address,
};
pub use self::request::{AddressRequest, Sharing};
