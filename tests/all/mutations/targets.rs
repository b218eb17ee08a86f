//! What is done with each kind of input. Any result is fine; a panic, hang or huge allocation is not.

use std::io::{Write, sink};

use aten_mlx::{
    Array, Compiler, Constant, DType, Inspection, Interpreter, Quantization, Result, Safetensors,
    Target,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::bundle::{Entries, split_once};

/// Goes between a `.pte` file and its `.ptd` file.
pub const WEIGHTS_FOLLOW: &[u8] = b"\n==== ptd\n";
/// Zero strides and planned inputs may rightly describe far more than this, which only takes time.
const MOST_BYTES: u64 = 16 << 20;

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn compile(compiler: &Compiler, pt2: &NamedTempFile) -> Result<()> {
    let compiled = compiler.compile(pt2)?;
    if compiled.report().file_bytes > MOST_BYTES {
        return Ok(());
    }
    compiled.write(sink())
}

/// A `.pt2` file.
pub fn archive(bytes: &[u8]) -> Result<()> {
    let (pt2, compiler) = (saved(bytes), Compiler::new());
    let compiled = compile(&compiler, &pt2);
    // Only this reads the sample inputs.
    compiled.and(compiler.verify(&pt2, "forward", &[]).map(drop))
}

/// A bundle, whose length chooses the options.
pub fn model(bundle: &[u8]) -> Result<()> {
    let (mut entries, compiler) = (Entries::from_bundle(bundle), Compiler::new());
    let compiler = match bundle.len() % 16 {
        0 | 1 => compiler.target(Target::V1_3),
        2 => compiler.optimize(false),
        3 => compiler.quantize("4w".parse()?),
        4 => compiler.dtype(DType::BF16),
        5 => compiler.keep_on_cpu("*d*"),
        6 => {
            // JSON this long is parsed in halves.
            let models = entries.0.iter_mut().filter(|(name, _)| name.starts_with("models/"));
            models.take(1).for_each(|(_, json)| json.resize(json.len() + (256 << 10), b' '));
            compiler
        }
        7 => return compiler.check(saved(&entries.zip()))?.to_json().map(drop),
        _ => compiler,
    };
    compile(&compiler, &saved(&entries.zip()))
}

/// A bundle with pickled weights or sample inputs.
pub fn pickle(bundle: &[u8]) -> Result<()> {
    archive(&Entries::from_bundle(bundle).zip())
}

/// A size in sympy's notation, over `s0`, `s1` and `s2`.
pub fn expression(text: &[u8]) -> Result<()> {
    let types = json!({
        "x": tensor_type(&["Symbol('s0')", "Symbol('s1')", "Symbol('s2')"]),
        "y": tensor_type(&[&String::from_utf8_lossy(text)]),
    });
    compile(&Compiler::new(), &saved(&program(&["x", "y"], json!([]), &["y"], types).zip()))
}

pub fn tensor_type(sizes: &[&str]) -> Value {
    let sizes = Vec::from_iter(sizes.iter().map(|size| json!({"as_expr": {"expr_str": size}})));
    json!({"dtype": 7, "sizes": sizes, "strides": [], "storage_offset": {"as_int": 0}, "layout": 7})
}

/// An archive of a graph without weights.
pub fn program(inputs: &[&str], nodes: Value, outputs: &[&str], types: Value) -> Entries {
    let [inputs, outputs] = [inputs, outputs]
        .map(|names| Vec::from_iter(names.iter().map(|name| json!({"as_tensor": {"name": name}}))));
    let input_specs = Vec::from_iter(inputs.iter().map(|arg| json!({"user_input": {"arg": arg}})));
    let output_specs = vec![json!({"user_output": {}}); outputs.len()];
    let program = json!({
        "graph_module": {
            "graph": {"inputs": inputs, "outputs": outputs, "nodes": nodes, "tensor_values": types, "sym_int_values": {}},
            "signature": {"input_specs": input_specs, "output_specs": output_specs},
        },
        "range_constraints": {"s0": {"min_val": 2, "max_val": 200}, "s1": {"min_val": 3, "max_val": 9}},
        "schema_version": {"major": 8},
    });
    Entries::default().with("archive_format", "pt2").with("models/model.json", program.to_string())
}

/// A `.pte` file, and perhaps [`WEIGHTS_FOLLOW`] and a `.ptd` file.
pub fn pte(bytes: &[u8]) -> Result<()> {
    let (inspection, interpreter) = match split_once(bytes, WEIGHTS_FOLLOW) {
        Some((program, weights)) => {
            let (pte, ptd) = (saved(program), saved(weights));
            (Inspection::open_split(&pte, &ptd), Interpreter::open_split(&pte, &ptd))
        }
        None => (Inspection::from_bytes(bytes.into()), Interpreter::from_bytes(bytes.into())),
    };
    let (inspection, mut interpreter) = (inspection?, interpreter?);
    let summary: Value = serde_json::from_str(&inspection.to_json()?).unwrap();
    let inspection = inspection.with_target(Target::V1_3).with_listing();
    assert!(inspection.to_string().starts_with("file"));
    assert!(inspection.to_dot().starts_with("digraph"));
    for method in summary["methods"].as_array().unwrap() {
        let inputs: Vec<_> = method["inputs"].as_array().unwrap().iter().flat_map(input).collect();
        // The second call meets the state that the first left.
        for _ in 0..2 {
            interpreter.run(method["name"].as_str().unwrap(), &inputs)?;
        }
    }
    Ok(())
}

/// An array that fits an input of `inspect --json`.
fn input(value: &Value) -> Option<Array> {
    use DType::*;
    let Some(sizes) = value["sizes"].as_array() else {
        let is_integer = value["kind"] == "int" || value["value"].is_i64();
        return is_integer.then(|| Array::from_slice(&[], &[2i64]).unwrap());
    };
    let dtypes = [F32, I64, I32, Bool, F16, BF16, F64, U8, I8, I16, U16, U32, U64, Complex64];
    let dtype = dtypes.into_iter().find(|dtype| value["dtype"] == dtype.to_string())?;
    let shape = sizes.iter().map(|size| Some(size.as_u64()? as usize));
    let shape: Vec<_> = shape.collect::<Option<_>>()?;
    let len = shape.iter().try_fold(dtype.size(), |len, &size| len.checked_mul(size))?;
    (len <= 1 << 16).then_some(())?;
    let bytes = (0..len).map(|at| u8::from(at % (3 * dtype.size()) == 0));
    Array::new(dtype, &shape, bytes.collect()).ok()
}

/// A safetensors file, less the length of its header if it starts with the header itself.
pub fn safetensors(bytes: &[u8]) -> Result<()> {
    let file = match split_once(bytes, b"\n").filter(|_| bytes.starts_with(b"{")) {
        Some((header, data)) => [&(header.len() as u64).to_le_bytes(), header, data].concat(),
        None => bytes.into(),
    };
    let tensors = Safetensors::open(saved(&file))?;
    let mut builder = Compiler::new().builder();
    for name in tensors.names().take(8) {
        let constant = builder.constant(name, tensors.get(name)?)?;
        builder.output(constant)?;
    }
    builder.finish()?.write(sink())
}

/// A GGUF file. Saving it as a folder reads its tokenizer too.
pub fn gguf(bytes: &[u8]) -> Result<()> {
    let file = saved(bytes);
    let compiled = Compiler::new().context(8).compile(&file)?;
    if compiled.report().file_bytes > MOST_BYTES {
        return Ok(());
    }
    compiled.save_folder(tempfile::tempdir()?).or_else(|_| compiled.write(sink()))
}

/// The value of an option: a target, quantisation, constant or kernel schema.
pub fn text(bytes: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(target) = text.parse::<Target>() {
        assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
    }
    if let Ok(format) = text.parse::<Quantization>() {
        assert_eq!(format.to_string().parse::<Quantization>().unwrap(), format);
    }
    if text.contains("::") {
        return compile(&Compiler::new().kernel(text), &saved(&custom_call().zip()));
    }
    let compiler = Compiler::new().constant("value", text.parse::<Constant>()?);
    compiler.methods().finish()?.write(sink())
}

/// A model that calls `my::op` with an argument of each kind.
fn custom_call() -> Entries {
    let [y, z] = ["y", "z"].map(|name| json!({"as_tensor": {"name": name}}));
    let arguments = json!([
        {"name": "self", "arg": y},
        {"name": "n", "arg": {"as_int": 2}},
        {"name": "f", "arg": {"as_floats": [0.5]}},
    ]);
    let node = json!({"target": "torch.ops.my.op.default", "inputs": arguments, "outputs": [z]});
    let ty = tensor_type(&["4"]);
    program(&["y"], json!([node]), &["z"], json!({"y": ty, "z": ty}))
}
