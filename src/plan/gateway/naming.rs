//! The headless Service by whose name pods reach a Gateway, in whichever cluster it is made.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::model::gateway::{
    Action, DIGEST, GROUP, GatewaySpec, GatewayUpdate, MADE_BY_KINDLB, Object, SERVICE_SUFFIX,
};
use crate::model::{
    Balancer, Family, ObjectName, Reason, Service, ServicePort, is_user_annotation, stable_hash,
};
use crate::plan::proxied::ProxyPlanner;

const LONGEST_LABEL: usize = 63;
/// An object that is deleted right after its creation may never show in a watch. So a creation is
/// repeated at this interval until the object does show.
pub const REPEAT_CREATION: Duration = Duration::from_secs(5);

/// A Service's name is one label that begins with a letter, and a Gateway's need not be.
pub fn service_of(gateway: &ObjectName) -> ObjectName {
    let mut name = format!("{}{SERVICE_SUFFIX}", gateway.name);
    let is_label =
        name.starts_with(|first: char| first.is_ascii_alphabetic()) && !name.contains('.');
    if !is_label || name.len() > LONGEST_LABEL {
        let start: String = gateway.name.replace('.', "-").chars().take(40).collect();
        name = format!("gw-{start}-{:08x}{SERVICE_SUFFIX}", stable_hash(&gateway.name) as u32);
    }
    ObjectName::new(&gateway.namespace, &name)
}

pub fn is_ours(name: &ObjectName, service: &Service) -> bool {
    service.annotations.contains_key(DIGEST) && name.name.ends_with(SERVICE_SUFFIX)
}

pub fn deletion(name: &ObjectName, service: &Service) -> GatewayUpdate {
    let slices = Family::BOTH.map(|family| slice_name(name, family));
    let action = Action::Delete { service: name.clone(), slices };
    GatewayUpdate::new(format!("Service {name}"), &service.version, action)
}

/// Returns the write that has the Gateway's Service lead to the balancer, unless it does already.
pub fn give_name(
    proxy: &mut ProxyPlanner<'_>,
    gateway: &Object<GatewaySpec>,
    ports: &[ServicePort],
    balancer: &mut Balancer,
) -> Option<GatewayUpdate> {
    let (name, now) = (&service_of(&gateway.meta.name), proxy.context.now);
    let found = proxy.reads.service(name).map(|service| service.annotations.get(DIGEST));
    if found == Some(None) {
        balancer.add_problem(Reason::ServiceNameTaken.because(format!(
            "the Service {name} is not kindlb's, so that name does not lead to the Gateway; rename one of them"
        )));
        return None;
    }

    let mut objects = manifests(gateway, name, ports, &balancer.addresses);
    let digest = format!("{:016x}", stable_hash(&json!(objects).to_string()));
    let endpoints = proxy.reads.slices(name).into_iter().flat_map(|slice| &slice.endpoints);
    let addresses: BTreeSet<IpAddr> =
        endpoints.filter_map(|endpoint| endpoint.address.parse().ok()).collect();
    if found == Some(Some(&digest)) && balancer.addresses.iter().all(|own| addresses.contains(own))
    {
        return None;
    }
    objects[0]["metadata"]["annotations"][DIGEST] = json!(digest);
    proxy.reads.rerun_at(now + REPEAT_CREATION);
    Some(GatewayUpdate::new(format!("Service {name}"), &format!("{now:?}"), Action::Apply(objects)))
}

fn slice_name(service: &ObjectName, family: Family) -> String {
    format!("{}-{}", service.name, family.either("ipv4", "ipv6"))
}

/// Returns the Service, and then a slice for each family. One without an address is empty.
fn manifests(
    gateway: &Object<GatewaySpec>,
    name: &ObjectName,
    ports: &[ServicePort],
    addresses: &[IpAddr],
) -> Vec<Value> {
    let (meta, infrastructure) = (&gateway.meta, &gateway.spec.infrastructure);
    let mut labels = infrastructure.labels.clone();
    labels.insert(MADE_BY_KINDLB.0.to_owned(), MADE_BY_KINDLB.1.to_owned());
    if meta.name.name.len() <= LONGEST_LABEL {
        labels.insert(format!("{GROUP}/gateway-name"), meta.name.name.to_string());
    }
    // The API server refuses some load balancer annotations on a Service of another type.
    let mut annotations = infrastructure.annotations.clone();
    annotations.retain(|key, _| !is_user_annotation(&key.to_ascii_lowercase()));
    let owner = json!({
        "apiVersion": format!("{GROUP}/{}", meta.api_version),
        "kind": meta.kind.name(),
        "name": meta.name.name,
        "uid": meta.uid,
        "controller": true,
    });
    let metadata = |own_name: &str| json!({"name": own_name, "namespace": name.namespace, "labels": labels, "annotations": annotations, "ownerReferences": [owner]});
    let ports: Value = ports
        .iter()
        .map(|port| json!({"name": port.name, "port": port.port.number, "protocol": port.port.protocol}))
        .collect();

    let spec = json!({"clusterIP": "None", "ports": ports});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(&name.name), "spec": spec});
    let slices = Family::BOTH.map(|family| {
        let mut metadata = metadata(&slice_name(name, family));
        metadata["labels"]["kubernetes.io/service-name"] = json!(name.name);
        metadata["labels"]["endpointslice.kubernetes.io/managed-by"] = json!("kindlb.dev");
        let endpoint = family
            .pick(addresses)
            .map(|address| json!({"addresses": [address], "conditions": {"ready": true}}));
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata,
            "addressType": family.to_string(),
            "endpoints": Vec::from_iter(endpoint),
            "ports": ports,
        })
    });
    [service].into_iter().chain(slices).collect()
}
