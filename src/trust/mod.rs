//! Puts kindlb's authority into the trust stores of the system and the browsers, and takes it out.
//!
//! A store holds at most one authority of kindlb's, so trusting a new one ends the trust in the old.

mod nss;
mod store;
mod system;

pub use self::nss::check_certutil;
pub use self::store::{Change, TrustStore, set};

pub fn stores() -> Vec<Box<dyn TrustStore>> {
    let mut stores: Vec<Box<dyn TrustStore>> = vec![Box::new(system::SystemStore::find())];
    for database in nss::Database::all() {
        stores.push(Box::new(database));
    }
    stores
}
