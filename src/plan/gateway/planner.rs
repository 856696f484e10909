//! What the steps of planning a Gateway work with.

use std::sync::Arc;

use super::conditions::{ConditionDetail, StatusEntry};
use crate::http::Upstream;
use crate::model::gateway::{GatewaySpec, Object};
use crate::model::{KeyPair, ObjectName};
use crate::plan::proxied::ProxyPlanner;

pub struct Planner<'a, 'b> {
    pub proxy: &'b mut ProxyPlanner<'a>,
}

/// The Gateway for which a route is being compiled, and what the route's backends turn out to use.
pub struct Scope<'a> {
    pub gateway: &'a Object<GatewaySpec>,
    /// The name by which the Gateway's class knows kindlb.
    pub controller: &'a str,
    /// The certificate that the Gateway shows to backends.
    pub identity: Result<Option<KeyPair>, ConditionDetail>,
    pub upstreams: Vec<Arc<Upstream>>,
    /// What each BackendTLSPolicy's status is to say of the Gateway.
    pub policies: Vec<(ObjectName, StatusEntry)>,
}
