//! Quantising and casting at compile time.

use aten_mlx::{Array, Builder, Compiled, Compiler, DType, Interpreter, Quantization, Tensor};

use crate::support::{bytes, delegate, instructions};

const WIDTH: usize = 128;
const WORDS: usize = 64;

fn format(name: &str) -> Quantization {
    name.parse().unwrap()
}

/// Numbers spread evenly between -0.25 and 0.25.
fn noise(shape: &[usize], mut state: u32) -> Array {
    let values = (0..shape.iter().product::<usize>()).map(|_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state as i32 as f32 / i32::MAX as f32 / 4.0
    });
    Array::from_slice(shape, &values.collect::<Vec<_>>()).unwrap()
}

fn linear(builder: &mut Builder, x: Tensor, weight: Tensor) -> Tensor {
    builder.call("aten.linear", [("input", x.into()), ("weight", weight.into())]).unwrap()
}

/// An embedding, a layer stored `[in, out]`, and a head that is tied to the embedding.
fn language_model(compiler: Compiler) -> Compiled {
    let mut builder = compiler.builder();
    let ids = builder.input("ids", DType::I64, [3]).unwrap();
    let words = builder.constant("words", noise(&[WORDS, WIDTH], 1)).unwrap();
    let mix = builder.constant("mix", noise(&[WIDTH, WIDTH], 2)).unwrap();
    let x = builder.call("aten.embedding", [("weight", words.into()), ("indices", ids.into())]);
    let x = builder.call("aten.mm", [("self", x.unwrap().into()), ("mat2", mix.into())]).unwrap();
    let logits = linear(&mut builder, x, words);
    builder.output(logits).unwrap();
    builder.finish().unwrap()
}

fn run(compiled: &Compiled, inputs: &[Array]) -> Vec<f32> {
    let mut interpreter = Interpreter::from_bytes(bytes(compiled)).unwrap();
    interpreter.run("forward", inputs).unwrap()[0].to_vec().unwrap()
}

/// The norm of the error in the logits, as a share of the float model's norm.
fn error(compiled: &Compiled) -> f32 {
    let ids = [Array::from_slice(&[3], &[5i64, 0, 63]).unwrap()];
    let (exact, actual) = (run(&language_model(Compiler::new()), &ids), run(compiled, &ids));
    let squares: f32 = exact.iter().zip(actual).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / exact.iter().map(|a| a * a).sum::<f32>()).sqrt()
}

fn stored(compiled: &Compiled, name: &str) -> (DType, Vec<usize>) {
    let mut data = compiled.named_data();
    let array = data.find(|(key, _)| *key == format!("forward/{name}")).unwrap().1.unwrap();
    (array.dtype(), array.shape().to_vec())
}

#[test]
fn every_format_stays_close_and_stores_a_tied_weight_once() {
    let affine =
        [2, 3, 4, 5, 6, 8].map(|bits| (format!("{bits}w"), bits, 4.0 / (1 << bits) as f32));
    let floating = [("nvfp4", 4, 0.25), ("mxfp4", 4, 0.3), ("mxfp8", 8, 0.08)];
    for (name, bits, limit) in affine.into_iter().chain(floating.map(|f| (f.0.into(), f.1, f.2))) {
        let compiled = language_model(Compiler::new().quantize(format(&name)));
        assert!(compiled.warnings().is_empty());
        let arrays = compiled.named_data().map(|(_, array)| array.unwrap());
        let codes = arrays.filter(|array| array.dtype() == DType::U32 && array.shape().len() == 2);
        let code_bytes: usize = codes.map(|array| array.bytes().len()).sum();
        assert_eq!(code_bytes, (WORDS + WIDTH) * WIDTH * bits / 8, "{name}");
        let error = error(&compiled);
        assert!(0.0 < error && error < limit, "{name}: {error}");
    }
}

#[test]
fn embeddings_and_the_callback_override_the_format() {
    let four = || Compiler::new().quantize(format("4w"));
    let compiled = language_model(four().quantize_embeddings(None));
    assert_eq!(stored(&compiled, "words").0, DType::F32);
    assert_eq!(stored(&compiled, "mix"), (DType::U32, vec![WIDTH, 16]));

    let compiler = four().quantize_embeddings(format("8w")).quantize_with(|layer| {
        assert_eq!(layer.is_embedding, layer.names == ["words"]);
        if layer.is_embedding { layer.quantization } else { Some(format("2w:32")) }
    });
    let compiled = language_model(compiler);
    assert_eq!(stored(&compiled, "words"), (DType::U32, vec![WORDS, 32]));
    assert_eq!(stored(&compiled, "mix"), (DType::U32, vec![WIDTH, 8]));
    assert_eq!(stored(&compiled, "mix.scales"), (DType::F32, vec![WIDTH, 4]));
}

#[test]
fn a_layer_that_does_not_divide_stays_float_and_is_reported() {
    let mut builder = Compiler::new().quantize(format("4w")).builder();
    let x = builder.input("x", DType::F32, [1, 96]).unwrap();
    let weight = builder.constant("odd", noise(&[8, 96], 3)).unwrap();
    let y = linear(&mut builder, x, weight);
    builder.output(y).unwrap();
    let compiled = builder.finish().unwrap();
    assert_eq!(stored(&compiled, "odd").0, DType::F32);
    let warning = "odd stays float32: its rows of 96 do not divide into groups of 64";
    assert_eq!(compiled.warnings(), [warning, "no weight was quantised"]);
}

#[test]
fn a_cast_model_keeps_its_interface() {
    for dtype in [DType::BF16, DType::F16] {
        let compiled = language_model(Compiler::new().dtype(dtype));
        let pte = bytes(&compiled);
        let weights = delegate(&pte)["constant_bytes"].as_u64().unwrap() as usize;
        assert_eq!(weights / 1024, (WORDS + WIDTH) * WIDTH * 2 / 1024);
        let widening = |line: &&String| line.contains("AsType") && line.ends_with("scalar_type=6");
        assert_eq!(instructions(&pte).iter().filter(widening).count(), 1);
        assert!(error(&compiled) < 0.02);

        let both = language_model(Compiler::new().dtype(dtype).quantize(format("8w")));
        assert_eq!(stored(&both, "words.scales").0, dtype);
        assert!(error(&both) < 0.03);
    }
}

#[test]
fn a_mask_keeps_its_range_in_a_cast_model() {
    let mut builder = Compiler::new().dtype(DType::F16).builder();
    let x = builder.input("x", DType::F32, [1, 8]).unwrap();
    let weight = builder.constant("w", noise(&[4, 8], 4)).unwrap();
    let scores = linear(&mut builder, x, weight);
    let mask = [("self", scores.into()), ("other", f64::from(f32::MIN).into())];
    let masked = builder.call("aten.add.Tensor", mask).unwrap();
    builder.output(masked).unwrap();
    assert_eq!(run(&builder.finish().unwrap(), &[noise(&[1, 8], 5)]), [f32::MIN; 4]);
}

#[test]
fn formats_are_parsed_strictly() {
    assert_eq!(format("4w").to_string(), "4w:64");
    assert_eq!(format("nvfp4:16"), format("nvfp4"));
    for (text, cause) in
        [("7w", "choose from"), ("4w:16", "no groups of 16"), ("4w:", "group size")]
    {
        assert!(text.parse::<Quantization>().unwrap_err().to_string().contains(cause));
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_line_matches_names_and_checks_the_group_size() {
    let (folder, model) =
        (tempfile::tempdir().unwrap(), crate::support::in_crate("examples/circle.pt2"));
    let compile = |options: &str| {
        let mut arguments: Vec<&dyn AsRef<std::ffi::OsStr>> =
            vec![&"compile", &model, &"-o", &"m.pte"];
        let options: Vec<_> = options.split(' ').collect();
        arguments.extend(options.iter().map(|option| option as &dyn AsRef<std::ffi::OsStr>));
        crate::cli::aten_mlx(&folder, &arguments)
    };
    let ended = compile("--quantize 4w --group-size 32 --quantize-layer hid*=none").succeeded();
    assert!(ended.stderr.contains("score.weight stays float32") && ended.stderr.contains("of 32"));
    assert!(!ended.stderr.contains("hidden"));
    compile("--quantize 4w --group-size 48").failed_with(2, "4w has no groups of 48");
    compile("--quantize nvfp4 --group-size 64").failed_with(2, "applies to none");
    compile("--quantize-layer 4w").failed_with(2, "PATTERN=FORMAT");
}
