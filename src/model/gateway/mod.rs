//! The objects of Gateway API. Their types are our own, so that one set reads every version of it.

mod meta;
mod objects;
mod route;
mod settings;
mod spec;

pub use self::meta::*;
pub use self::objects::*;
pub use self::route::*;
pub use self::settings::*;
pub use self::spec::*;
