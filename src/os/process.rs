//! How this process names itself to people.

use std::sync::LazyLock;

use super::native::user_and_host;

/// Returns a unique, human-readable description of this process.
pub fn describe_process() -> String {
    static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
        let (user, host) = user_and_host();
        let since = k8s_openapi::jiff::Timestamp::now();
        format!("pid {} of {user} on {host}, since {since:.3}", std::process::id())
    });
    DESCRIPTION.clone()
}
