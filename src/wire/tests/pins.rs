//! Holds the schemas to `schema/pinned/`, so that they can only be appended to.

macro_rules! layouts {
    ($name:literal) => {
        (
            include_str!(concat!("../../../schema/pinned/", $name, ".txt")),
            include_str!(concat!(env!("OUT_DIR"), "/", $name, ".layout")),
        )
    };
}

/// What is pinned, and what the schema says today.
pub(super) const DELEGATE: (&str, &str) = layouts!("delegate");

/// The changes that would make old files and new files disagree.
fn breaking_changes(pinned: &str, current: &str) -> Vec<String> {
    let lacks = |text: &str, line: &str| text.lines().all(|other| other != line);
    let is_pinned_table = |line: &str| {
        let table = line.split('.').next().unwrap();
        pinned.split(['\n', ' ', '.', ':']).any(|word| word == table)
    };
    let lost = pinned.lines().filter(|line| lacks(current, line));
    let demanded = current
        .lines()
        .filter(|line| line.ends_with(" required") && lacks(pinned, line) && is_pinned_table(line));
    lost.map(|line| format!("no longer true: {line}"))
        .chain(demanded.map(|line| format!("old files lack: {line}")))
        .collect()
}

#[test]
fn the_schemas_keep_every_pinned_fact() {
    for (pinned, current) in [DELEGATE, layouts!("program"), layouts!("flat_tensor")] {
        let changes = breaking_changes(pinned, current);
        assert!(changes.is_empty(), "schemas are append-only:\n{}", changes.join("\n"));
    }
}

#[test]
fn every_node_of_the_newest_release_is_pinned() {
    assert!(DELEGATE.0.lines().filter(|line| line.starts_with("OpNode::")).count() >= 137);
}

#[test]
fn an_append_passes() {
    let (pinned, current) = DELEGATE;
    let appended =
        "OpNode::NewNode = 250u8\nNewNode.x id=0 Tid required\nAddNode.c id=3 Tid optional";
    assert_eq!(breaking_changes(pinned, &format!("{current}{appended}")), [""; 0]);
}

#[test]
fn any_other_change_fails() {
    let (pinned, current) = DELEGATE;
    for (old, new) in [
        ("::AddNode = 13u8", "::AddNode = 14u8"),
        ("\nAddNode.a id=0", "\nAddNode.a id=1"),
        ("RopeNode.dims id=2 i32", "RopeNode.dims id=2 i64"),
        ("default=500000.0", "default=10000.0"),
        ("\nAddNode.a ", "\nAddNode.c id=3 Tid required\nAddNode.a "),
    ] {
        assert!(!breaking_changes(pinned, &current.replace(old, new)).is_empty(), "{new}");
    }
}
