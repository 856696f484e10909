//! The contexts of the user's kubeconfig, which say what a name on the command line means.

use std::env;
use std::path::PathBuf;

use kube::config::Kubeconfig;

use crate::model::KubeContext;
use crate::os;

/// Returns the kubeconfig of the person who ran kindlb, also through sudo.
pub(super) fn default_path() -> PathBuf {
    os::invoking_user().home.join(".kube").join("config")
}

/// Returns the context of this name, or the current one. A file that is missing or broken is skipped.
pub fn read_context(name: Option<&str>) -> Option<KubeContext> {
    let paths = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => vec![default_path()],
    };
    // Opening a named pipe would block.
    let files = paths.iter().filter(|path| path.is_file());
    find_context(&Vec::from_iter(files.filter_map(|path| Kubeconfig::read_from(path).ok())), name)
}

/// As in kubectl, the first file that has a value wins.
fn find_context(files: &[Kubeconfig], name: Option<&str>) -> Option<KubeContext> {
    let mut current = files.iter().filter_map(|file| file.current_context.as_deref());
    let name = name.or_else(|| current.find(|name| !name.is_empty()))?;
    let named = files.iter().flat_map(|file| &file.contexts).find(|named| named.name == name)?;
    let context = named.context.as_ref()?;
    Some(KubeContext {
        // A context is often renamed, but its cluster keeps the name that kind gave it.
        cluster: context.cluster.strip_prefix("kind-").map(str::to_owned),
        namespace: context.namespace.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_is_found_in_any_file_and_under_any_name() {
        let files = [
            "current-context: dev",
            "current-context: prod\ncontexts:\n\
             - {name: dev, context: {cluster: kind-a, user: u, namespace: shop}}\n\
             - {name: prod, context: {cluster: eks, user: u}}",
        ];
        let files = files.map(|text| Kubeconfig::from_yaml(text).unwrap());
        let dev = KubeContext { cluster: Some("a".into()), namespace: Some("shop".into()) };
        assert_eq!(find_context(&files, None), Some(dev));
        assert_eq!(find_context(&files, Some("prod")), Some(KubeContext::default()));
        assert_eq!(find_context(&files, Some("other")), None);
    }
}
