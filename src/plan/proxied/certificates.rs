//! Whether a certificate is for the hosts that it is served for.

use crate::model::text::join_first;

/// Describes a certificate for `certified` that leaves out some of `served`. One that has no
/// alternative names goes by its common name, which is for each client to judge.
pub fn wrong_hosts<'a>(
    certified: &[String],
    served: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    // A certificate's wildcard stands for one label.
    let covers = |name: &String, host: &str| {
        let parent = host.split_once('.').map(|(_, parent)| parent);
        name == host || name.strip_prefix("*.").is_some_and(|own| Some(own) == parent)
    };
    let missing =
        served.into_iter().filter(|host| !certified.iter().any(|name| covers(name, host)));
    let missing = join_first(3, missing, ", ");
    (!certified.is_empty() && !missing.is_empty()).then(|| {
        format!("certificate for {}, and not for {missing}", join_first(3, certified, ", "))
    })
}
