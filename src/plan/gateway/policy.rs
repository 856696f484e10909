//! BackendTLSPolicies: which one governs a port of a Service, and what their statuses say.

use std::sync::Arc;

use super::compiler::Compiler;
use super::conditions::{ConditionDetail, StatusEntry, Verdict, detail, unknown_field};
use super::references::{FoundAuthorities, authorities};
use crate::http::{BackendCheck, ClientTls};
use crate::model::Authorities;
use crate::model::gateway::{BackendTlsPolicySpec, Object, Reference};
use crate::plan::proxied::BackendPort;

type Policy = Object<BackendTlsPolicySpec>;

/// Returns the policy's most specific reference to this port.
fn target<'p>(policy: &'p Policy, backend: &BackendPort<'_>) -> Option<&'p Reference> {
    let targets = policy.spec.target_refs.iter().chain(&policy.spec.target_ref);
    let matching = targets.filter(|reference| {
        reference.core_kind("") == Some("Service")
            && *reference.name == *backend.service.name
            && reference.section_name.as_ref().is_none_or(|section| *section == backend.port.name)
    });
    matching.max_by_key(|reference| reference.section_name.is_some())
}

impl Compiler<'_, '_> {
    /// Returns how to speak TLS to the backend, if a policy says so. An invalid policy fails closed.
    pub(super) fn client_tls(
        &mut self,
        backend: &BackendPort<'_>,
    ) -> Result<Option<Arc<ClientTls>>, ConditionDetail> {
        let targeting = (self.proxy.reads.policies(&backend.service.namespace))
            .filter_map(|policy| Some((policy, target(policy, backend)?.section_name.is_none())));
        let mut policies: Vec<(&Arc<Policy>, bool)> = targeting.collect();
        policies
            .sort_by_key(|(policy, is_for_all_ports)| (*is_for_all_ports, policy.meta.seniority()));

        let mut governing = None;
        for (policy, is_for_all_ports) in &policies {
            let references = &policy.spec.validation.ca_certificate_refs;
            let found = authorities(&mut self.proxy.reads, &policy.meta, references, "InvalidKind");
            let trusted = trusted_by(policy, &found);
            let senior = policies.iter().find(|(_, other)| other == is_for_all_ports);
            let senior = senior.map(|(senior, _)| &senior.meta);
            let conflict = senior.filter(|senior| senior.uid != policy.meta.uid).map(|senior| {
                detail("Conflicted", format!("the {senior} has the same target, and comes first"))
            });
            let entry = StatusEntry {
                reference: self.parent.gateway.meta.reference(),
                controller: self.parent.controller.clone(),
                conditions: vec![
                    ("Accepted", Verdict::unless(conflict.as_ref().or(trusted.as_ref().err()))),
                    ("ResolvedRefs", Verdict::unless(found.unresolved.as_ref())),
                ],
            };
            self.attachment.policies.push((policy.meta.name.clone(), entry));
            governing.get_or_insert((policy, trusted));
        }

        let Some((policy, trusted)) = governing else { return Ok(None) };
        let authorities = trusted.map_err(|invalid| {
            let message = format!("{}: {}", policy.meta, invalid.message);
            ConditionDetail { reason: invalid.reason, ..detail("", message) }
        })?;
        let identity = self.parent.identity.clone()?;
        let validation = &policy.spec.validation;
        let check = BackendCheck { authorities, alt_names: validation.subject_alt_names.clone() };
        Ok(Some(ClientTls::new(validation.hostname.clone(), true, Some(check), identity)))
    }
}

/// Returns the policy's authorities, which are `None` for this machine's.
fn trusted_by(
    policy: &Policy,
    found: &FoundAuthorities,
) -> Result<Option<Authorities>, ConditionDetail> {
    let options = (!policy.spec.options.is_empty()).then_some("options");
    if let Some(field) = policy.unknown.first().map(String::as_str).or(options) {
        return Err(unknown_field(field));
    }
    match (found.valid("the backend"), policy.spec.validation.well_known.as_deref()) {
        (Err(_), Some("System")) => Ok(None),
        (Err(_), Some(other)) => {
            let message = format!("wellKnownCACertificates is {other}, and only System is known");
            Err(detail("Invalid", message))
        }
        (valid, _) => valid.map(Some),
    }
}
