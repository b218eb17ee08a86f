//! `src/` is a stack: a folder imports only from those below it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::in_crate;

/// From the bottom up.
const STACK: &[&str] = &[
    "base",
    "wire",
    "weights",
    "ir",
    "serialize",
    "interpret",
    "front",
    "ops",
    "passes",
    "calibrate",
    "builder",
    "nn",
    "models",
    "compile",
    "tools",
    "bin",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().unwrap() == "tests" => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|end| *end == "rs").map(|_| path.into())),
    }
}

/// The floor of each folder, and of each name that `lib.rs` exports.
fn floors() -> HashMap<String, usize> {
    let mut floors: HashMap<_, _> = STACK.iter().map(|name| name.to_string()).zip(0..).collect();
    let root = fs::read_to_string(in_crate("src/lib.rs")).unwrap();
    let exports = Regex::new(r"pub use (\w+)(?:::\w+)*::(\{[^}]*\}|\w+);").unwrap();
    for export in exports.captures_iter(&root) {
        let names = export[2].trim_matches(['{', '}']).split(',').map(str::trim);
        let floor = floors[&export[1]];
        floors.extend(names.map(|name| (name.into(), floor)));
    }
    floors
}

/// The names that the code, tests and comments aside, takes from above its floor.
fn upward(code: &str, floor: usize, floors: &HashMap<String, usize>) -> Vec<String> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = code.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let paths = Regex::new(r"crate::(\{[^;]*\}|\w+)").unwrap();
    let names = paths.captures_iter(&code).flat_map(|path| {
        let items = path.get(1).unwrap().as_str().trim_matches(['{', '}']).split(',');
        items.map(|item| item.split("::").next().unwrap().trim().to_owned())
    });
    names.filter(|name| floors.get(name).is_some_and(|&own| own > floor)).collect()
}

#[test]
fn no_import_goes_up() {
    let (floors, mut faults) = (floors(), Vec::new());
    for entry in fs::read_dir(in_crate("src")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name == "lib.rs" {
            continue;
        }
        let floor = STACK.iter().position(|known| *known == name);
        let floor = floor.unwrap_or_else(|| panic!("src/{name} has no place in the stack"));
        for file in sources(&in_crate("src").join(name)) {
            let names = upward(&fs::read_to_string(&file).unwrap(), floor, &floors);
            faults.extend(names.iter().map(|name| format!("{} uses {name}", file.display())));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn imports_are_seen_by_path_and_through_the_root() {
    let code = "use crate::ops::Cx;\nuse crate::{Compiler, Result};\n// crate::tools";
    assert_eq!(upward(code, 1, &floors()), ["ops", "Compiler"]);
}
