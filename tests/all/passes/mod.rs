//! What each pass makes of a program, and the near misses that it must leave as they are.
//!
//! `INSTA_UPDATE=always cargo test --test all passes::` blesses the snapshots.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex};

use aten_mlx::{Compiler, DType};
use regex::{Captures, Regex};

use crate::recorded::program;

/// A pass, the recorded programs that it rewrites, and those that it must not.
const CASES: &[(&str, &str, &str)] = &[
    ("bytes", "quantized.float8_weights quantized.int8_weights", "scales.linear"),
    (
        "experts",
        "experts.put_back_by_copying experts.batched",
        "experts.empty_groups_and_spare_rows",
    ),
    ("simplify", "fusions.views_and_casts fusions.repeated_work", "fusions.lossy_cast"),
    ("caches", "fusions.cache rounding.cache_written_across_its_end", "fusions.cache_with_gaps"),
    ("forward-writes", "indices.index_copy", "indices.index_put_of_rows"),
    ("indices", "fusions.position_table", "fusions.table_read_from_the_end"),
    (
        "norms",
        "fusions.rms_norm fusions.layer_norm rounding.norm_weight_past_float16",
        "fusions.rms_of_another_tensor fusions.unbiased_norm rounding.norm_bias_that_cancels",
    ),
    (
        "activations",
        "fusions.activations",
        "fusions.other_activations rounding.gelu_of_a_rounded_argument",
    ),
    (
        "rope",
        "fusions.rope fusions.rope_at_every_other_position rotations.neighbours \
         rotations.part_of_each_head rotations.halves_apart rotations.any_positions \
         rotations.stored_tables rotations.complex_table",
        "rounding.rope_with_half_angles rotations.neighbours_with_unlike_rates \
         rotations.rates_for_each_head rotations.stored_tables_with_a_flaw",
    ),
    (
        "attention",
        "fusions.causal_attention rounding.weights_cast_to_the_values \
         rounding.nan_behind_the_least_float",
        "fusions.attention_that_returns_weights rounding.scores_rounded_to_half \
         rounding.scores_computed_in_half rounding.weights_rounded_to_half \
         rounding.terms_that_cancel rounding.nan_behind_a_fill_and_a_term",
    ),
    (
        "sdpa",
        "fusions.cache fusions.sliding_window",
        "fusions.cache_with_gaps rounding.factor_that_would_overflow_the_queries",
    ),
    ("last-token", "decoders.first_position", "decoders.last_logits"),
    (
        "heads",
        "heads.just_off_a_kernel heads.just_off_a_kernel_at_any_length",
        "heads.far_from_a_kernel heads.of_too_few_queries_to_pad \
         rounding.heads_with_both_kernels",
    ),
    (
        "scores",
        "rounding.heads_with_no_kernel rounding.heads_with_one_kernel \
         rounding.scale_that_would_overflow_the_queries",
        "rounding.heads_with_both_kernels",
    ),
    ("fold", "fusions.small_constant", "fusions.large_constant"),
    ("layout", "layout.carried", "layout.no_convolution"),
    (
        "scales",
        "scales.convolution scales.linear",
        "scales.factor_per_row scales.shared_weight scales.overflowing_weight \
         rounding.layer_rounded_by_a_large_term",
    ),
    ("cast", "casting.offset_in_a_buffer casting.pruned_weights", "fusions.rope"),
    ("quantize", "casting.pruned_weights", "scales.linear"),
    ("quantized", "casting.pruned_weights", "scales.linear"),
    ("siblings", "siblings.fan", "siblings.shared_weight"),
    ("clean-up", "casting.half_output", "siblings.shared_weight"),
    ("sorted", "experts.put_back_by_copying", "experts.rows_that_mix"),
    (
        "verdicts",
        "indices.computed indices.in_a_branch indices.in_a_loop indices.state_is_kept",
        "indices.proved_in_range",
    ),
    ("workarounds", "fusions.scan_of_one_step", "fusions.repeated_work"),
    ("kernels", "fusions.activations", "fusions.repeated_work"),
    ("schedule", "fusions.early_work", "fusions.repeated_work"),
    ("checks", "fusions.cache", "fusions.rope"),
    // What it rewrites is too large to record, so `peaks.rs` builds it.
    ("peaks", "", "fusions.repeated_work"),
    ("anchor", "fusions.state_that_no_output_reads", "fusions.cache"),
    ("conversation", "decoders.long_context", "decoders.reads_past_the_end"),
];

/// The program before and after the pass.
fn around(pass: &str, case: &str) -> [String; 2] {
    let (topic, name) = case.split_once('.').unwrap();
    let dumps = Arc::new(Mutex::new(Vec::new()));
    let shared = dumps.clone();
    let compiler = Compiler::new().dump_ir(move |pass, program| {
        shared.lock().unwrap().push((pass.to_owned(), renumbered(&program.to_string())));
    });
    let compiler = match pass {
        "cast" | "clean-up" => compiler.dtype(DType::BF16),
        "kernels" => compiler.metal_kernels(true),
        "last-token" | "conversation" => compiler.llm(true),
        "quantize" | "quantized" => compiler.quantize("4w".parse().unwrap()),
        _ => compiler,
    };
    compiler.compile(program(topic, name).pt2()).unwrap();
    let dumps = dumps.lock().unwrap();
    let at = dumps.iter().position(|(name, _)| name == pass).unwrap();
    [dumps[at - 1].1.clone(), dumps[at].1.clone()]
}

/// Numbers the values in order of appearance, so that a change elsewhere leaves the text alone.
fn renumbered(text: &str) -> String {
    let mut names: HashMap<String, String> = HashMap::new();
    let rename = |found: &Captures| {
        let earlier = names.keys().filter(|name| name.starts_with(&found[1])).count();
        names.entry(found[0].into()).or_insert(format!("{}{earlier}", &found[1])).clone()
    };
    Regex::new(r"\b([tv])\d+\b").unwrap().replace_all(text, rename).into()
}

#[test]
fn every_pass_has_cases() {
    let listed: Vec<_> = CASES.iter().map(|&(pass, ..)| pass).collect();
    assert_eq!(listed, Compiler::pass_names().skip(1).collect::<Vec<_>>());
}

#[test]
fn each_pass_rewrites_its_patterns_and_leaves_their_near_misses() {
    let mut faults = Vec::new();
    for &(pass, matches, near_misses) in CASES {
        let mut text = String::new();
        for case in matches.split_whitespace() {
            let [before, after] = around(pass, case);
            faults.extend((before == after).then(|| format!("{pass} leaves {case} alone")));
            writeln!(text, "== {case}\n{before}-- becomes\n{after}").unwrap();
        }
        for case in near_misses.split_whitespace() {
            let [before, after] = around(pass, case);
            faults.extend((before != after).then(|| format!("{pass} rewrites {case}:\n{after}")));
            writeln!(text, "== {case} stays\n{before}").unwrap();
        }
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(pass, text);
        });
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
