//! What mixtures of experts cost. The recorded runner checks the values.

use aten_mlx::{Compiler, DType};

use crate::recorded::program;
use crate::support::instructions;

#[test]
fn each_spelling_sorts_only_in_a_branch_and_never_waits() {
    let packed = Compiler::new().dtype(DType::BF16).quantize("4w:32".parse().unwrap());
    for (compiler, product) in [(Compiler::new(), "= GatherMm"), (packed, "= GatherQmm")] {
        for name in ["put_back_by_copying", "put_back_by_the_inverse", "batched", "delegated"] {
            let compiled = compiler.compile(program("experts", name).pt2()).unwrap();
            let mut pte = Vec::new();
            compiled.write(&mut pte).unwrap();
            let listing = instructions(&pte);
            let count = |text: &str| listing.iter().filter(|line| line.contains(text)).count();
            let found = [product, "= Argsort", "IndexCopy", "ItemInt"].map(count);
            assert_eq!(found, [4, 3, 0, 0], "{name}: {listing:#?}");
        }
    }
}
