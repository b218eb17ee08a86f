use std::sync::atomic::AtomicUsize;

use super::*;
use crate::Array;
use crate::weights::Storage;

const FORMATS: [&str; 9] = ["2w", "3w:32", "4w", "5w:128", "6w", "8w", "nvfp4", "mxfp4", "mxfp8"];

fn matrix(width: usize, values: &[f32]) -> Weight {
    Weight::from_array(Array::from_slice(&[values.len() / width, width], values).unwrap())
}

fn waves(count: usize) -> Vec<f32> {
    (0..count).map(|i| (i as f32 * 0.77).sin() * (1 + i / 128 % 5) as f32).collect()
}

fn quantize(weight: &Weight, format: &str) -> Quantized {
    weight.quantize("w", format.parse().unwrap(), Inputs::default()).unwrap()
}

fn bytes(weight: &Weight) -> Vec<u8> {
    weight.read().unwrap().bytes().to_vec()
}

fn floats(weight: &Weight) -> Vec<f64> {
    weight.read().unwrap().to_f64().unwrap()
}

fn held(weight: &Weight) -> [usize; 3] {
    let Source::Quantized(part) = &weight.0.source else { panic!("it is not quantised") };
    let chunks = part.job.chunks();
    [CODES, SCALES, BIASES].map(|i| chunks.iter().map(|chunk| lock(chunk)[i].bytes.len()).sum())
}

#[test]
fn affine_codes_are_the_nearest_levels_in_one_bit_stream() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        for bits in [2, 3, 4, 5, 6, 8] {
            let weight = matrix(128, &waves(128 * 20)).cast(dtype).unwrap().read().unwrap();
            let weight = Weight::from_array(weight);
            let parts = quantize(&weight, &format!("{bits}w"));
            assert_eq!((parts.scales.dtype(), parts.codes.shape()), (dtype, &[20, 4 * bits][..]));
            let (stream, scales) = (bytes(&parts.codes), floats(&parts.scales));
            let biases = floats(&parts.biases.unwrap());
            for (i, value) in floats(&weight).into_iter().enumerate() {
                let bit = |at: usize| usize::from(stream[at / 8] >> (at % 8) & 1);
                let code: usize = (0..bits).map(|b| bit(i * bits + b) << b).sum();
                let ideal = (value - biases[i / 64]) / scales[i / 64];
                let ideal = ideal.clamp(0.0, f64::from((1 << bits) - 1));
                assert!((code as f64 - ideal).abs() < 0.501, "{dtype} {bits}w: {code}, {ideal}");
            }
        }
    }
}

/// The squared error in each column of a 4-bit matrix of 64 columns.
fn column_errors(weight: &Weight, inputs: Inputs) -> Vec<f64> {
    let parts = weight.quantize("w", "4w".parse().unwrap(), inputs).unwrap();
    let (codes, scales, biases) =
        (bytes(&parts.codes), floats(&parts.scales), floats(&parts.biases.unwrap()));
    let mut errors = vec![0.0; 64];
    for (i, value) in floats(weight).into_iter().enumerate() {
        let code = f64::from(codes[i / 2] >> (i % 2 * 4) & 15);
        errors[i % 64] += (code * scales[i / 64] + biases[i / 64] - value).powi(2);
    }
    errors
}

#[test]
fn the_search_beats_the_range_and_favours_loud_columns() {
    let mut random = fastrand::Rng::with_seed(0);
    let values =
        Vec::from_iter((0..64 * 200).map(|_| (0..6).map(|_| random.f32() - 0.5).sum::<f32>()));
    let span = |row: &[f32]| {
        row.iter().fold(0f32, |a, &b| a.max(b)) - row.iter().fold(0f32, |a, &b| a.min(b))
    };
    let of_range: f32 = values.chunks(64).map(|row| 62.0 * (span(row) / 15.0).powi(2) / 12.0).sum();
    let even = column_errors(&matrix(64, &values), Inputs::unweighted());
    assert!(even.iter().sum::<f64>() < 0.9 * f64::from(of_range));

    let norm =
        matrix(1, &Vec::from_iter((0..64).map(|column| if column < 2 { 30.0 } else { 1.0 })));
    let factors = vec![Factor { rows: norm, norm: None, heads: None }];
    let weighted = column_errors(&matrix(64, &values), Inputs { factors, ..Inputs::unweighted() });
    assert!(weighted[0] + weighted[1] < 0.2 * (even[0] + even[1]));
}

#[test]
fn a_constant_group_is_exact() {
    for value in [0.0, -3.5, 1e-40] {
        let parts = quantize(&matrix(64, &[value; 64]), "4w");
        assert_eq!(bytes(&parts.codes), [0; 32]);
        assert_eq!(floats(&parts.scales), [0.0]);
        assert_eq!(floats(&parts.biases.unwrap()), [f64::from(value)]);
    }
}

#[test]
fn floating_codes_hold_their_own_values() {
    let magnitudes = [0.0f32, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let all = [magnitudes.map(|x| x / 4.0), magnitudes.map(|x| -x / 4.0)].concat().repeat(2);
    let nibbles = [0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe].repeat(2);
    for (format, scales) in [("mxfp4", &[125][..]), ("nvfp4", &[0x28, 0x28])] {
        let parts = quantize(&matrix(32, &all), format);
        assert_eq!((bytes(&parts.codes), &*bytes(&parts.scales)), (nibbles.clone(), scales));
    }
    let parts = quantize(&matrix(32, &[448.0, -1.0, 1.0 / 512.0, 1.125].repeat(8)), "mxfp8");
    assert_eq!(bytes(&parts.codes), [0x7e, 0xb8, 0x01, 0x39].repeat(8));
    assert_eq!(bytes(&parts.scales), [127]);
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    let cases = [f32::NAN, -f32::NAN, f32::INFINITY].map(|bad| FORMATS.map(|name| (name, bad)));
    for &(format, bad) in cases.as_flattened().iter().chain(&[("nvfp4", 3000.0)]) {
        let mut values = waves(128);
        values[77] = bad;
        let error = quantize(&matrix(128, &values), format).codes.read().unwrap_err();
        assert!(error.to_string().starts_with("cannot quantise w: it holds"), "{error}");
    }
}

#[test]
fn threads_and_blocks_change_no_byte_and_each_chunk_is_read_once() {
    struct Counted(Vec<u8>, Arc<AtomicUsize>);
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            self.1.fetch_add(1, Relaxed);
            &self.0
        }
    }
    let plain = matrix(128, &waves(2 * CHUNK + 384));
    let reads = Arc::new(AtomicUsize::new(0));
    let storage = Storage::in_memory(Counted(bytes(&plain), reads.clone()));
    let counted = Weight::from_storage(storage, DType::F32, plain.shape(), &[128, 1], 0).unwrap();
    let (expected, parts) = (quantize(&plain, "3w"), quantize(&counted, "3w"));
    reads.store(0, Relaxed);

    let mut codes = vec![0; parts.codes.byte_len()];
    std::thread::scope(|scope| {
        for (index, block) in codes.chunks_mut(10_004).enumerate().rev() {
            let weight = &parts.codes;
            scope.spawn(move || weight.read_block(index * 10_004, block).unwrap());
        }
    });
    assert!(codes == bytes(&expected.codes));
    assert_eq!(held(&parts.codes), [0, parts.scales.byte_len(), parts.scales.byte_len()]);
    assert!(bytes(&parts.scales) == bytes(&expected.scales));
    assert!(bytes(&parts.biases.unwrap()) == bytes(&expected.biases.unwrap()));
    assert_eq!(
        (reads.load(Relaxed), held(&parts.codes)),
        (3 + 128, [0; 3]),
        "chunks and sampled rows"
    );
}

#[test]
fn parts_can_be_viewed_and_read_again() {
    let weight = matrix(128, &waves(512));
    let codes = quantize(&weight, "4w").codes;
    assert_eq!(bytes(&codes.slice(0, 1, 2).unwrap()), bytes(&codes)[64..192]);
    assert_eq!(codes, quantize(&weight, "4w").codes);
    assert_ne!(codes.fingerprint(), quantize(&weight, "4w:32").codes.fingerprint());
}
