//! Finds the files whose items each source file uses.
//!
//! It follows `use` statements, re-exports and qualified paths. It does not see a method call, and of a
//! module with a file for each system it reads only the first.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// For each file under `src/`, the other files that it uses.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    file: String,
    parent: usize,
    children: BTreeMap<String, usize>,
    defined: BTreeSet<String>,
    /// The path behind each name that a `use` has brought into scope.
    imported: BTreeMap<String, String>,
    /// The modules that are imported with `*`.
    globs: Vec<String>,
    /// Every path that the file uses. A re-export is not a use.
    used: Vec<String>,
}

struct Crate {
    modules: Vec<Module>,
    comment_or_string: Regex,
    child: Regex,
    definition: Regex,
    import: Regex,
    path: Regex,
}

pub fn graph(source_root: &Path) -> Graph {
    let regex = |pattern| Regex::new(pattern).unwrap();
    let mut sources = Crate {
        modules: Vec::new(),
        comment_or_string: regex(r#"(?s)//[^\n]*|path = "[^"]*"|'\\?"'|"(\\.|[^"\\])*""#),
        child: regex(r#"(?:path = "([^"]+)"[^;]*?)?\bmod (\w+);"#),
        definition: regex(r"\s(?:fn|struct|enum|trait|type|const|static) (\w+)"),
        import: regex(r"\buse ([^;]+);"),
        path: regex(r"\b\w+(::\w+)+"),
    };
    sources.read(source_root, "lib.rs", 0);
    let edges = |(index, module): (usize, &Module)| {
        let targets = module.used.iter().filter_map(|path| sources.definer(index, path));
        let others = targets.filter(|target| *target != index);
        (module.file.clone(), others.map(|target| sources.modules[target].file.clone()).collect())
    };
    sources.modules.iter().enumerate().map(edges).collect()
}

/// Returns each group of files that can all reach each other.
pub fn cycles(graph: &Graph) -> BTreeSet<BTreeSet<&str>> {
    let reachable: BTreeMap<&str, BTreeSet<&str>> =
        graph.keys().map(|file| (file.as_str(), reachable_from(graph, file))).collect();
    let group = |(file, targets): (&&str, &BTreeSet<_>)| -> BTreeSet<&str> {
        targets.iter().copied().filter(|target| reachable[target].contains(file)).collect()
    };
    reachable.iter().map(group).filter(|group| !group.is_empty()).collect()
}

fn reachable_from<'a>(graph: &'a Graph, start: &str) -> BTreeSet<&'a str> {
    let (mut found, mut queue) = (BTreeSet::new(), Vec::from_iter(&graph[start]));
    while let Some(file) = queue.pop() {
        if found.insert(file.as_str()) {
            queue.extend(&graph[file]);
        }
    }
    found
}

impl Crate {
    /// Adds a file and its child modules, without tests. Returns the file's index.
    fn read(&mut self, source_root: &Path, file: &str, parent: usize) -> usize {
        let text = fs::read_to_string(source_root.join(file)).unwrap();
        let outside_tests = text.split("mod tests {").next().unwrap();
        let code = self.comment_or_string.replace_all(outside_tests, |found: &regex::Captures| {
            if found[0].starts_with("path = ") { found[0].to_owned() } else { String::new() }
        });
        let index = self.modules.len();
        self.modules.push(Module { file: file.to_owned(), parent, ..self.parse(&code) });

        let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
        let children: Vec<_> = self.child.captures_iter(&code).collect();
        for child in children.iter().filter(|child| &child[2] != "tests") {
            let name = &child[2];
            let usual = [format!("{folder}{name}.rs"), format!("{folder}{name}/mod.rs")];
            let explicit = child.get(1).map(|path| format!("{folder}{}", path.as_str()));
            let mut candidates = usual.into_iter().chain(explicit);
            let found = candidates.find(|candidate| source_root.join(candidate).exists());
            let found = found.unwrap_or_else(|| panic!("{file}: no file for `mod {name}`"));
            let child = self.read(source_root, &found, index);
            self.modules[index].children.insert(name.to_owned(), child);
        }
        index
    }

    fn parse(&self, code: &str) -> Module {
        let defined = self.definition.captures_iter(code).map(|found| found[1].to_owned());
        let mut module = Module { defined: defined.collect(), ..Module::default() };
        for import in self.import.captures_iter(code) {
            for item in expand(&import[1]) {
                let (path, alias) = item.split_once(" as ").unzip();
                let path = path.unwrap_or(&item).trim_end_matches("::self");
                if let Some(source) = path.strip_suffix("::*") {
                    module.globs.push(source.to_owned());
                    continue;
                }
                let name = alias.or(path.rsplit("::").next()).unwrap();
                // `use anyhow::anyhow` must not make the crate's name stand for itself.
                if path.split("::").next() != Some(name) {
                    module.imported.insert(name.to_owned(), path.to_owned());
                }
            }
        }
        // Any other mention of an imported name is a use, even if the name is also re-exported.
        let rest = self.import.replace_all(code, "");
        let rest = self.child.replace_all(&rest, "");
        module.used.extend(self.path.find_iter(&rest).map(|path| path.as_str().to_owned()));
        let rest = self.path.replace_all(&rest, "");
        let words = rest.split(|character: char| !character.is_alphanumeric() && character != '_');
        module.used.extend(words.collect::<BTreeSet<_>>().into_iter().map(str::to_owned));
        module
    }

    /// Returns the module that defines the item at `path`, as seen from the module `from`.
    fn definer(&self, from: usize, path: &str) -> Option<usize> {
        match self.resolve(from, path)? {
            Resolved::ItemIn(module) => Some(module),
            Resolved::Module(_) => None,
        }
    }

    fn resolve(&self, from: usize, path: &str) -> Option<Resolved> {
        let mut current = from;
        for name in path.split("::") {
            match self.look_up(current, name)? {
                Resolved::Module(module) => current = module,
                item => return Some(item),
            }
        }
        Some(Resolved::Module(current))
    }

    fn look_up(&self, index: usize, name: &str) -> Option<Resolved> {
        let module = &self.modules[index];
        match name {
            "crate" => Some(Resolved::Module(0)),
            "self" => Some(Resolved::Module(index)),
            "super" => Some(Resolved::Module(module.parent)),
            _ if module.children.contains_key(name) => {
                Some(Resolved::Module(module.children[name]))
            }
            _ if module.imported.contains_key(name) => self.resolve(index, &module.imported[name]),
            _ if module.defined.contains(name) => Some(Resolved::ItemIn(index)),
            _ => module.globs.iter().find_map(|glob| self.through_glob(index, glob, name)),
        }
    }

    fn through_glob(&self, index: usize, glob: &str, name: &str) -> Option<Resolved> {
        let is_local = ["crate::", "self::", "super::"].iter().any(|start| glob.starts_with(start));
        match is_local.then(|| self.resolve(index, glob))?? {
            Resolved::Module(source) => {
                self.modules[source].defined.contains(name).then_some(Resolved::ItemIn(source))
            }
            Resolved::ItemIn(_) => None,
        }
    }
}

enum Resolved {
    Module(usize),
    ItemIn(usize),
}

/// Turns `a::{b, c::{d, e}}` into `a::b`, `a::c::d` and `a::c::e`.
fn expand(tree: &str) -> Vec<String> {
    let (mut paths, mut prefixes) = (Vec::new(), Vec::new());
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let text = piece.trim_end_matches(['{', '}', ',']).trim();
        if piece.ends_with('{') {
            prefixes.push(text);
        } else if !text.is_empty() {
            paths.push(prefixes.concat() + text);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}
