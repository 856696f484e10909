//! What is kept of a Secret or a ConfigMap that a manifest refers to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{Authorities, KeyPair, ObjectName};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const AUTHORITIES: &str = "ca.crt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DataSourceKind {
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("the {kind:?} {object}")]
pub struct DataSource {
    pub kind: DataSourceKind,
    pub object: ObjectName,
}

/// Each error is the end of a sentence about the object, and quotes nothing of its contents.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceData {
    pub key_pair: Result<KeyPair, String>,
    pub authorities: Result<Authorities, String>,
    /// The values under all other keys.
    pub entries: Result<Entries, String>,
}

#[derive(Clone, PartialEq, Eq, Hash, derive_more::Deref)]
pub struct Entries {
    #[deref]
    values: Arc<BTreeMap<String, Vec<u8>>>,
    /// It also has a `tls.crt`, usable or not.
    pub has_certificate: bool,
}

/// The values may be credentials.
impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

impl SourceData {
    pub fn unusable(why: &str) -> Self {
        let why = why.to_owned();
        Self { key_pair: Err(why.clone()), authorities: Err(why.clone()), entries: Err(why) }
    }

    pub fn read(entries: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let mut entries = BTreeMap::from_iter(entries);
        let has_certificate = entries.contains_key(CERTIFICATE);
        let [certificate, key, authorities] = [CERTIFICATE, KEY, AUTHORITIES]
            .map(|name| entries.remove(name).ok_or_else(|| format!("has no {name}")));
        Self {
            key_pair: certificate.and_then(|certificate| KeyPair::read(&certificate, &key?)),
            authorities: authorities.and_then(|pem| Authorities::read(&pem)),
            // An emptied map would keep its node, for each of thousands of certificates.
            entries: Ok(Entries {
                values: Arc::new(entries.into_iter().collect()),
                has_certificate,
            }),
        }
    }
}
