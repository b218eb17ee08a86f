//! Which form the gated delta rule takes. `tests/programs/delta_rule.py` has its values.

use aten_mlx::{Compiler, Target};

use crate::recorded::program;
use crate::support::{bytes, delegate, nodes};

#[test]
fn one_token_takes_five_launches() {
    let pte = program("delta_rule", "of_one_token").compile();
    // One more gives the state its first value.
    assert_eq!(delegate(&pte)["launches"], 5 + 1, "{:?}", nodes(&pte));
}

#[test]
fn only_a_length_that_may_be_short_or_long_needs_a_branch() {
    let forms = |case, target| {
        let compiled = Compiler::new().target(target).compile(program("delta_rule", case).pt2());
        let nodes = &delegate(&bytes(&compiled.unwrap()))["nodes"];
        let has_chunks = nodes["Addmm"].as_u64().unwrap() > 3;
        (has_chunks, nodes["Scan"].as_u64().unwrap())
    };
    assert_eq!(forms("at_any_length", Target::V1_4), (true, 2));
    assert_eq!(forms("at_any_length", Target::V1_3), (false, 1));
    assert_eq!(forms("of_a_fixed_prompt", Target::V1_3), (true, 1));
}
