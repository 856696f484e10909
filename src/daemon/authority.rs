//! Opens the certificate authority at the start.

use std::sync::Arc;

use time::OffsetDateTime;

use crate::authority::Authority;
use crate::authority::store::{NewDomains, Store};
use crate::error::explain;
use crate::model::text::join;
use crate::plan::Options;

/// Serving does not depend on it, and some containers have nowhere to keep one.
pub fn open(options: &Options) -> Option<Arc<Authority>> {
    const WITHOUT: &str = "hosts without a Secret get self-signed certificates";
    let domains = options.settings.names.as_ref().map_or(&[][..], |names| &names.domains);
    let store = Store::own().inspect_err(|error| tracing::info!("{WITHOUT}: {}", explain(error)));
    let opened = store.ok()?.open(domains, NewDomains::Leave, OffsetDateTime::now_utc());
    let authority =
        opened.inspect_err(|error| tracing::warn!("{WITHOUT}: {}", explain(error))).ok()?;

    let lacking = join(authority.root.lacking(domains), ",");
    if !lacking.is_empty() {
        tracing::warn!(
            "kindlb's authority cannot sign for {lacking}, where {WITHOUT}; to replace it, run \
             `kindlb ca --domain={lacking}`, `kindlb restart` and `kindlb trust`"
        );
    }
    Some(Arc::new(authority))
}
