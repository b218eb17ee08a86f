//! The range constraints that older archives hold. Today's export erases them, so no recorded
//! graph has one.

use aten_mlx::{Arg, Array, Compiler, DType, Interpreter};

use crate::support::bytes;

pub const OPS: [&str; 2] = ["aten.sym_constrain_range", "aten.sym_constrain_range_for_size"];

#[test]
fn a_size_outside_its_constraint_fails_the_call() {
    for op in OPS {
        let mut builder = Compiler::new().builder();
        let length = builder.dynamic_size("length", 1, 8).unwrap();
        let x = builder.input("x", DType::F32, [&length]).unwrap();
        let arguments = [("size", Arg::from(length)), ("min", 2.into()), ("max", 4.into())];
        builder.call_all(op, arguments).unwrap();
        builder.output(x).unwrap();
        let mut model = Interpreter::from_bytes(bytes(&builder.finish().unwrap())).unwrap();
        for length in 1..=8 {
            let input = Array::from_slice(&[length], &vec![0f32; length]).unwrap();
            let runs = model.run("forward", &[input]).is_ok();
            assert_eq!(runs, (2..=4).contains(&length), "{op} of {length}");
        }
    }
}
