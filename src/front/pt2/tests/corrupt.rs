//! Damaged zips and JSON give messages, never panics.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::zip_writer::{COMPRESSED_LEN, CRC, FLAGS, LEN, METHOD, OFFSET, patch, write};
use super::*;

const STATE: &str = "models/state.json";
const CONFIG: &str = "data/weights/weights_weights_config.json";

/// The entry that holds the elements of `whole`.
fn whole_entry() -> String {
    let config = models().json(CONFIG);
    format!("data/weights/{}", config["config"]["whole"]["path_name"].as_str().unwrap())
}

#[test]
fn checksums_are_verified() {
    for style in [Style::Stored, Style::Deflated] {
        let zip = write(&models(), style);
        assert_refused(read(&patch(zip, STATE, CRC, &[1; 4]), "state"), &[STATE, "CRC-32"]);
        let entry = whole_entry();
        let entries = models().replace(CONFIG, &entry["data/weights/".len()..], "moved");
        let entries = entries.with("data/weights/moved", &*models().0[&entry]);
        let zip = patch(write(&entries, style), "data/weights/moved", CRC, &[1; 4]);
        let graph = read(&zip, "weights").unwrap();
        assert_refused(held(&graph, "window").read(), &["data/weights/moved", "CRC-32"]);
    }
}

#[test]
fn false_zip_records_are_refused() {
    let huge = 0x7000_0000u32.to_le_bytes();
    let cases: [(Style, usize, &[u8], &str); 7] = [
        (Style::Stored, LEN, &huge, "cannot hold"),
        (Style::Deflated, LEN, &huge, "cannot hold"),
        (Style::Deflated, LEN, &[9, 0, 0, 0], "recorded size"),
        (Style::Stored, COMPRESSED_LEN, &huge, "past the end"),
        (Style::Stored, OFFSET, &huge, "damaged"),
        (Style::Stored, METHOD, &[14], "zip it with deflate"),
        (Style::Stored, FLAGS, &[1], "encrypted"),
    ];
    for (style, field, value, cause) in cases {
        let zip = patch(write(&models(), style), STATE, field, value);
        assert_refused(read(&zip, "state"), &[STATE, cause]);
    }
    assert_refused(models().with("models\\state.json", "").graph("state"), &[STATE, "twice"]);
    let beside = models().renamed(|name| format!("root/{name}")).with("a/b", "").with("a\\b", "");
    assert_refused(beside.graph("state"), &["a/b", "twice"]);
}

#[test]
fn bombs_are_refused_before_they_are_inflated() {
    let entries = Entries::default().with("archive_format", "pt2");
    let noise: Vec<u8> =
        (0..10_000u32).flat_map(|n| crc32fast::hash(&n.to_le_bytes()).to_le_bytes()).collect();
    let zip = write(&entries.with(STATE, noise), Style::Deflated);
    let zip = patch(zip, STATE, LEN, &20_000_000u32.to_le_bytes());
    assert_refused(read(&zip, "state"), &[STATE, "times its size"]);

    let entries = Entries::default().with("small", "").with("large", [0; 1000]);
    let zip = patch(entries.zip(), "small", COMPRESSED_LEN, &1000u32.to_le_bytes());
    assert_refused(open(&zip), &["overlaps"]);
}

#[test]
fn a_tensor_must_fit_its_storage_and_its_graph() {
    let ints = |values: [i64; 2]| json!(values.map(|value| json!({"as_int": value})));
    for (place, value, cause) in [
        ("window/tensor_meta/storage_offset/as_int", json!(6), "outside its storage"),
        ("window/tensor_meta/storage_offset/as_int", json!(-1), "-1 is not"),
        ("window/tensor_meta/strides", ints([i64::MAX, i64::MAX]), "outside its storage"),
        ("window/tensor_meta/sizes", ints([i64::MAX, i64::MAX]), "overflows"),
        ("window/tensor_meta/sizes", ints([1, 2]), "the graph takes"),
        ("window/tensor_meta/dtype", json!(99), "element type 99"),
        ("window/tensor_meta/layout", json!(1), "sparse_coo"),
        ("window/path_name", json!("../absent"), "is missing"),
        ("expanded/tensor_meta/sizes", ints([1 << 40, 2]), "repeats 16 stored bytes"),
    ] {
        let entries = models().set(CONFIG, &format!("/config/{place}"), value);
        assert_refused(entries.graph("weights"), &[place.split('/').next().unwrap(), cause]);
    }
    assert_refused(models().with(&whole_entry(), "").graph("weights"), &["real weights"]);
    assert_refused(models().without(CONFIG).graph("weights"), &["no data for \"whole\""]);
}

#[test]
fn a_broken_graph_names_its_fault() {
    for (place, value, cause) in [
        ("graph/nodes/0/inputs/0/arg/as_tensor/name", json!("later"), "not defined"),
        ("graph/nodes/0/outputs/0/as_tensor/name", json!("x"), "defined twice"),
        ("graph/nodes/0/outputs/0/as_tensor/name", json!("new"), "no recorded type"),
        ("graph/nodes/0/inputs/0/arg", json!({"as_novelty": 1}), "as_novelty"),
        ("graph/tensor_values/x/sizes/0/as_int", json!(-2), "negative"),
        ("graph/nodes/0/inputs/0/arg", json!({"as_int": u64::MAX}), "does not fit in int64"),
        ("graph/tensor_values/add/sizes", json!(1), "not a valid tensor type"),
        ("graph/outputs", json!([]), "0 outputs"),
        ("signature/output_specs/0/buffer_mutation/buffer_name", json!("add"), "not an input"),
        (
            "signature/input_specs/0",
            json!({"custom_obj": {"custom_obj_name": "q"}}),
            "custom object",
        ),
    ] {
        let entries = models().set(STATE, &format!("/graph_module/{place}"), value);
        assert_refused(entries.graph("state"), &[STATE, cause]);
    }
    assert_refused(models().with(STATE, [0xff]).graph("state"), &[STATE, "UTF-8"]);
}

#[test]
fn deep_json_does_not_overflow_the_stack() {
    let start = r#"{"graph_module":{"graph":{"inputs":["#;
    let nested = start.to_owned() + &r#"{"as_sym_int":"#.repeat(100_000);
    assert_refused(models().with(STATE, nested).graph("state"), &[STATE, "recursion limit"]);
    let skipped = r#"{"unread":"#.to_owned() + &"[".repeat(1_000_000);
    assert_refused(models().with(STATE, skipped).graph("state"), &[STATE, "EOF"]);
}

/// Reads all that there is, and gives the first error.
fn read_everything(zip: &[u8]) -> Result<()> {
    let archive = open(zip)?;
    for model in archive.model_names() {
        archive.sample_inputs(&model)?;
        for input in archive.graph(&model, &ReadOptions::default())?.inputs {
            if let Input::Held { data, .. } = input {
                data.read()?;
            }
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(96)
    })]

    #[test]
    fn changed_bytes_never_panic(layer in 0..3, changes: [(Index, u8); 2]) {
        let changed = |mut bytes: Vec<u8>, is_eligible: fn(&u8) -> bool, map: fn(u8) -> u8| {
            let places: Vec<_> = (0..bytes.len()).filter(|&at| is_eligible(&bytes[at])).collect();
            changes.iter().for_each(|(index, byte)| bytes[*index.get(&places)] = map(*byte));
            bytes
        };
        let zip = match layer {
            0 => changed(MODELS.to_vec(), |_| true, |byte| byte),
            1 => {
                let entries = Entries::of(STATE_DICT);
                let pickle = changed(entries.0["data.pkl"].clone(), |_| true, |byte| byte);
                torch_2_8(&entries.with("data.pkl", pickle).zip()).zip()
            }
            _ => {
                let (entries, name) = (models(), "models/sizes.json");
                let text = changed(entries.0[name].clone(), u8::is_ascii_digit, |n| b'0' + n % 10);
                entries.with(name, text).zip()
            }
        };
        if let Err(error) = read_everything(&zip) {
            prop_assert_ne!(error.kind(), crate::ErrorKind::Internal);
        }
    }
}
