//! Where kindlb may differ from ingress-nginx, and why. docs/nginx.md has the main ones for users.
//!
//! None of these lets kindlb serve a request that nginx refuses.

use kindlb::model::PathType;
use percent_encoding::percent_decode_str;

use super::cases::{Manifest, Path, Request};
use crate::wire::Message;

pub struct Case<'a> {
    pub manifests: &'a [Manifest],
    pub request: &'a Request,
    pub nginx: Message,
    pub kindlb: Message,
}

pub type Difference = (&'static str, fn(&Case) -> bool);

/// The two choose other backends, or kindlb refuses what nginx serves.
pub const OF_CHOICE: [Difference; 9] = [
    ("of two patterns that are both written /, the older wins", |case| {
        let is_root = |answer| case.chosen(answer).is_some_and(|path| path.text == "/");
        case.nginx.header("has-patterns") == Some("true")
            && is_root(&case.nginx)
            && is_root(&case.kindlb)
    }),
    ("nginx redirects to add a slash to a path, and Kubernetes' rules do not", |case| {
        case.nginx.status() == 301
    }),
    ("Kubernetes ignores the slash at the end of a prefix", |case| {
        case.chosen(&case.kindlb).is_some_and(|path| path.stem() == case.path())
    }),
    ("Exact and Prefix keep their meaning beside another Ingress's patterns", |case| {
        let is_widened = case.chosen(&case.nginx).is_some_and(|path| {
            case.is_literal(path) && !matches_in_kubernetes(path, &case.path())
        });
        let is_passed_over = case.chosen(&case.kindlb).is_some_and(|path| {
            path.kind == PathType::Exact && case.is_literal(path) && path.text == case.path()
        });
        case.nginx.header("has-patterns") == Some("true") && (is_widened || is_passed_over)
    }),
    ("charts end a prefix in /* for the controllers of the clouds", |case| {
        let has_star = case.chosen(&case.kindlb).is_some_and(|path| path.text.ends_with("/*"));
        has_star && case.path().starts_with("/admin/")
    }),
    ("a default backend gets what no rule matches, and never hides a rule", |case| {
        let is_default = |answer| pod(answer).is_some() && case.chosen(answer).is_none();
        let hides_root = case.chosen(&case.kindlb).is_some_and(|path| path.text == "/");
        let is_unmatched = case.nginx.status() == 404 || is_default(&case.nginx);
        let is_guarded_default = case
            .manifests
            .iter()
            .any(|manifest| manifest.guard.keeps_out() && case.kindlb.body.contains("(default)"));
        is_unmatched && (is_default(&case.kindlb) || hides_root || is_guarded_default)
    }),
    ("a guard covers all that its path could be taken to mean", |case| {
        let guarded = case.manifests.iter().filter(|manifest| manifest.guard.keeps_out());
        let mut paths = guarded.flat_map(|manifest| &manifest.paths);
        [403, 500].contains(&case.kindlb.status())
            && paths.any(|path| case.is_on_host(path) && case.path().starts_with(path.stem()))
    }),
    ("a line break ends a pattern for nginx, so a host with a guard refuses one", |case| {
        case.path().contains('\n') && (case.kindlb.status() == 400 || case.path().ends_with('\n'))
    }),
    ("a rewrite must not climb out of its target", |case| {
        case.kindlb.body.contains("the rewritten path would have a dot segment")
    }),
];

/// The same pod gets another path or query.
pub const OF_TARGET: [Difference; 2] = [
    ("dot segments are resolved, so that a pod cannot read them otherwise", |case| {
        let [theirs, ours] = [&case.nginx, &case.kindlb].map(|answer| answer.echoed());
        let [theirs, ours] =
            [theirs.target(), ours.target()].map(|target| target.split('?').next());
        has_dot_segment(&case.request.path) && decoded(ours.unwrap()) == resolved(theirs.unwrap())
    }),
    ("the few characters that no URL may have are escaped", |case| {
        let theirs = case.nginx.echoed().target().to_owned();
        let escaped = theirs.replace('"', "%22").replace('<', "%3C").replace('>', "%3E");
        escaped == case.kindlb.echoed().target()
    }),
];

/// These headers are left out of the comparison.
pub fn differs_in_header(name: &str, request: &Request) -> bool {
    let is_repeated =
        |sent: &str| request.headers.iter().filter(|line| line.starts_with(sent)).count() > 1;
    match name {
        // It is random.
        "x-request-id" => true,
        // Only the proxy could vouch for a client's certificate, so a client's own word is dropped.
        "ssl-client-verify" => true,
        // Several are joined, because HTTP/2 clients split them and HTTP/1 allows only one.
        "cookie" => is_repeated("Cookie"),
        // nginx 1.22 takes the first of several lines, and later versions join them as kindlb does.
        "x-original-forwarded-host" => is_repeated("X-Forwarded-Host"),
        // It is the port in the Host, which is right behind a host port or a portmap too.
        "x-forwarded-port" => request.host.contains(':'),
        _ => false,
    }
}

pub fn pod(answer: &Message) -> Option<usize> {
    answer.header("pod").map(|number| number.parse().unwrap())
}

impl Case<'_> {
    fn path(&self) -> String {
        resolved(&self.request.path)
    }

    fn chosen(&self, answer: &Message) -> Option<&Path> {
        let mut paths = self.manifests.iter().flat_map(|manifest| &manifest.paths);
        paths.find(|path| Some(path.service) == pod(answer))
    }

    fn is_on_host(&self, path: &Path) -> bool {
        self.nginx.header("server-name") == Some(&format!("[{}]", path.host))
    }

    fn is_literal(&self, path: &Path) -> bool {
        let has_it =
            |manifest: &&Manifest| manifest.paths.iter().any(|own| std::ptr::eq(own, path));
        let manifest = self.manifests.iter().find(has_it).unwrap();
        let is_rewritten = manifest.rewrite.is_some_and(|target| target != path.text);
        path.kind != PathType::ImplementationSpecific && !manifest.uses_regex && !is_rewritten
    }
}

fn matches_in_kubernetes(path: &Path, asked: &str) -> bool {
    match path.kind {
        PathType::Exact => asked == path.text,
        _ => format!("{asked}/").starts_with(&format!("{}/", path.stem())),
    }
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into_owned()
}

fn has_dot_segment(path: &str) -> bool {
    decoded(path).split('/').any(|segment| segment == "." || segment == "..")
}

fn resolved(path: &str) -> String {
    let (path, mut kept) = (decoded(path), Vec::new());
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.extend(["/", "/.", "/.."].iter().any(|end| path.ends_with(end)).then_some(""));
    format!("/{}", kept.join("/"))
}
