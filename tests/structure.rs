//! Each module imports only from those that docs/architecture.md puts beneath it, and no files
//! import each other in a cycle.

#[path = "structure/imports.rs"]
mod imports;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Returns what a top-level module may import. A module that is not named here fails the test.
fn allowed(module: &str) -> Vec<&'static str> {
    let plumbing = vec!["model", "error", "task", "handover", "os"];
    let edges = ["engine", "cluster", "probe", "forward", "access", "names", "dns", "control"];
    let all_below_daemon = [&plumbing[..], &edges, &["plan", "http"]].concat();
    match module {
        "model" | "task" | "lib" | "main" => vec![],
        "http" | "error" => vec!["model"],
        "plan" => vec!["model", "http"],
        "handover" => vec!["task"],
        "os" | "engine" | "stream" | "names" | "autostart" | "authority" => plumbing,
        "trust" => [&plumbing[..], &["authority"]].concat(),
        "access" | "dns" => [&plumbing[..], &["stream"]].concat(),
        "cluster" | "probe" | "forward" | "control" => [&plumbing[..], &["engine"]].concat(),
        "proxy" => [&plumbing[..], &["http", "stream", "authority"]].concat(),
        "daemon" => [&all_below_daemon[..], &["proxy", "stream", "authority"]].concat(),
        "doctor" => [&all_below_daemon[..], &["daemon", "proxy"]].concat(),
        "cli" => [&all_below_daemon[..], &["daemon", "doctor", "autostart", "authority", "trust"]]
            .concat(),
        new => panic!("say here, and in docs/architecture.md, what `{new}` may import"),
    }
}

fn source_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Returns the first name of each path that follows `prefix`, also inside `{a, b::{c}}`.
fn names_after<'a>(prefix: &str, code: &'a str) -> BTreeSet<&'a str> {
    let first_name = |path: &'a str| {
        path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        names.insert(first_name(rest));
        let mut depth = 0;
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => drop(names.insert(first_name(&rest[index + 1..]))),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

#[test]
fn grouped_imports_are_seen_too() {
    let code = "use crate::{a, b::{x, y},\n c};\nfn f() { crate::d::g(); }";
    assert_eq!(names_after("crate::", code), ["a", "b", "c", "d"].into());
}

#[test]
fn imports_point_downwards() {
    let mut problems = Vec::new();
    for file in source_files(&source_root()) {
        let relative = file.strip_prefix(source_root()).unwrap().with_extension("");
        let parts: Vec<&str> = relative.iter().map(|part| part.to_str().unwrap()).collect();
        let (module, code) = (parts[0], fs::read_to_string(&file).unwrap());
        // Enough of `super::` leads to the crate's root as well, except in a module of tests.
        let depth = parts.iter().filter(|part| **part != "mod").count();
        let outside_tests = code.split("mod tests {").next().unwrap();
        let upwards = names_after(&"super::".repeat(depth), outside_tests);
        for import in names_after("crate::", &code).union(&upwards) {
            if *import != module && !allowed(module).contains(import) {
                problems.push(format!("src/{}.rs imports {import}", relative.display()));
            }
        }
    }
    assert_eq!(problems, [""; 0]);
}

#[test]
fn the_model_the_routes_and_the_plan_do_no_io() {
    let forbidden = [
        "tokio::",
        "tracing::",
        "kube::",
        "bollard::",
        "std::fs",
        "std::env",
        "std::process",
        "Instant::now",
    ];
    let mut problems = Vec::new();
    for file in ["model", "http", "plan"]
        .iter()
        .flat_map(|module| source_files(&source_root().join(module)))
    {
        let code = fs::read_to_string(&file).unwrap();
        let outside_tests = code.split("mod tests {").next().unwrap();
        // That part of kube has types and no client.
        let outside_tests = outside_tests.replace("kube::core::", "");
        if !file.starts_with(source_root().join("plan/tests")) && !file.ends_with("tests.rs") {
            let used = forbidden.iter().filter(|name| outside_tests.contains(**name));
            problems.extend(used.map(|name| format!("{} uses {name}", file.display())));
        }
    }
    assert_eq!(problems, [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    let graph = imports::graph(&source_root());
    assert!(graph["cli/status.rs"].contains("cli/output.rs"), "a plain import is not seen");
    assert!(graph["cli/running.rs"].contains("control/peer.rs"), "a re-export is not followed");
    assert!(!graph["control/mod.rs"].contains("control/peer.rs"), "a re-export counts as a use");

    let mut problems = Vec::new();
    for cycle in &imports::cycles(&graph) {
        problems
            .push(format!("these files form a cycle: {}", Vec::from_iter(cycle.clone()).join(" ")));
        for file in cycle {
            let used = cycle.iter().filter(|other| graph[*file].contains(**other));
            problems.push(format!("    {file} uses {:?}", Vec::from_iter(used)));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
