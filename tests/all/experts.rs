//! What mixtures of experts cost. The recorded runner checks the values.

use std::sync::{Arc, Mutex};

use aten_mlx::{Array, Compiler, DType};

use crate::recorded::program;
use crate::support::{bytes, instructions};

#[test]
fn each_spelling_sorts_only_in_a_branch_and_never_waits() {
    // Packed rows of 32 are never sorted, which leaves the router's sort.
    let packed = packed().dtype(DType::BF16);
    for (compiler, product, wanted) in
        [(Compiler::new(), "= GatherMm", [4, 3, 0, 0]), (packed, "= GatherQmm", [2, 1, 0, 0])]
    {
        for name in ["put_back_by_copying", "put_back_by_the_inverse", "batched", "delegated"] {
            let compiled = compiler.compile(program("experts", name).pt2()).unwrap();
            let mut pte = Vec::new();
            compiled.write(&mut pte).unwrap();
            let listing = instructions(&pte);
            let count = |text: &str| listing.iter().filter(|line| line.contains(text)).count();
            let found = [product, "= Argsort", "IndexCopy", "ItemInt"].map(count);
            assert_eq!(found, wanted, "{name}: {listing:#?}");
        }
    }
}

/// Two products by the same ids, `width` to `hidden` and back, after the `sorted` pass.
fn mlp(compiler: Compiler, experts: usize, [width, hidden]: [usize; 2], most_rows: i64) -> String {
    let text = Arc::new(Mutex::new(String::new()));
    let shared = text.clone();
    let compiler = compiler.dump_ir(move |pass, program| {
        if pass == "sorted" {
            *shared.lock().unwrap() = program.to_string();
        }
    });
    let mut b = compiler.builder();
    let rows = b.dynamic_size("rows", 1, most_rows).unwrap();
    let mut x = b.input("x", DType::F32, [rows.clone(), 1.into(), width.into()]).unwrap();
    let ids = b.input("ids", DType::I32, [rows]).unwrap();
    for (name, shape) in [("up", [experts, hidden, width]), ("down", [experts, width, hidden])] {
        let values = Vec::from_iter((0..experts * width * hidden).map(|at| (at % 7) as f32));
        let stack = b.constant(name, Array::from_slice(&shape, &values).unwrap()).unwrap();
        let stack = b.call("aten.mT", [("self", stack.into())]).unwrap();
        let args = [("a", x.into()), ("b", stack.into()), ("rhs_indices", ids.into())];
        x = b.call("mlx.gather_mm", args).unwrap();
    }
    b.output(x).unwrap();
    b.finish().unwrap();
    text.lock().unwrap().clone()
}

fn sorted_products(text: &str) -> usize {
    text.matches("sorted_indices=true").count()
}

fn packed() -> Compiler {
    Compiler::new().quantize("4w:32".parse().unwrap())
}

#[test]
fn rows_are_sorted_from_16_and_from_4_for_each_expert() {
    for (experts, least) in [(2, 16), (4, 16), (5, 20), (32, 128)] {
        let text = mlp(Compiler::new(), experts, [8, 8], least);
        assert!(text.contains(&format!("if (s0 - {least} >= 0)")), "{text}");
        assert_eq!(sorted_products(&text), 2, "{text}");
        assert!(!mlp(Compiler::new(), experts, [8, 8], least - 1).contains("Argsort"));
    }
}

#[test]
fn packed_rows_are_called_sorted_only_if_their_length_is_a_multiple_of_64() {
    for (lengths, count) in [([64, 128], 2), ([64, 96], 1), ([32, 96], 0)] {
        let text = mlp(packed(), 4, lengths, 512);
        assert!(text.contains("GatherQmm"), "{text}");
        assert_eq!(
            (sorted_products(&text), text.contains("Argsort")),
            (count, count > 0),
            "{text}"
        );
    }
}

#[test]
fn packed_rows_are_not_sorted_past_32767() {
    let limit = "-s0 + 32767 >= 0";
    let text = mlp(packed(), 4, [64, 64], 40_000);
    assert!(text.contains(limit) && sorted_products(&text) == 2, "{text}");
    assert!(!mlp(Compiler::new(), 4, [64, 64], 40_000).contains(limit));
}

#[test]
fn a_lone_grouped_product_is_called_sorted_only_where_that_is_safe() {
    for (rows, width, is_sorted) in [(32_767, 64, true), (32_768, 64, false), (100, 96, false)] {
        let mut b = packed().builder();
        let x = b.input("x", DType::F32, [rows, width]).unwrap();
        let ends = b.input("ends", DType::I32, [2]).unwrap();
        let values = Vec::from_iter((0..2 * 8 * width).map(|at| (at % 7) as f32));
        let stack = b.constant("stack", Array::from_slice(&[2, 8, width], &values).unwrap());
        let stack = b.call("aten.mT", [("self", stack.unwrap().into())]).unwrap();
        let args = [("self", x.into()), ("mat2", stack.into()), ("offs", ends.into())];
        let product = b.call("aten._grouped_mm", args).unwrap();
        b.output(product).unwrap();
        let text = instructions(&bytes(&b.finish().unwrap())).join("\n");
        assert!(text.contains("GatherQmm"), "{text}");
        assert_eq!(sorted_products(&text), usize::from(is_sorted), "{text}");
    }
}
