//! Holds `core` to its layers: a module may use only its own layer and earlier ones, and no modules form a cycle.
#![cfg(not(target_arch = "wasm32"))]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The modules of each layer, from the bottom up. `docs/architecture.md` gives each layer's invariant.
const LAYERS: [&[&str]; 8] = [
    &["units", "statistics", "id_vec", "strings", "tensor", "graph", "cards", "recording"],
    &["frameworks"],
    &["alloc", "references", "memory_types", "cost", "onnx_ops", "tune"],
    &["storage", "import", "capture", "live"],
    &["analysis", "replay"],
    &["report", "fit", "predict", "diff", "plan", "gate"],
    &["view", "export"],
    &["facade"],
];

/// The crate's root re-exports types of this module only.
const MODULE_OF_ROOT_TYPES: &str = "recording";

/// For each top-level module, the other top-level modules that it uses.
type Dependencies = BTreeMap<String, BTreeSet<String>>;

#[test]
fn every_module_uses_only_its_own_layer_and_earlier_ones() {
    assert_eq!(upward_uses(&dependencies_of_core()), Vec::<String>::new());
}

#[test]
fn no_modules_form_a_cycle() {
    assert_eq!(modules_on_or_above_cycles(dependencies_of_core()), Vec::<String>::new());
}

#[test]
fn the_checks_notice_a_wrong_use() {
    let dependencies = Dependencies::from([
        ("recording".to_owned(), modules_used("use crate::{units::format_ns, report::{Oom, Live}};", 1)),
        ("report".to_owned(), modules_used("fn of(recording: &super::super::Recording) {} // crate::view", 2)),
        ("units".to_owned(), BTreeSet::new()),
    ]);
    assert_eq!(upward_uses(&dependencies), ["recording uses report"]);
    assert_eq!(modules_on_or_above_cycles(dependencies), ["recording", "report"]);
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

fn upward_uses(dependencies: &Dependencies) -> Vec<String> {
    let mut faults = Vec::new();
    for (module, used_modules) in dependencies {
        assert!(layer_of(module).is_some(), "add the module {module} to LAYERS");
        for used in used_modules {
            if layer_of(used) > layer_of(module) {
                faults.push(format!("{module} uses {used}"));
            }
        }
    }
    faults
}

/// Removes modules that use nothing until none is left. Only a cycle keeps that from happening.
fn modules_on_or_above_cycles(mut dependencies: Dependencies) -> Vec<String> {
    while let Some((leaf, _)) = dependencies.iter().find(|(_, used)| used.is_empty()) {
        let leaf = leaf.clone();
        dependencies.remove(&leaf);
        for used in dependencies.values_mut() {
            used.remove(&leaf);
        }
    }
    dependencies.into_keys().collect()
}

fn dependencies_of_core() -> Dependencies {
    let mut dependencies = Dependencies::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module != "lib" {
            let used = dependencies.entry(module.to_owned()).or_default();
            add_modules_used_under(&path, 1, used);
            used.remove(module);
        }
    }
    assert!(dependencies["facade"].contains("report"), "the sources were not understood");
    dependencies
}

/// `depth` is how many modules lie between the crate's root and the code at `path`.
fn add_modules_used_under(path: &Path, depth: usize, used: &mut BTreeSet<String>) {
    if path.is_file() {
        used.extend(modules_used(&fs::read_to_string(path).unwrap(), depth));
        return;
    }
    for entry in fs::read_dir(path).unwrap() {
        let child = entry.unwrap().path();
        add_modules_used_under(&child, if child.ends_with("mod.rs") { depth } else { depth + 1 }, used);
    }
}

/// The top-level modules that some code names. Comments and the tests at the end of a file do not count.
fn modules_used(source: &str, depth: usize) -> BTreeSet<String> {
    let without_tests = source.split("#[cfg(test)]").next().unwrap();
    let code: Vec<&str> = without_tests.lines().map(|line| line.split("//").next().unwrap()).collect();
    let code = code.join("\n").replace(&"super::".repeat(depth), "crate::");

    let mut modules = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        for name in first_segments(path) {
            if layer_of(name).is_some() {
                modules.insert(name.to_owned());
            } else if name.starts_with(char::is_uppercase) {
                modules.insert(MODULE_OF_ROOT_TYPES.to_owned());
            }
        }
    }
    modules
}

/// The first segment of the path with which `text` begins, or of each path in a group such as `{a::b, c}`.
fn first_segments(text: &str) -> Vec<&str> {
    if !text.starts_with('{') {
        return vec![leading_identifier(text)];
    }
    let mut segments = Vec::new();
    let mut open_braces = 0;
    for (position, character) in text.char_indices() {
        match character {
            '{' => open_braces += 1,
            '}' if open_braces == 1 => break,
            '}' => open_braces -= 1,
            _ => {}
        }
        if open_braces == 1 && matches!(character, '{' | ',') {
            segments.push(leading_identifier(text[position + 1..].trim_start()));
        }
    }
    segments
}

fn leading_identifier(text: &str) -> &str {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap()
}
