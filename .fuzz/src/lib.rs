//! Gives libFuzzer the targets and edits of the mutation tests. See `docs/reference/contributing.md`.

#[path = "../../tests/all/mutations/bundle.rs"]
pub mod bundle;
#[path = "../../tests/all/mutations/edits.rs"]
pub mod edits;
#[path = "../../tests/all/mutations/targets.rs"]
pub mod targets;

use fastrand::Rng;

/// Makes a fuzzer of a target and an edit.
#[macro_export]
macro_rules! fuzz {
    ($target:path, $edit:path) => {
        use $crate::{edits, targets};

        libfuzzer_sys::fuzz_target!(|input: &[u8]| drop($target(input)));
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], len: usize, most: usize, seed: u32| {
            $crate::mutate(buffer, len, most, seed, $edit)
        });
    };
}

/// Edits the first `len` bytes of the buffer, and returns their new length.
pub fn mutate(buffer: &mut [u8], len: usize, most: usize, seed: u32, edit: edits::Edit) -> usize {
    let mut input = buffer[..len].to_vec();
    edit(&mut input, &mut Rng::with_seed(seed.into()), blind);
    input.truncate(most);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
}

/// libFuzzer's own mutations learn from the comparisons that the target makes.
fn blind(bytes: &mut Vec<u8>, rng: &mut Rng) {
    if rng.u8(..3) == 0 {
        return edits::binary(bytes, rng);
    }
    let (len, most) = (bytes.len(), bytes.len() + 256);
    bytes.resize(most, 0);
    let len = libfuzzer_sys::fuzzer_mutate(bytes, len, most);
    bytes.truncate(len);
}
