//! Turns Kubernetes objects into the plan's inputs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::model::{
    ASSIGNED_IPS, CONDITION, Condition, EXCLUSION_LABEL, Endpoint, EndpointState, Family, IpMode,
    Node, ObjectName, PORTMAPS, PodName, Policy, Port, PortReference, Published, Service,
    ServicePort, Slice, StatusAddress, is_read_annotation,
};

pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const DEFAULT_AFFINITY_SECONDS: u32 = 10_800;

pub fn object_name(meta: &ObjectMeta) -> ObjectName {
    ObjectName::new(
        meta.namespace.as_deref().unwrap_or_default(),
        meta.name.as_deref().unwrap_or_default(),
    )
}

pub fn slice_key(meta: &ObjectMeta) -> (ObjectName, String) {
    let ObjectName { namespace, name } = object_name(meta);
    let owner = meta.labels.as_ref().and_then(|labels| labels.get("kubernetes.io/service-name"));
    (ObjectName { namespace, name: owner.map_or("", String::as_str).into() }, name.to_string())
}

/// Yields the annotations with their keys in lower case.
pub fn annotations(
    all: Option<BTreeMap<String, String>>,
) -> impl Iterator<Item = (String, String)> {
    all.into_iter().flatten().map(|(key, value)| (key.to_ascii_lowercase(), value))
}

fn port(number: i32, protocol: Option<&str>) -> Option<Port> {
    Some(Port {
        number: port_number(Some(number))?,
        protocol: protocol.unwrap_or("TCP").parse().ok()?,
    })
}

pub fn port_number(number: Option<i32>) -> Option<u16> {
    u16::try_from(number?).ok().filter(|number| *number != 0)
}

fn family(name: &str) -> Option<Family> {
    Family::BOTH.into_iter().find(|family| family.to_string() == name)
}

pub fn service(object: core::Service) -> Service {
    let (meta, spec) = (object.metadata, object.spec.unwrap_or_default());
    let published = published(&meta, object.status.unwrap_or_default());
    let timeout = spec
        .session_affinity_config
        .and_then(|config| u32::try_from(config.client_ip?.timeout_seconds?).ok());
    let target_port = |each: &core::ServicePort| {
        let target = match each.target_port.as_ref()? {
            IntOrString::Int(number) => PortReference::Number(port_number(Some(*number))?),
            IntOrString::String(name) => PortReference::Name(name.clone()),
        };
        Some((port(each.port, each.protocol.as_deref())?, target))
    };
    let target_ports = spec.ports.iter().flatten().filter_map(target_port).collect();
    let service_port = |each: core::ServicePort| {
        Some(ServicePort {
            port: port(each.port, each.protocol.as_deref())?,
            name: each.name.unwrap_or_default(),
            node_port: port_number(each.node_port),
            app_protocol: each.app_protocol,
        })
    };
    let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
    let health_port = port_number(spec.health_check_node_port).filter(|_| is_local);
    Service {
        status_writer: status_writer(&meta),
        uid: meta.uid.unwrap_or_default(),
        version: meta.resource_version.unwrap_or_default(),
        created: meta.creation_timestamp.map_or(0, |time| time.0.as_second()),
        deleting: meta.deletion_timestamp.is_some(),
        is_load_balancer: spec.type_.as_deref() == Some("LoadBalancer"),
        external_name: spec.external_name.filter(|_| spec.type_.as_deref() == Some("ExternalName")),
        class: spec.load_balancer_class,
        families: spec.ip_families.iter().flatten().filter_map(|name| family(name)).collect(),
        ports: spec.ports.into_iter().flatten().filter_map(service_port).collect(),
        target_ports,
        policy: health_port.map_or(Policy::Cluster, |health_port| Policy::Local { health_port }),
        affinity: (spec.session_affinity.as_deref() == Some("ClientIP"))
            .then(|| timeout.unwrap_or(DEFAULT_AFFINITY_SECONDS)),
        selector: spec.selector.unwrap_or_default(),
        source_ranges: spec.load_balancer_source_ranges.unwrap_or_default(),
        load_balancer_ip: spec.load_balancer_ip,
        annotations: annotations(meta.annotations)
            .filter(|(key, _)| is_read_annotation(key))
            .collect(),
        published,
    }
}

fn published(meta: &ObjectMeta, status: core::ServiceStatus) -> Published {
    let annotation = |key: &str| meta.annotations.as_ref()?.get(key).cloned();
    let addresses = status.load_balancer.and_then(|status| status.ingress);
    let condition =
        status.conditions.into_iter().flatten().find(|condition| condition.type_ == CONDITION);
    Published {
        ingress: addresses.into_iter().flatten().map(status_address).collect(),
        finalizer: meta.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER),
        assigned: annotation(ASSIGNED_IPS),
        portmaps: annotation(PORTMAPS),
        condition: condition.map(|c| Condition {
            reachable: c.status == "True",
            reason: c.reason,
            message: c.message,
        }),
    }
}

fn status_address(entry: core::LoadBalancerIngress) -> StatusAddress {
    let ports = entry.ports.iter().flatten();
    StatusAddress {
        address: entry.ip.and_then(|address| address.parse().ok()),
        ip_mode: entry
            .ip_mode
            .map(|mode| if mode == "Proxy" { IpMode::Proxy } else { IpMode::Vip }),
        ports: ports.filter_map(|each| port(each.port, Some(&each.protocol))).collect(),
    }
}

pub fn status_writer(meta: &ObjectMeta) -> Option<String> {
    meta.managed_fields.iter().flatten().find_map(|entry| {
        let fields = &entry.fields_v1.as_ref()?.0;
        fields.pointer("/f:status/f:loadBalancer/f:ingress").and(entry.manager.clone())
    })
}

pub fn node(object: core::Node) -> Node {
    let spec = object.spec.unwrap_or_default();
    let taints = spec.taints.unwrap_or_default();
    let tainted = |key: &str| taints.iter().any(|taint| taint.key == key);
    let labels = object.metadata.labels.unwrap_or_default();
    let addresses = object.status.and_then(|status| status.addresses).into_iter().flatten();
    let internal = addresses.filter(|entry| entry.type_ == "InternalIP");
    let pod_ranges = spec.pod_cidrs.unwrap_or_default();
    Node {
        addresses: internal.filter_map(|entry| entry.address.parse().ok()).collect(),
        pod_ranges: pod_ranges.iter().filter_map(|range| range.parse().ok()).collect(),
        // Anything but one of Go's spellings of false excludes, an empty value too.
        excluded: labels.get(EXCLUSION_LABEL).is_some_and(|value| {
            !["false", "False", "FALSE", "f", "F", "0"].contains(&value.as_str())
        }),
        leaving: object.metadata.deletion_timestamp.is_some()
            || tainted("ToBeDeletedByClusterAutoscaler"),
        uninitialized: tainted(UNINITIALIZED_TAINT),
    }
}

pub fn slice(object: EndpointSlice) -> Slice {
    let ports = object.ports.into_iter().flatten();
    let ports = ports.filter_map(|each| {
        Some((each.name.unwrap_or_default(), port(each.port?, each.protocol.as_deref())?))
    });
    let mut unready = Vec::new();
    let endpoints = object.endpoints.into_iter().filter_map(|endpoint| {
        let conditions = endpoint.conditions.unwrap_or_default();
        let state = match (conditions.ready, conditions.serving, conditions.terminating) {
            (Some(true) | None, ..) => EndpointState::Ready,
            (_, Some(true) | None, Some(true)) => EndpointState::Draining,
            (.., Some(true)) => return None,
            _ => {
                let pod = endpoint.target_ref.and_then(|target| target.name);
                unready.extend(pod.or(endpoint.addresses.into_iter().next()));
                return None;
            }
        };
        let pod = endpoint.target_ref.and_then(|target| {
            Some(PodName { name: target.name?, uid: target.uid.unwrap_or_default() })
        });
        let address = endpoint.addresses.into_iter().next()?;
        Some(Endpoint { address, pod, node: endpoint.node_name, state })
    });
    let endpoints = endpoints.collect();
    Slice { family: family(&object.address_type), ports: ports.collect(), endpoints, unready }
}
