//! The layout of the source: no circle of imports between the folders and files at the top of a crate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::support::repository;

/// For each module at the top of a crate, the names that it takes from the crate's root.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The first name of each path that begins with `root`, as in `crate::a::b` or `crate::{a::b, c}`.
fn names_under(root: &str, code: &str) -> Vec<String> {
    let first_name = |path: &str| {
        let letters = path.trim_start().chars();
        letters
            .take_while(|letter| letter.is_alphanumeric() || *letter == '_')
            .collect()
    };
    let mut names = Vec::new();
    for rest in code.split(root).skip(1) {
        let Some(group) = rest.strip_prefix('{') else {
            names.push(first_name(rest));
            continue;
        };
        let mut depth = 0;
        let items = group.split(';').next().unwrap().split(|letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            letter == ',' && depth == 0
        });
        names.extend(items.map(first_name));
    }
    names
}

/// What the module at `path`, which is `depth` levels below the crate's root, takes from that root outside its tests.
fn imports_of(path: &Path, depth: usize) -> Vec<String> {
    if path.is_dir() {
        let inner = fs::read_dir(path)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        return inner
            .flat_map(|path| imports_of(&path, depth + usize::from(!path.ends_with("mod.rs"))))
            .collect();
    }
    if path.extension().is_none_or(|own| own != "rs") || path.ends_with("tests.rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim().starts_with("//"));
    let code: String = lines.collect();
    let roots = ["crate::".into(), "super::".repeat(depth)];
    let names = roots.iter().flat_map(|root| names_under(root, &code));
    names.collect()
}

/// The modules that are in a circle, or that import one.
fn caught_in_circles(mut imports: Imports) -> Vec<String> {
    loop {
        let left = imports.clone();
        imports.retain(|own, names| {
            names
                .iter()
                .any(|name| name != own && left.contains_key(name))
        });
        if imports.len() == left.len() {
            return imports.into_keys().collect();
        }
    }
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    for folder in [
        "tlog/src",
        "evidence/src",
        "host/src",
        "witness/src",
        "monitor/src",
        "src",
    ] {
        let mut imports = Imports::new();
        for entry in fs::read_dir(repository(folder)).unwrap() {
            let path = entry.unwrap().path();
            let module = path.file_stem().unwrap().to_str().unwrap().into();
            imports
                .entry(module)
                .or_default()
                .extend(imports_of(&path, 1));
        }
        let caught = caught_in_circles(imports);
        assert!(caught.is_empty(), "a circle in {folder}, among {caught:?}");
    }
}

#[test]
fn a_circle_is_found() {
    let modules = [
        ("a", "use crate::{b::{c, d}, e};"),
        ("b", "crate::a::run()"),
        ("c", "use crate::a;"),
        ("e", "use crate::e::Own;"),
    ];
    let imports = modules.map(|(name, code)| {
        (
            name.into(),
            names_under("crate::", code).into_iter().collect(),
        )
    });
    assert_eq!(caught_in_circles(imports.into()), ["a", "b", "c"]);
}
