//! Files that version 0.1.0 wrote. Every later version must run them, so they are never rewritten.

use tempfile::TempDir;

use crate::cli::aten_mlx;
use crate::support::in_crate;

#[test]
fn old_files_still_give_their_answers() {
    let folder = TempDir::new().unwrap();
    for name in ["weights", "attention", "rope"] {
        let [pte, io] =
            ["pte", "io.safetensors"].map(|kind| in_crate(format!("tests/released/{name}.{kind}")));
        aten_mlx(&folder, &[&"inspect", &pte]).succeeded();
        let ended = aten_mlx(&folder, &[&"verify", &pte, &"--expect", &io]).succeeded();
        assert!(ended.stdout.contains("agrees"), "{name}");
    }
}

#[test]
fn old_separate_weights_still_load() -> aten_mlx::Result<()> {
    let [whole, pte, ptd] =
        ["weights.pte", "split.pte", "split.ptd"].map(|name| in_crate("tests/released").join(name));
    let points = [aten_mlx::Array::from_slice(&[2, 2], &[0f32, 0.0, 0.9, 0.5])?];
    let expected = aten_mlx::Interpreter::open(whole)?.run("forward", &points)?;
    assert_eq!(aten_mlx::Interpreter::open_split(pte, ptd)?.run("forward", &points)?, expected);
    Ok(())
}
