//! What is planned for a route, beside its place in the tables.

use crate::model::{Health, ObjectName};

#[derive(Debug, PartialEq)]
pub struct RoutePlan {
    pub uid: String,
    pub api_version: &'static str,
    /// Its health on each parent, for clients that have got as far as that Gateway. A parent that
    /// nobody serves has no name here.
    pub parts: Vec<(Option<ObjectName>, Health)>,
}
