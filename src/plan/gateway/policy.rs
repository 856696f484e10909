//! BackendTLSPolicies: which one governs a port of a Service, and what their statuses say.

use std::sync::Arc;

use super::conditions::{
    ConditionDetail, StatusEntry, Verdict, detail, reference_to, unknown_field,
};
use super::planner::{Planner, Scope};
use crate::http::{BackendCheck, ClientTls};
use crate::model::gateway::{BackendTlsPolicySpec, Object, Reference};
use crate::model::{Authorities, fingerprint};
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

impl<'a> Planner<'a, '_> {
    /// Returns how to speak TLS to the backend, if a policy says so. An invalid policy fails closed.
    pub(super) fn client_tls(
        &mut self,
        scope: &mut Scope<'a>,
        backend: &BackendPort<'_>,
    ) -> Result<Option<Arc<ClientTls>>, ConditionDetail> {
        let targeting = (self.proxy.reads.policies(&backend.service.namespace))
            .filter_map(|policy| Some((policy, target(policy, backend)?.section_name.is_none())));
        let mut policies: Vec<(&Arc<Policy>, bool)> = targeting.collect();
        policies
            .sort_by_key(|(policy, is_for_all_ports)| (*is_for_all_ports, policy.meta.seniority()));

        let mut governing = None;
        for (policy, is_for_all_ports) in &policies {
            let (trusted, unresolved) = self.trusted_by(policy);
            let senior = policies.iter().find(|(_, other)| other == is_for_all_ports);
            let conflict = senior.filter(|(senior, _)| senior.meta.uid != policy.meta.uid).map(
                |(senior, _)| {
                    detail(
                        "Conflicted",
                        format!("the {} has the same target, and comes first", senior.meta),
                    )
                },
            );
            let entry = StatusEntry {
                reference: reference_to(&scope.gateway.meta),
                controller: scope.controller.to_owned(),
                conditions: vec![
                    ("Accepted", Verdict::unless(conflict.as_ref().or(trusted.as_ref().err()))),
                    ("ResolvedRefs", Verdict::unless(unresolved.as_ref())),
                ],
            };
            scope.policies.push((policy.meta.name.clone(), entry));
            governing.get_or_insert((policy, trusted));
        }

        let Some((policy, trusted)) = governing else { return Ok(None) };
        let authorities = trusted.map_err(|invalid| {
            detail(invalid.reason, format!("{}: {}", policy.meta, invalid.message))
        })?;
        let identity = scope.identity.clone()?;
        let validation = &policy.spec.validation;
        let (server_name, alt_names) =
            (validation.hostname.clone(), validation.subject_alt_names.clone());
        let id = fingerprint((&server_name, &authorities, &alt_names, &identity));
        Ok(Some(Arc::new(ClientTls {
            id,
            check: Some(BackendCheck { server_name, authorities, alt_names }),
            identity,
        })))
    }

    /// Returns the policy's authorities, which are `None` for this machine's, and any reference that has failed.
    fn trusted_by(
        &mut self,
        policy: &Policy,
    ) -> (Result<Option<Authorities>, ConditionDetail>, Option<ConditionDetail>) {
        let validation = &policy.spec.validation;
        let (valid, unresolved) =
            self.authorities(&policy.meta, &validation.ca_certificate_refs, "InvalidKind");
        let options = (!policy.spec.options.is_empty()).then_some("options");
        let unknown = policy.unknown.first().map(String::as_str).or(options);
        let trusted = match (unknown, valid, validation.well_known.as_deref()) {
            (Some(field), ..) => Err(unknown_field(field)),
            (None, Some(valid), _) => Ok(Some(valid)),
            (None, None, Some("System")) => Ok(None),
            (None, None, Some(other)) => Err(detail(
                "Invalid",
                format!("wellKnownCACertificates is {other}, and only System is known"),
            )),
            (None, None, None) => {
                let cause = unresolved.as_ref().map_or("it names none", |detail| &detail.message);
                Err(detail(
                    "NoValidCACertificate",
                    format!("no authority can check the backend: {cause}"),
                ))
            }
        };
        (trusted, unresolved)
    }
}
