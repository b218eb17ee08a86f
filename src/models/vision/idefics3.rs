//! SmolVLM and Idefics 3: SigLIP's patches, joined in squares. An image is one tile.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["idefics3", "smolvlm"],
    defaults: [
        r#"{"scale_factor": 2}"#,
        r#"{"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 16, "image_size": 224, "patch_size": 32,
        "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-06}"#,
        "{}",
    ],
    load,
};

const EDGE: &str = "<fake_token_around_image>";

fn load(model: &Reader) -> Result<Sight> {
    model.tower.ignore("use_base_siglip size max_image_size");
    let (siglip, size) = (model.clip_tower("vision_model")?, model.only_size()?);
    let (grid, side) = (model.grid(size)?, model.config.size("scale_factor")?);
    let features = grid.coarser(side)?.count();
    let widths = [siglip.stack.width * side * side, model.hidden()];
    let tower = layers![
        siglip.patches(true)?,
        siglip.grid_positions(0)?,
        siglip.blocks()?,
        siglip.norm("post_layernorm")?,
        grid.joined(side),
        model.linear("connector.modality_projection.proj", widths, false)?,
    ];
    let before = [model.tokens(EDGE)?, model.tokens("<global-img>")?].concat();
    Ok(Sight::new(size, tower, Image::framed(&before, features, &model.tokens(EDGE)?), "<image>"))
}
