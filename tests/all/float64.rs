//! The way out of a refusal of float64. The recorded runner checks what compiles without it.

use aten_mlx::{Array, Compiler, DType, Interpreter};

use crate::recorded::program;
use crate::support::bytes;

#[test]
fn a_refusal_names_the_op_and_the_way_out() {
    let error = Compiler::new().compile(program("float64", "elapsed_time").pt2()).unwrap_err();
    let message = error.to_string();
    assert!(message.contains("1 node cannot be compiled:\n  aten.sub.Tensor"), "{message}");
    assert!(message.contains("Compiler::narrow_float64"), "{message}");
}

#[test]
fn narrowing_computes_in_float32_and_says_so() {
    let time = Array::from_slice(&[1], &[1_700_000_123i64]).unwrap();
    let (tenths, seven) = (Array::from_slice(&[], &[0.7f32]).unwrap(), f64::from(0.7f32 * 7.0));
    for (name, input, narrowed) in
        [("time_and_back", time, 1_700_000_128.0), ("integer_of_data", tenths, seven)]
    {
        let compiled =
            Compiler::new().narrow_float64(true).compile(program("float64", name).pt2()).unwrap();
        assert!(compiled.warnings().iter().any(|warning| warning.contains("in float32")));
        let outputs = Interpreter::from_bytes(bytes(&compiled)).unwrap().run("forward", &[input]);
        assert_eq!(outputs.unwrap()[0].to_f64().unwrap(), [narrowed], "{name}");
    }
}

#[test]
fn what_is_folded_or_proved_gives_no_warning() {
    for name in ["rotary_table", "only_narrowed", "within_rounding", "float_of_data"] {
        let compiled = Compiler::new().compile(program("float64", name).pt2()).unwrap();
        assert!(compiled.warnings().is_empty(), "{name}: {:?}", compiled.warnings());
    }
}

#[test]
fn the_builder_refuses_float64() {
    let mut builder = Compiler::new().builder();
    let x = builder.input("x", DType::I64, [1]).unwrap();
    let wide = builder.call("aten.to", [("self", x.into()), ("dtype", DType::F64.into())]);
    assert!(wide.unwrap_err().to_string().contains("has no float64"));
}

#[test]
fn narrowing_says_when_it_does_nothing() {
    let compiler = Compiler::new().narrow_float64(true);
    let compiled = compiler.compile(program("types", "float8_weight").pt2()).unwrap();
    assert!(
        compiled.warnings().iter().any(|it| it.contains("Compiler::narrow_float64 does nothing"))
    );
}
