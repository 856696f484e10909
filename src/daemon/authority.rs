//! Opens the certificate authority at the start.

use std::sync::Arc;

use time::OffsetDateTime;

use crate::authority::Authority;
use crate::authority::store::{NewDomains, Store, public_root};
use crate::error::explain;
use crate::model::System;
use crate::model::text::join;
use crate::os;
use crate::plan::Options;

/// Serving does not depend on it, and some containers have nowhere to keep one.
pub fn open(options: &Options) -> Option<Arc<Authority>> {
    const WITHOUT: &str = "hosts without a Secret get self-signed certificates";
    let domains = options.settings.names.as_ref().map_or(&[][..], |names| &names.domains);
    let store = Store::own().inspect_err(|error| {
        tracing::info!("{WITHOUT}, for want of a writable folder for an authority");
        tracing::debug!("{}", explain(error));
    });
    let opened = store.ok()?.open(domains, NewDomains::Leave, OffsetDateTime::now_utc());
    let authority =
        opened.inspect_err(|error| tracing::warn!("{WITHOUT}: {}", explain(error))).ok()?;

    let trust = System::THIS.privileged("kindlb trust");
    let lacking = join(authority.root.lacking(domains), ",");
    if !lacking.is_empty() {
        let as_daemon = |command: &str| match os::is_elevated() {
            true => System::THIS.privileged(command),
            false => format!("`{command}`"),
        };
        tracing::warn!(
            "kindlb's authority cannot sign for {lacking}, where {WITHOUT}; to replace it, run {}, {} and {trust}",
            as_daemon(&format!("kindlb ca --domain={lacking}")),
            as_daemon("kindlb restart"),
        );
    }
    let of_root = os::system_data_folder().ok().and_then(|folder| public_root(&folder));
    if of_root.is_some_and(|of_root| of_root != authority.root) {
        tracing::info!(
            "without sudo kindlb has another authority than root's; {trust} trusts this one"
        );
    }
    Some(Arc::new(authority))
}
