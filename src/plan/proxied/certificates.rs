//! Whether a certificate is for the hosts that it is served for.

use crate::model::text::join_first;

/// Describes a certificate for `certified` that leaves out some of `served`. One that has no
/// alternative names goes by its common name, which is for each client to judge.
pub fn wrong_hosts<'a>(
    certified: &[String],
    served: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let covers = |name: &String, host: &str| {
        name == host || name.strip_prefix("*.").is_some_and(|parent| is_child(host, parent))
    };
    let missing =
        served.into_iter().filter(|host| !certified.iter().any(|name| covers(name, host)));
    let missing = join_first(3, missing, ", ");
    (!certified.is_empty() && !missing.is_empty()).then(|| {
        format!("certificate for {}, and not for {missing}", join_first(3, certified, ", "))
    })
}

/// A certificate's wildcard stands for one label.
fn is_child(host: &str, parent: &str) -> bool {
    host.split_once('.').is_some_and(|(_, rest)| rest == parent)
}
