//! The restricted pickle reader.

use super::*;

/// Reads the `weights` model with this pickle as its state dictionary.
fn with_pickle(pickle: &[u8]) -> Result<Graph> {
    torch_2_8(&Entries::of(STATE_DICT).with("data.pkl", pickle).zip()).graph("model")
}

/// A dictionary whose one tensor, `whole`, is what the opcodes make.
fn whole(opcodes: &[u8]) -> Result<Graph> {
    with_pickle(&[b"\x80\x02}\x8c\x05whole", opcodes, b"s."].concat())
}

/// The opcodes of a wrapper subclass with one attribute.
fn subclass(attribute: &[u8]) -> Vec<u8> {
    let start = b"ctorch._tensor\n_rebuild_from_type_v2\n\
                  (ctorch._utils\n_rebuild_wrapper_subclass\ncmine\nPacked\n)}\x8c\x01a";
    [start, attribute, b"stR"].concat()
}

#[test]
fn calls_are_refused_by_name() {
    let call = whole(b"cbuiltins\nprint\n\x8c\x02hi\x85R");
    assert_refused(call, &["data/weights/model.pt", "builtins.print", "never run"]);
    let meta = whole(b"ctorch._utils\n_rebuild_meta_tensor_no_storage\n)R");
    assert_refused(meta, &["\"whole\"", "real weights"]);
}

#[test]
fn malformed_pickles_name_their_fault() {
    let cases: [(&[u8], &str); 7] = [
        (b"\x80\x02}", "ends early"),
        (b"X\xff\xff\xff\xff", "ends early"),
        (b"R.", "stack is empty"),
        (b"h\x09.", "dangles"),
        (b"t.", "mark is missing"),
        (b"(ia\nb\n.", "opcode 0x69"),
        (b"N.", "no dictionary"),
    ];
    for (pickle, cause) in cases {
        assert_refused(with_pickle(pickle), &["data/weights/model.pt", cause]);
    }
}

#[test]
fn deep_cyclic_and_exponential_objects_are_limited() {
    let deep = [&b"N"[..], &[0x85; 100_000]].concat();
    assert_refused(whole(&subclass(&deep)), &["nests over"]);
    assert_refused(whole(&subclass(b"]q\0h\0a")), &["nests over"]);
    let doubling = [&b"N"[..], &b"q\0h\0\x86".repeat(28)].concat();
    assert_refused(whole(&subclass(&doubling)), &["far more than it holds"]);
}

#[test]
fn pickles_cannot_outgrow_their_archive() {
    let padded = Entries::of(STATE_DICT).with("data.pkl", b"N0".repeat(1 << 20));
    let entries = torch_2_8(&zip_writer::write(&padded, Style::Deflated));
    assert_refused(entries.graph("model"), &["data.pkl", "the limit is"]);
}

#[test]
fn a_pickled_tensor_must_lie_in_its_storage() {
    let short = Entries::of(STATE_DICT).with("data/0", [0; 8]);
    assert_refused(torch_2_8(&short.zip()).graph("model"), &["data/0", "outside its storage"]);
    let missing = Entries::of(STATE_DICT).without("data/0");
    assert_refused(torch_2_8(&missing.zip()).graph("model"), &["data/0", "missing"]);
}
