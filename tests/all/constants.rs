//! Constant methods.

use aten_mlx::{Compiler, Constant, DType, Interpreter, Result};

use crate::support::in_crate;

fn compile(compiler: Compiler) -> Result<Interpreter> {
    let mut pte = Vec::new();
    compiler.compile(in_crate("examples/circle.pt2"))?.write(&mut pte)?;
    Interpreter::from_bytes(pte)
}

#[test]
fn each_returns_its_last_value() -> Result<()> {
    let compiler = Compiler::new()
        .constant("length", 1)
        .constant("length", 1i64 << 40)
        .constant("mixed", [Constant::from(true), 0.5.into(), 7.into()])
        .constant("heads", Constant::Int32Tensor(vec![3, 4]));
    let mut model = compile(compiler)?;
    assert!(model.method_names().eq(["forward", "length", "mixed", "heads"]));
    assert_eq!(model.run("length", &[])?[0].to_vec::<i64>()?, [1 << 40]);
    let dtypes: Vec<_> = model.run("mixed", &[])?.iter().map(|item| item.dtype()).collect();
    assert_eq!(dtypes, [DType::Bool, DType::F64, DType::I64]);
    assert_eq!(model.run("heads", &[])?[0].to_vec::<i32>()?, [3, 4]);
    Ok(())
}

#[test]
fn a_name_must_be_free() {
    for (name, message) in [("forward", "two methods"), ("", "needs a name")] {
        let error = compile(Compiler::new().constant(name, 1)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn values_parse() {
    let cases: [(&str, Constant); 8] = [
        ("-3", (-3).into()),
        ("1e-5", 1e-5.into()),
        ("True", true.into()),
        ("[0, 2]", [0, 2].into()),
        ("int32[3,3]", Constant::Int32Tensor(vec![3, 3])),
        ("\"12\"", "12".into()),
        ("a=b c", "a=b c".into()),
        ("nan", "nan".into()),
    ];
    for (text, expected) in cases {
        assert_eq!(text.parse::<Constant>().unwrap(), expected);
    }
    for text in ["[1,", "[null]", "int32[3000000000]", "9223372036854775808"] {
        assert!(text.parse::<Constant>().is_err(), "{text}");
    }
}
