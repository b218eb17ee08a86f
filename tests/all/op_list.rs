//! Keeps `docs/reference/ops.md` the same as the registry.

use std::collections::BTreeMap;
use std::path::Path;

const HEADER: &str = "\
# Supported ops

These ops have a handler, as `aten-mlx ops` lists them. A name without an overload stands for every
overload, and the in-place and `out=` forms follow from the plain op. A handler may still refuse an
argument, with the reason. [Programs](programs.md) has the limits that hold for all ops.

The page is generated from the registry by `ATEN_MLX_BLESS=1 cargo test --test all op_list`.
";

fn page() -> String {
    let ops = aten_mlx::supported_ops();
    let mut namespaces = BTreeMap::<&str, BTreeMap<char, Vec<String>>>::new();
    for (namespace, name) in ops.iter().filter_map(|op| op.split_once('.')) {
        let initial = name.chars().find(char::is_ascii_alphabetic).filter(|_| namespace == "aten");
        let group = namespaces.entry(namespace).or_default().entry(initial.unwrap_or(' '));
        group.or_default().push(format!("`{name}`"));
    }
    let mut page = HEADER.to_string();
    for (namespace, groups) in namespaces {
        page += &format!("\n## `{namespace}` ({})\n", groups.values().map(Vec::len).sum::<usize>());
        groups.values().for_each(|names| page += &format!("\n{}\n", names.join(" ")));
    }
    page
}

#[test]
fn the_list_of_ops_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference/ops.md");
    if std::env::var_os("ATEN_MLX_BLESS").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap().replace("\r\n", "\n") == page(),
        "docs/reference/ops.md is stale; run ATEN_MLX_BLESS=1 cargo test --test all op_list"
    );
}
