//! Verifying finds bad outputs, and says where they come from.

use aten_mlx::{Array, Compiler, DType, Example, Interpreter, Verification};

use crate::support::{bytes, in_crate};

fn verify(compiler: Compiler, model: &str, examples: &[Example]) -> (Verification, String) {
    let verification =
        compiler.verify(in_crate("tests/archives/faults.pt2"), model, examples).unwrap();
    let report = verification.to_string();
    (verification, report)
}

fn call(input: f32, output: f32) -> Example {
    let [input, output] = [input, output].map(|x| vec![Array::from_slice(&[1], &[x]).unwrap()]);
    Example::new(input, output)
}

#[track_caller]
fn assert_says(report: &str, fragments: &[&str]) {
    assert!(fragments.iter().all(|fragment| report.contains(fragment)), "{report}");
}

#[test]
fn the_first_nan_is_named_with_its_module_and_line() {
    let (verification, report) = verify(Compiler::new(), "logarithm", &[]);
    assert!(verification.passed(), "the program without passes gives NaN too");
    let place = "first NaN is in call 0, at node log in module 1, record_faults.py:";
    assert_says(&report, &["8 NaN", place, "return torch.log(x - 100)"]);
}

#[test]
fn a_nan_is_traced_through_state_to_an_earlier_call() {
    let calls = [call(0.0, 0.0), call(0.0, 1.0), call(0.0, 2.0)];
    let (verification, report) = verify(Compiler::new(), "late", &calls);
    assert!(!verification.passed());
    assert_says(&report, &["call2.output0", "1 of 1 differ", "NaN is in call 1, at node sqrt"]);
}

#[test]
fn a_nan_that_never_reaches_the_output_is_passed_over() {
    assert_says(&verify(Compiler::new(), "masked", &[]).1, &["NaN is in call 0, at node sqrt"]);
}

#[test]
fn a_nan_in_an_input_is_named() {
    let (_, report) = verify(Compiler::new(), "late", &[call(f32::NAN, f32::NAN)]);
    assert_says(&report, &["call0.input0 holds NaN already"]);
}

#[test]
fn a_model_with_state_gets_its_sample_twice() {
    assert_says(&verify(Compiler::new(), "late", &[]).1, &["call1.output0"]);
}

#[test]
fn an_output_is_as_precise_as_the_type_that_it_was_computed_in() {
    let (verification, report) = verify(Compiler::new(), "widened", &[call(1.0, 3.02)]);
    assert!(verification.passed());
    assert_says(&report, &["agrees at bfloat16's precision"]);
    assert!(!verify(Compiler::new(), "late", &[call(0.0, 0.02)]).0.passed());
}

#[test]
fn random_numbers_are_not_blamed_on_the_passes() {
    let (verification, report) = verify(Compiler::new(), "noisy", &[]);
    assert!(!verification.passed());
    assert_says(&report, &["draws random numbers"]);
}

#[test]
fn a_nan_is_traced_across_ops_on_the_cpu() {
    let (_, report) = verify(Compiler::new().keep_on_cpu("log"), "logarithm", &[]);
    assert_says(&report, &["first NaN is in call 0, at node log "]);
}

#[test]
fn the_first_node_that_the_passes_change_is_named() {
    let (verification, report) = verify(Compiler::new(), "chaotic", &[]);
    assert!(!verification.passed());
    assert_says(&report, &["The passes first change a result", "node sin,", "phase.sin()"]);
    assert!(verify(Compiler::new().optimize(false), "chaotic", &[]).0.passed());
}

#[test]
fn wrong_expectations_are_not_blamed_on_the_passes() {
    let (verification, report) = verify(Compiler::new(), "late", &[call(0.0, 0.5)]);
    assert!(!verification.passed());
    assert_eq!(verification.outputs[0].largest_error, 0.5);
    assert_says(&report, &["largest error 5.00e-1", "The passes change no result"]);
}

#[test]
fn an_overflow_in_a_cast_model_fails_and_is_named() {
    let (verification, report) = verify(Compiler::new().dtype(DType::F16), "overflowing", &[]);
    assert!(!verification.passed());
    assert_says(&report, &["NaN or an infinity in call 0, at node linear_1 in module 1"]);
    assert!(verify(Compiler::new().dtype(DType::BF16), "overflowing", &[]).0.passed());
}

#[test]
fn quantisation_is_measured_and_its_worst_layer_comes_first() {
    let quantized =
        |format: &str| verify(Compiler::new().quantize(format.parse().unwrap()), "outliers", &[]);
    let ((coarse, report), (fine, _)) = (quantized("4w"), quantized("8w"));
    assert!(coarse.passed());
    assert!(0.0 < fine.rounding_error() && 5.0 * fine.rounding_error() < coarse.rounding_error());
    assert_eq!((coarse.layers.len(), &*coarse.layers[0].0), (3, "1.weight"));
    let layers: Vec<_> = report.lines().filter(|line| line.ends_with("(4w:64)")).collect();
    assert!(layers.len() == 3 && layers[0].contains(" 1.weight"), "{report}");
    assert_eq!(verify(Compiler::new(), "outliers", &[]).0.rounding_error(), 0.0);
}

#[test]
fn a_ready_file_is_compared_call_by_call() {
    let compiled = Compiler::new().compile(in_crate("tests/archives/faults.pt2")).unwrap();
    let open = || Interpreter::from_bytes(bytes(&compiled)).unwrap();
    assert!(open().verify("late", &[call(0.0, 0.0), call(0.0, 1.0)]).unwrap().passed());
    assert!(!open().verify("late", &[call(0.0, 0.0), call(0.0, 0.0)]).unwrap().passed());
    let no_outputs = Example::new(call(0.0, 0.0).inputs, Vec::new());
    for (examples, cause) in [(&[][..], "no call"), (&[no_outputs], "call0 holds 0")] {
        assert_says(&open().verify("late", examples).unwrap_err().to_string(), &[cause]);
    }
}
