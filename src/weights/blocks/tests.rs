//! Each block type, against the values that the `gguf` package reads from the same bytes.

use super::Block::*;
use super::*;
use crate::front::checkpoint::SafetensorsFile;
use crate::interpret::nodes::{Format, Packed, Value};

#[test]
fn every_type_gives_the_values_of_another_reader() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/blocks.safetensors");
    let file = SafetensorsFile::open(path.as_ref()).unwrap();
    for block in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4]
    {
        let names = file.names().filter(|name| name.starts_with(&format!("{block:?}.")));
        let [bytes, wanted] = &Vec::from_iter(names.map(|name| file.get(name).unwrap()))[..] else {
            panic!()
        };
        let wanted = wanted.floats(0..512).unwrap();
        let is_exact = |given: &[f32]| given.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 2e-6);

        let (parts, format) = (bytes.unblock("w", block).unwrap(), block.format());
        let value = |weight: &Weight| Value::from_array(&weight.read().unwrap()).unwrap();
        let format = Format::new(format.mode(), format.codes.bits() as i32, 32).unwrap();
        let packed = Packed::new(
            format,
            &value(&parts.codes),
            &value(&parts.scales),
            parts.biases.as_ref().map(value).as_ref(),
        );
        let given =
            packed.unwrap().dequantize(None, Some(DType::F32)).unwrap().floats().into_owned();
        if block.keeps_codes() {
            assert!(is_exact(&given), "{block:?}");
        } else {
            assert!(
                is_exact(&bytes.block_part(block, Part::Values).unwrap().floats(0..512).unwrap()),
                "{block:?}"
            );
            let error: f64 = given.iter().zip(&wanted).map(|(a, b)| f64::from(a - b).powi(2)).sum();
            let [stated, size] = bytes.requantizing_error(block).unwrap();
            assert!((error / stated - 1.0).abs() < 0.01, "{block:?}");
            assert!(
                (error / size).sqrt() < 1.2 / f64::from(1 << block.format().codes.bits()),
                "{block:?}"
            );
        }
        let mut part = [0; 20];
        parts.codes.read_block(44, &mut part).unwrap();
        assert_eq!(part, parts.codes.read().unwrap().bytes()[44..64]);
    }
}
