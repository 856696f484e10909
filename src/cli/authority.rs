//! `kindlb ca`, `trust` and `untrust`.

use anyhow::{Result, ensure};
use time::OffsetDateTime;

use super::output::print;
use crate::authority::Root;
use crate::authority::store::{NewDomains, Store, public_root};
use crate::control::Peer;
use crate::error::{describe, explain, failure, remedy};
use crate::model::System;
use crate::model::text::join;
use crate::trust::{self, Change};
use crate::{engine, os};

pub async fn trust() -> Result<()> {
    let root = root(&[]).await?;
    let domains = join(root.domains.iter().map(|domain| format!(".{domain}")), ", ");
    print(format!("{} can sign only for {domains}\n", root.name))?;
    set_everywhere(Some(&root))?;
    // With a browser's store, that would have been a failure.
    if System::THIS == System::Linux
        && let Err(error) = trust::check_certutil()
    {
        print(format!("for a browser that has not run yet, {}\n", explain(&error)))?;
    }
    Ok(())
}

pub fn untrust() -> Result<()> {
    set_everywhere(None)
}

/// Returns the authority that the running kindlb has, or else the next one would. If that lacks one
/// of `domains`, a new one replaces it.
pub async fn root(domains: &[String]) -> Result<Root> {
    let peer = Peer::find(engine::chosen()?.as_deref()).await?;
    let launch = peer.map(|peer| peer.identity.launch);
    let running = launch.as_ref().and_then(|launch| launch.authority.as_deref());
    if launch.is_some() && running.is_none() {
        tracing::warn!(
            "the running kindlb has no authority; restart it, and if it still has none, its log says why"
        );
    }
    let (found, is_roots) = match (running, &launch) {
        (Some(pem), Some(launch)) => (Some(Root::read(pem)?), launch.is_elevated),
        _ if os::is_elevated() => (None, true),
        _ => {
            let of_root = os::system_data_folder().ok().and_then(|folder| public_root(&folder));
            // On Windows both have one folder.
            let is_roots = of_root.is_some() && cfg!(unix);
            (of_root, is_roots)
        }
    };
    if let Some(root) = found.filter(|root| root.lacking(domains).is_empty()) {
        return Ok(root);
    }
    ensure!(
        is_roots == os::is_elevated() || cfg!(windows),
        if is_roots {
            failure("the authority is root's", os::ELEVATE)
        } else {
            failure("the running kindlb has your own authority, not root's", "run it without sudo")
        }
    );
    Ok(Store::own()?.open(domains, NewDomains::ReplaceAuthority, OffsetDateTime::now_utc())?.root)
}

/// One store's failure does not keep the others from being changed.
fn set_everywhere(wanted: Option<&Root>) -> Result<()> {
    let (mut causes, mut remedies, mut has_changed) = (Vec::new(), Vec::new(), false);
    for store in trust::stores() {
        match trust::set(&*store, wanted) {
            Ok(change) => {
                has_changed |= !matches!(change, Change::AlreadyThere | Change::NotThere);
                print(format!("{change} {store}\n"))?;
            }
            Err(error) => {
                causes.push(format!("cannot change {store}: {}", describe(&error)));
                remedies.extend(remedy(&error).filter(|remedy| !remedies.contains(remedy)));
            }
        }
    }
    if has_changed {
        print("a browser that is open may need a restart\n")?;
    }
    ensure!(causes.is_empty(), failure(causes.join("; "), remedies.join("; ")));
    Ok(())
}
