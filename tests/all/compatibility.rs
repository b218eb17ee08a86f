//! Files that version 0.1.0 wrote. Every later version must run them, so they are never rewritten.

use tempfile::TempDir;

use crate::cli::aten_mlx;
use crate::support::in_crate;

#[test]
fn old_files_still_give_their_answers() {
    let folder = TempDir::new().unwrap();
    for name in ["weights", "attention", "rope", "control", "state", "quantized"] {
        let [pte, io] =
            ["pte", "io.safetensors"].map(|kind| in_crate(format!("tests/released/{name}.{kind}")));
        aten_mlx(&folder, &[&"inspect", &pte]).succeeded();
        let ended = aten_mlx(&folder, &[&"verify", &pte, &"--expect", &io]).succeeded();
        assert!(ended.stdout.contains("agrees"), "{name}");
    }
}

/// The second pair also has a kernel call, a constant method and digests in its keys.
#[test]
fn old_separate_weights_still_load() {
    let folder = TempDir::new().unwrap();
    let io = in_crate("tests/released/weights.io.safetensors");
    for name in ["split", "mixed"] {
        let [pte, ptd] =
            ["pte", "ptd"].map(|kind| in_crate(format!("tests/released/{name}.{kind}")));
        aten_mlx(&folder, &[&"verify", &pte, &"--weights", &ptd, &"--expect", &io]).succeeded();
    }
}
