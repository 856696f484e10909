//! Whether one object may refer to another, and the certificates that references lead to.

use super::conditions::{ConditionDetail, detail};
use super::planner::Planner;
use crate::model::gateway::{
    GROUP, GatewaySpec, Meta, Namespaces, Object, Reference, Requirement, Selector,
};
use crate::model::{Authorities, KeyPair, ObjectName, TlsData, TlsSource, TlsSourceKind};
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

fn selects(selector: &Selector, object: &Meta) -> bool {
    let is_met = |Requirement { key, operator, values }: &Requirement| {
        let value = object.labels.get(key);
        match operator.as_str() {
            "In" => value.is_some_and(|value| values.contains(value)),
            "NotIn" => value.is_none_or(|value| !values.contains(value)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => false,
        }
    };
    selector.match_labels.iter().all(|(key, value)| object.labels.get(key) == Some(value))
        && selector.match_expressions.iter().all(is_met)
}

impl Planner<'_, '_> {
    /// Subscribes to a Secret or a ConfigMap, and returns one part. `invalid` is the reason on failure.
    fn tls_data<T: Clone>(
        &mut self,
        from: &Meta,
        name: TlsSource,
        part: fn(&TlsData) -> &Result<T, String>,
        invalid: &'static str,
    ) -> Result<T, ConditionDetail> {
        check_grant(&mut self.proxy.reads, from, &format!("{:?}", name.kind), &name.object)?;
        self.proxy.reads.tls_data(&name, part).map_err(|message| detail(invalid, message))
    }

    pub(super) fn key_pair(
        &mut self,
        from: &Meta,
        reference: &Reference,
        invalid: &'static str,
    ) -> Result<KeyPair, ConditionDetail> {
        if reference.core_kind("Secret") != Some("Secret") {
            let kind = reference.full_kind();
            return Err(detail(
                invalid,
                format!("the certificate {} is a {kind}, and must be a Secret", reference.name),
            ));
        }
        let name = TlsSource { kind: TlsSourceKind::Secret, object: reference.target(from) };
        self.tls_data(from, name, |tls_data| &tls_data.key_pair, invalid)
    }

    /// Returns the authorities of the valid references, and why the first invalid one failed.
    pub(super) fn authorities(
        &mut self,
        from: &Meta,
        references: &[Reference],
        wrong_kind: &'static str,
    ) -> (Option<Authorities>, Option<ConditionDetail>) {
        let (mut valid, mut first_unresolved) = (Vec::new(), None);
        for reference in references {
            let kind = match reference.core_kind("ConfigMap") {
                Some("ConfigMap") => Ok(TlsSourceKind::ConfigMap),
                Some("Secret") => Ok(TlsSourceKind::Secret),
                _ => Err(detail(
                    wrong_kind,
                    format!(
                        "the authority {} is a {}, and must be a ConfigMap or a Secret",
                        reference.name,
                        reference.full_kind()
                    ),
                )),
            };
            let read = kind.and_then(|kind| {
                let name = TlsSource { kind, object: reference.target(from) };
                self.tls_data(
                    from,
                    name,
                    |tls_data| &tls_data.authorities,
                    "InvalidCACertificateRef",
                )
            });
            match read {
                Ok(authorities) => valid.push(authorities),
                Err(detail) => first_unresolved = first_unresolved.or(Some(detail)),
            }
        }
        ((!valid.is_empty()).then(|| Authorities::together(&valid)), first_unresolved)
    }

    /// Returns the certificate that a Gateway shows to its backends.
    pub(super) fn client_identity(
        &mut self,
        gateway: &Object<GatewaySpec>,
    ) -> Result<Option<KeyPair>, ConditionDetail> {
        let reference = gateway.spec.tls.backend.client_certificate_ref.as_ref();
        reference
            .map(|reference| self.key_pair(&gateway.meta, reference, "InvalidClientCertificateRef"))
            .transpose()
    }
}
