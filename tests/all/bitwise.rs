//! The instructions of the bitwise ops and `isinf`. `tests/ops/bitwise.txt` checks their values.

use aten_mlx::DType::{self, BF16, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
use aten_mlx::{Arg, Array, Compiler, ErrorKind, Interpreter, Result};

use crate::recorded::program;
use crate::support::{bytes, instructions, nodes, temporaries};

const FLOATS: [DType; 3] = [F32, F16, BF16];
const INTEGERS: [DType; 6] = [U8, I8, I16, I32, I64, U32];

/// Compiles one call whose arguments are inputs of four elements.
fn compile(op: &str, inputs: &[(&str, DType)]) -> Result<Vec<u8>> {
    let mut builder = Compiler::new().builder();
    let mut arguments = Vec::new();
    for &(name, dtype) in inputs {
        arguments.push((name, Arg::from(builder.input(name, dtype, [4])?)));
    }
    let result = builder.call(op, arguments)?;
    builder.output(result)?;
    Ok(bytes(&builder.finish()?))
}

fn run(pte: Vec<u8>, input: Array) -> Array {
    Interpreter::from_bytes(pte).unwrap().run("forward", &[input]).unwrap().remove(0)
}

#[test]
fn bitwise_not_of_bool_is_logical_not() {
    let pte = compile("aten.bitwise_not.default", &[("self", Bool)]).unwrap();
    assert_eq!(nodes(&pte), ["LogicalNot"]);
}

#[test]
fn bitwise_not_of_every_integer_is_invert() {
    for dtype in INTEGERS {
        let pte = compile("aten.bitwise_not.default", &[("self", dtype)]).unwrap();
        assert_eq!(nodes(&pte), ["BitwiseInvert"], "{dtype}");
        let filled = |byte| Array::new(dtype, &[4], vec![byte; 4 * dtype.size()]).unwrap();
        assert_eq!(run(pte, filled(0x35)), filled(0xca));
    }
}

#[test]
fn an_exported_graph_gives_the_same_instructions() {
    assert_eq!(
        nodes(&program("basics", "buffer_and_constant").compile()),
        ["BitwiseAnd", "BitwiseXor"]
    );
}

#[test]
fn bitwise_ops_refuse_floats() {
    for dtype in FLOATS {
        let mut results = vec![compile("aten.bitwise_not.default", &[("self", dtype)])];
        for op in ["aten.bitwise_or.Tensor", "aten.bitwise_and.Tensor", "aten.bitwise_xor.Tensor"] {
            results.push(compile(op, &[("self", I32), ("other", dtype)]));
        }
        for error in results.into_iter().map(Result::unwrap_err) {
            assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
            assert!(error.to_string().contains(&dtype.to_string()), "{error}");
        }
    }
}

#[test]
fn binary_ops_on_one_type_are_one_instruction() {
    for (op, node) in [("or", "BitwiseOr"), ("and", "BitwiseAnd"), ("xor", "BitwiseXor")] {
        for op in [format!("aten.bitwise_{op}.Tensor"), format!("aten.__{op}__.Tensor")] {
            for dtype in INTEGERS.into_iter().chain([Bool]) {
                let pte = compile(&op, &[("self", dtype), ("other", dtype)]).unwrap();
                let node = if (node, dtype) == ("BitwiseXor", Bool) { "NotEqual" } else { node };
                assert_eq!(nodes(&pte), [node], "{op} on {dtype}");
            }
        }
    }
}

#[test]
fn bitwise_or_with_a_number_keeps_the_tensors_type() -> Result<()> {
    let mut builder = Compiler::new().builder();
    let x = builder.input("x", I8, [2])?;
    let result =
        builder.call("aten.bitwise_or.Scalar", [("self", x.into()), ("other", 6i64.into())])?;
    builder.output(result)?;
    let pte = bytes(&builder.finish()?);
    assert_eq!(nodes(&pte), ["BitwiseOr"]);
    assert_eq!(run(pte, Array::from_slice(&[2], &[1i8, -128])?).to_vec::<i8>()?, [7, -122]);
    Ok(())
}

#[test]
fn isinf_is_abs_then_equal_in_the_outputs_slot() {
    for dtype in FLOATS {
        let pte = compile("aten.isinf.default", &[("self", dtype)]).unwrap();
        assert_eq!(nodes(&pte), ["Abs", "Equal"], "{dtype}");
        assert_eq!(temporaries(&pte), 0, "{dtype}");
        let instructions = instructions(&pte);
        let slots: Vec<_> = instructions.iter().map(|line| line.split(' ').next()).collect();
        assert_eq!(slots[0], slots[1], "{instructions:?}");
        let listing = crate::support::delegate(&pte)["listing"].to_string();
        assert!(listing.contains(&format!(": {dtype}[]")), "no infinity of {dtype} in {listing}");
    }
}

#[test]
fn isinf_of_integers_is_false_without_a_comparison() {
    for dtype in INTEGERS {
        let pte = compile("aten.isinf.default", &[("self", dtype)]).unwrap();
        assert!(!nodes(&pte).iter().any(|node| node == "Equal"), "{dtype}");
        let large = Array::new(dtype, &[4], vec![0x7f; 4 * dtype.size()]).unwrap();
        assert_eq!(run(pte, large).to_vec::<bool>().unwrap(), [false; 4]);
    }
}
