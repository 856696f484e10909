//! Whether one object may refer to another, and the certificates that references lead to.

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use super::conditions::{ConditionDetail, detail};
use crate::model::gateway::{GROUP, Meta, Namespaces, Reference};
use crate::model::{Authorities, DataSource, DataSourceKind, KeyPair, ObjectName};
use crate::plan::reads::Reads;

/// Fails unless `from` may refer to this object of Kubernetes' core group.
pub fn check_grant(
    reads: &mut Reads<'_>,
    from: &Meta,
    kind: &str,
    to: &ObjectName,
) -> Result<(), ConditionDetail> {
    let is_referrer = |reference: &Reference| {
        reference.group.as_deref() == Some(GROUP)
            && reference.kind.as_deref() == Some(from.kind.name())
            && reference.namespace.as_deref() == Some(&from.name.namespace)
    };
    let is_target = |reference: &Reference| {
        reference.core_kind("") == Some(kind) && ["", &*to.name].contains(&reference.name.as_str())
    };
    if from.name.namespace == to.namespace {
        return Ok(());
    }
    // A field that kindlb does not know may narrow a grant.
    let mut grants = reads.grants(&to.namespace).filter(|grant| grant.unknown.is_empty());
    if grants
        .any(|grant| grant.spec.from.iter().any(is_referrer) && grant.spec.to.iter().any(is_target))
    {
        return Ok(());
    }
    let message = format!(
        "no ReferenceGrant in the namespace {} lets a {} of {} refer to the {kind} {}",
        to.namespace, from.kind, from.name.namespace, to.name
    );
    Err(detail("RefNotPermitted", message))
}

/// Tells whether `owner` takes objects from the namespace of `candidate`. `default` stands in for a missing `from`.
pub fn admits(
    reads: &mut Reads<'_>,
    allowed: &Namespaces,
    default: &str,
    owner: &Meta,
    candidate: &Meta,
) -> bool {
    let namespace = &candidate.name.namespace;
    match allowed.from.as_deref().unwrap_or(default) {
        "All" => true,
        "Same" => owner.name.namespace == *namespace,
        "Selector" => (allowed.selector.as_ref())
            .zip(reads.namespace(namespace))
            .is_some_and(|(selector, namespace)| selects(selector, namespace)),
        _ => false,
    }
}

/// An invalid selector selects nothing, as in Kubernetes.
fn selects(selector: &LabelSelector, object: &Meta) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(&object.labels))
}

/// `invalid` is the reason on failure.
pub fn key_pair(
    reads: &mut Reads<'_>,
    from: &Meta,
    reference: &Reference,
    invalid: &'static str,
) -> Result<KeyPair, ConditionDetail> {
    if reference.core_kind("Secret") != Some("Secret") {
        let (name, kind) = (&reference.name, reference.full_kind());
        let message = format!("the certificate {name} is a {kind}, and must be a Secret");
        return Err(detail(invalid, message));
    }
    let source = DataSource { kind: DataSourceKind::Secret, object: reference.target(from) };
    check_grant(reads, from, "Secret", &source.object)?;
    reads.source_data(&source, |data| &data.key_pair).map_err(|message| detail(invalid, message))
}

/// What a list of `caCertificateRefs` leads to.
pub struct FoundAuthorities {
    valid: Vec<Authorities>,
    /// Why the first invalid reference has failed.
    pub unresolved: Option<ConditionDetail>,
}

impl FoundAuthorities {
    /// Fails if no reference is valid. `peer` is who the authorities are to check.
    pub fn valid(&self, peer: &str) -> Result<Authorities, ConditionDetail> {
        if self.valid.is_empty() {
            let cause = self.unresolved.as_ref().map_or("it names none", |detail| &detail.message);
            let message = format!("no authority can check {peer}: {cause}");
            return Err(detail("NoValidCACertificate", message));
        }
        Ok(Authorities::together(&self.valid))
    }
}

pub fn authorities(
    reads: &mut Reads<'_>,
    from: &Meta,
    references: &[Reference],
    wrong_kind: &'static str,
) -> FoundAuthorities {
    let read = |reference: &Reference| {
        let kind = match reference.core_kind("ConfigMap") {
            Some("ConfigMap") => DataSourceKind::ConfigMap,
            Some("Secret") => DataSourceKind::Secret,
            _ => {
                let (name, kind) = (&reference.name, reference.full_kind());
                let message = format!(
                    "the authority {name} is a {kind}, and must be a ConfigMap or a Secret"
                );
                return Err(detail(wrong_kind, message));
            }
        };
        let source = DataSource { kind, object: reference.target(from) };
        check_grant(reads, from, &format!("{kind:?}"), &source.object)?;
        let read = reads.source_data(&source, |data| &data.authorities);
        read.map_err(|message| detail("InvalidCACertificateRef", message))
    };
    let (valid, invalid): (_, Vec<_>) = references.iter().map(read).partition_result();
    FoundAuthorities { valid, unresolved: invalid.into_iter().next() }
}
