//! Other runtimes' quantised forms, against what their own libraries read from them.

use std::fs;

use aten_mlx::{Compiler, DType, Target};
use safetensors::SafeTensors;
use serde_json::{Map, json};
use tempfile::TempDir;

use super::fixture::{Fixture, TOLERANCE, WEIGHTS, compiler, load, write};
use crate::support::{bytes, in_crate, instructions};

/// Those that MLX has no form for.
const CONVERTED: [&str; 4] =
    ["awq_small_groups", "fp8_blocks", "bitsandbytes_nf4", "bitsandbytes_fp4"];

/// The quantised layers are a shard of their own.
pub fn quantized(name: &str) -> (Fixture, TempDir) {
    let (fixture, shard) = (Fixture::in_folder("quantized", name), "packed.safetensors");
    let (folder, packed) = (
        fixture.folder(),
        fs::read(in_crate(format!("tests/quantized/{name}.safetensors"))).unwrap(),
    );
    let mut places =
        Map::from_iter(fixture.shapes.keys().map(|name| (name.clone(), WEIGHTS.into())));
    let names = SafeTensors::deserialize(&packed).unwrap();
    places.extend(names.names().into_iter().map(|name| (name.into(), shard.into())));
    fs::write(folder.path().join(shard), &packed).unwrap();
    write(&folder, "model.safetensors.index.json", json!({"weight_map": places}));
    (fixture, folder)
}

fn is_packed(compiler: &Compiler, folder: &TempDir) -> bool {
    let lines = instructions(&bytes(&compiler.compile(folder).unwrap()));
    lines.iter().any(|line| line.contains("QuantizedMatmul") || line.contains("GatherQmm"))
}

#[test]
fn codes_that_mlx_has_a_grid_for_are_kept() {
    let names = Fixture::names_in("quantized");
    assert!(names.len() > CONVERTED.len());
    for name in names.iter().filter(|name| !CONVERTED.contains(&name.as_str())) {
        let (fixture, folder) = quantized(name);
        for compiler in [compiler(), compiler().target(Target::V1_3)] {
            fixture.converse(&mut load(&compiler, &folder), TOLERANCE);
        }
        fixture.converse(&mut load(&compiler().dtype(DType::F16), &folder), 0.05);
        assert!(is_packed(&compiler(), &folder), "{name}");
        let warnings = compiler().compile(&folder).unwrap().warnings().concat();
        assert!(!warnings.contains("MLX lacks"), "{name}: {warnings}");
    }
}

#[test]
fn other_forms_are_read_exactly_and_rounded_with_a_report() {
    for (fixture, folder) in CONVERTED.map(quantized) {
        fixture.converse(&mut load(&compiler().quantize_with(|_| None), &folder), TOLERANCE);
        fixture.converse(&mut load(&compiler(), &folder), 0.05);
        assert!(is_packed(&compiler(), &folder));
        let warnings = compiler().compile(&folder).unwrap().warnings().concat();
        let parts =
            ["form of 2 layers, which become 8w: this adds 0.", "they take 6.8 KiB in place of"];
        assert!(parts.iter().all(|part| warnings.contains(part)), "{warnings}");
    }
}

#[test]
fn a_form_that_is_not_read_is_refused_by_name() {
    for (name, key, value, expected) in [
        ("awq", "quant_method", json!("hqq"), "quantised with \"hqq\""),
        ("awq", "version", json!("gemv"), "not \"gemv\""),
        ("gptq", "checkpoint_format", json!("marlin"), "format \"marlin\""),
        ("compressed_int4", "transform_config", json!({"R1": {}}), "\"transform_config\""),
        ("compressed_int4", "quantization_status", json!("frozen"), "\"frozen\""),
        ("fp8_tensor", "quant_method", json!(null), "is FP8"),
    ] {
        let (mut fixture, folder) = quantized(name);
        fixture.config["quantization_config"][key] = value;
        fixture.config["quantization_config"]
            .as_object_mut()
            .unwrap()
            .retain(|_, it| !it.is_null());
        write(&folder, "config.json", &fixture.config);
        let message = compiler().compile(&folder).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
