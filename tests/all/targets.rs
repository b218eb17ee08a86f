//! Each target's workarounds for the bugs of its MLX, and the releases that a file then runs on.

use aten_mlx::{Compiler, Inspection, Target};

use crate::recorded::program;
use crate::support::{bytes, nodes};

/// The nodes, and the oldest release, on which the report and the inspection must agree.
fn compiled_for(target: Target, topic: &str, name: &str) -> (Vec<String>, Target) {
    let program = program(topic, name);
    let compiled = Compiler::new().target(target).compile(program.pt2()).unwrap();
    let (pte, oldest) = (bytes(&compiled), compiled.report().oldest_release);
    let inspection = Inspection::from_bytes(pte.clone()).unwrap();
    assert_eq!(inspection.oldest_release(), oldest);
    for &release in Target::ALL {
        assert_eq!(
            inspection.clone().with_target(release).problems().is_empty(),
            release >= oldest
        );
    }
    program.run(pte.clone()).unwrap();
    let mut nodes = nodes(&pte);
    nodes.retain(|node| !node.ends_with("Int") && !["SymSize", "IdCopy"].contains(&node.as_str()));
    (nodes, oldest)
}

fn count(nodes: &[String], kind: &str) -> usize {
    nodes.iter().filter(|node| *node == kind).count()
}

#[test]
fn only_1_3_folds_the_batch_of_a_rope() {
    for (target, name, reshapes, oldest) in [
        (Target::V1_3, "rope_on_a_batch", 2, Target::V1_3),
        (Target::V1_4, "rope_on_a_batch", 0, Target::V1_4),
        (Target::V1_3, "rope_on_one_sequence", 0, Target::V1_3),
        // Its checks branch.
        (Target::V1_4, "rope_on_one_sequence", 0, Target::V1_4),
    ] {
        let (nodes, release) = compiled_for(target, "targets", name);
        assert_eq!(count(&nodes, "Rope"), 1);
        assert_eq!((count(&nodes, "Reshape"), release), (reshapes, oldest), "{name} for {target}");
    }
}

#[test]
fn only_1_3_pads_a_product_with_few_outputs() {
    for (target, joins) in [(Target::V1_3, 2), (Target::V1_4, 0)] {
        let (nodes, release) = compiled_for(target, "quantized", "few_outputs");
        assert_eq!(count(&nodes, "QuantizedMatmul"), 1);
        assert_eq!((count(&nodes, "Concatenate"), release), (joins, target));
    }
    assert_eq!(compiled_for(Target::V1_6, "quantized", "mxfp8").1, Target::V1_3);
}

#[test]
fn a_reversed_view_is_copied_only_before_1_5() {
    let (nodes, release) = compiled_for(Target::V1_4, "targets", "sum_of_a_reversal");
    assert_eq!((nodes.join(" "), release), ("Slice Contiguous Sum".into(), Target::V1_3));
    let (nodes, release) = compiled_for(Target::V1_5, "targets", "sum_of_a_reversal");
    assert_eq!((nodes.join(" "), release), ("Flip Sum".into(), Target::V1_5));
}

#[test]
fn a_scan_that_may_have_one_step_gets_new_strides_from_views_alone() {
    let (nodes, _) = compiled_for(Target::V1_3, "targets", "scan_of_one");
    assert!(nodes.join(" ").ends_with("Reshape Cumsum Reshape"), "{nodes:?}");
}
