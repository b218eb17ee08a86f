//! Checks the recorded cases as a whole.

use std::collections::HashSet;

use crate::recorded::fixture::{FAMILIES, Source, TOPICS};

fn sources() -> impl Iterator<Item = &'static Source> {
    FAMILIES.iter().chain(&*TOPICS)
}

#[test]
fn every_supported_op_is_in_a_recorded_graph() {
    let mut used = HashSet::from(crate::checks::OPS);
    // Export never writes this one, so a unit test beside its handler covers it.
    used.insert("aten.sym_stride.int");
    for source in sources() {
        let entries = source.entries().unwrap_or_else(|problem| panic!("{problem}"));
        let cases = entries.iter().flat_map(|entry| &entry.cases);
        for target in cases.filter(|case| case.refused.is_none()).flat_map(|case| &case.ops) {
            let overload = target.trim_start_matches("torch.ops.").trim_start_matches('_');
            used.insert(overload);
            used.extend(overload.rsplit_once('.').map(|(op, _)| op));
            // An op that exists only in place is registered without its underscore.
            used.extend(overload.rsplit_once("_.").map(|(op, _)| op));
        }
    }
    let mut untested = aten_mlx::supported_ops();
    untested.retain(|op| !used.contains(op.as_str()));
    assert!(untested.is_empty(), "add a line to tests/ops for each of: {}", untested.join(" "));
}

#[test]
fn every_core_aten_op_has_a_handler() {
    let supported = aten_mlx::supported_ops();
    let has = |name: &str| supported.iter().any(|op| op == name);
    let mut missing: Vec<_> = include_str!("core_aten.txt").lines().skip(1).collect();
    assert!(missing.len() > 150);
    missing.retain(|overload| {
        let (op, _) = overload.rsplit_once('.').expect("each line names an overload");
        !has(overload) && !has(op.trim_end_matches('_'))
    });
    assert!(missing.is_empty(), "no handler lowers: {}", missing.join(" "));
}

#[test]
fn the_fixtures_stay_under_five_megabytes() {
    let files = sources().filter_map(|source| source.fixture_path().metadata().ok());
    let total: u64 = files.map(|file| file.len()).sum();
    assert!(total < 5_000_000, "tests/recorded holds {total} bytes");
}
