//! Which nodes the simplifying and fusing passes leave. The recorded runner checks the values.

use aten_mlx::{Array, Interpreter};

use crate::recorded::program;
use crate::support::{instructions, nodes};

/// The instructions that are neither views nor arithmetic on sizes.
fn kernels(name: &str) -> Vec<String> {
    let free = ["Reshape", "Transpose", "BroadcastTo", "Slice", "SymSize", "IdCopy"];
    let mut nodes = nodes(&program("fusions", name).compile());
    nodes.retain(|node| !free.contains(&&**node) && (node == "ItemInt" || !node.ends_with("Int")));
    nodes
}

fn count(name: &str, kind: &str) -> usize {
    kernels(name).iter().filter(|node| *node == kind).count()
}

fn attention_of(name: &str) -> String {
    let mut listing = instructions(&program("fusions", name).compile()).into_iter();
    listing.find(|line| line.contains("= Sdpa")).unwrap()
}

#[test]
fn views_and_lossless_casts_merge() {
    assert_eq!(
        nodes(&program("fusions", "views_and_casts").compile()),
        ["Reshape", "AsType", "Sin"]
    );
    assert_eq!(count("lossy_cast", "AsType"), 2);
}

#[test]
fn equal_nodes_merge_unless_they_are_random() {
    assert_eq!(kernels("repeated_work"), ["Exp", "Add"]);
    assert_eq!(count("two_draws", "RandomBits"), 2);
}

#[test]
fn constants_fold_unless_the_file_would_swell() {
    assert_eq!(kernels("small_constant"), ["Add"]);
    assert_eq!(count("large_constant", "Subtract"), 1);
}

#[test]
fn norms_fuse() {
    assert_eq!(kernels("rms_norm"), ["RMSNorm"]);
    assert_eq!(count("rms_of_another_tensor", "RMSNorm"), 0);
    assert_eq!(kernels("layer_norm"), ["LayerNorm"]);
    assert_eq!(count("unbiased_norm", "LayerNorm"), 0);
}

#[test]
fn activations_fuse_with_their_own_constants_only() {
    assert_eq!(kernels("activations"), ["Gelu", "Silu"]);
    assert_eq!(count("other_activations", "Gelu") + count("other_activations", "Silu"), 0);
}

#[test]
fn rope_takes_one_offset_or_one_for_each_token() {
    assert_eq!(kernels("rope"), ["AsType", "Rope"]);
    assert_eq!(count("rope_at_every_other_position", "Rope"), 1);
}

#[test]
fn attention_fuses_with_grouped_heads_and_a_causal_flag() {
    assert_eq!(nodes(&program("fusions", "causal_attention").compile()).last().unwrap(), "Sdpa");
    assert_eq!(kernels("causal_attention"), ["Sdpa"]);
    assert!(attention_of("causal_attention").ends_with("k=t1 v=t2 scale=0.5 causal=true"));
    assert!(attention_of("attention_with_an_empty_row").contains("mask="));
    assert_eq!(count("attention_that_returns_weights", "Sdpa"), 0);
}

#[test]
fn a_cache_is_written_by_slices_after_one_wait() {
    assert_eq!(
        ["ItemInt", "SliceUpdate", "IndexCopy", "Where"].map(|kind| count("cache", kind)),
        [1, 2, 0, 0]
    );
    assert!(attention_of("cache").ends_with("causal=true"));
    for line in instructions(&program("fusions", "cache").compile()) {
        if let Some((slot, call)) = line.split_once(" = SliceUpdate ") {
            assert!(call.starts_with(&format!("dst={slot} ")), "{line}");
        }
    }
    // One Where fills masked rows, and one moves negative positions out of range.
    assert_eq!(["IndexCopy", "Where"].map(|kind| count("cache_with_gaps", kind)), [2, 2]);
}

#[test]
fn a_full_cache_says_so() {
    let mut model = Interpreter::from_bytes(program("fusions", "cache").compile()).unwrap();
    for (tokens, start) in [(2, 7i64), (1, 8)] {
        let x = Array::from_slice(&[1, 2, tokens, 4], &vec![0f32; 8 * tokens]).unwrap();
        let error = model.run("forward", &[x, Array::from_slice(&[], &[start]).unwrap()]);
        assert!(error.unwrap_err().to_string().ends_with("the cache is full: 8 positions"));
    }
}

#[test]
fn a_lookup_is_a_view_unless_it_wraps() {
    assert_eq!(kernels("position_table"), ["Add"]);
    assert_eq!(count("table_read_from_the_end", "Take"), 1);
}
