//! LFM2-VL: SigLIP 2's patches at any size, joined in squares. An image is one tile.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["lfm2_vl"],
    defaults: [
        r#"{"downsample_factor": 2, "projector_hidden_act": "gelu", "projector_hidden_size": 2560,
        "projector_bias": true, "projector_use_layernorm": true, "use_image_special_tokens": true}"#,
        SIGLIP,
        "{}",
    ],
    load,
};

/// Those that transformers reads from the processor's settings, or not at all.
const ELSEWHERE: &str = "*_tiles tile_size *_image_tokens max_num_patches max_pixels_tolerance \
    use_thumbnail do_image_splitting encoder_patch_size vision_feature_layer";

fn load(model: &Reader) -> Result<Sight> {
    let (config, siglip) = (&model.config, model.clip_tower("vision_tower")?);
    config.ignore(ELSEWHERE);
    let (width, patch) = (siglip.stack.width, model.tower.size("patch_size")?);
    let side = config.size("downsample_factor")?;
    let size = model.size(512, patch * side)?;
    let grid = model.grid(size)?;
    let at = |name| format!("vision_tower.embeddings.{name}");
    let patches = model.linear(&at("patch_embedding"), [3 * patch * patch, width], true)?;
    let positions = [model.tower.opt_size("num_patches")?.unwrap_or(256), width];
    let positions = model.tensor(&at("position_embedding.weight"), &positions)?;
    let (joined, inner) = (width * side * side, config.size("projector_hidden_size")?);
    let norm = || model.layer_norm("multi_modal_projector.layer_norm", joined, 1e-5, true);
    let tower = layers![
        Patches::channels_last(patches, patch),
        grid.positions(positions, antialiased_taps)?,
        siglip.blocks()?,
        siglip.norm("post_layernorm")?,
        grid.joined(side),
        config.flag("projector_use_layernorm")?.then(norm).transpose()?,
        model.projector([joined, inner], "projector_bias")?,
    ];
    config.expect("use_image_special_tokens", true)?;
    let (before, after) = (model.tokens("<|image_start|>")?, model.tokens("<|image_end|>")?);
    let image = Image::framed(&before, grid.coarser(side)?.count(), &after);
    Ok(Sight::new(size, tower, image, "<image>"))
}
