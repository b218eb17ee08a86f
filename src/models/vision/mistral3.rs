//! Mistral 3: Pixtral's patches at any size, merged in squares. A token ends each row.

use super::prelude::*;
use crate::nn::decoder::PROJECTIONS;

pub(super) const FAMILY: Family = Family {
    types: &["mistral3"],
    defaults: [
        r#"{"projector_hidden_act": "gelu", "vision_feature_layer": -1, "spatial_merge_size": 2}"#,
        r#"{"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24,
        "num_attention_heads": 16, "image_size": 1024, "patch_size": 16, "hidden_act": "gelu",
        "rope_theta": 10000.0, "layer_norm_eps": 1e-05}"#,
        CLIP_SCALING,
    ],
    load,
};

fn load(model: &Reader) -> Result<Sight> {
    let (config, pixtral) = (&model.config, &model.tower);
    pixtral.ignore("vocab_size");
    pixtral.expect("num_channels", 3)?;
    pixtral.expect("layer_norm_eps", 1e-5)?;
    let mut stack = Stack::of(model, pixtral)?;
    stack.layer_count = model.feature_layers(stack.layer_count, "transformer.layers")?;
    let (width, patch) = (stack.width, pixtral.size("patch_size")?);
    let side = config.size("spatial_merge_size")?;
    let size = model.size(448.min(pixtral.size("image_size")?), patch * side)?;
    let grid = model.grid(size)?;
    let rope = grid.rope(rope_base(pixtral)?, stack.heads.width, [(0, 0.0), (1, 0.5)], 1)?;
    let norm = |at: &str| model.rms_norm(at, width, stack.epsilon);
    let blocks = stack.blocks(|layer| {
        let at = |name| format!("vision_tower.transformer.layers.{layer}.{name}");
        let attention =
            model.attention(&at("attention"), PROJECTIONS, [false; 4], stack.heads, width)?;
        let attention = Attention { rope: Some(rope.clone()), ..attention };
        let mlp = model.tower_mlp(&at("feed_forward"), false)?;
        Ok(layers![
            Residual::new(norm(&at("attention_norm"))?, attention),
            Residual::new(norm(&at("ffn_norm"))?, mlp),
        ])
    })?;
    let merger = "multi_modal_projector.patch_merger.merging_layer";
    let tower = layers![
        model.patches("vision_tower.patch_conv", [width, 3, patch, patch], false)?,
        norm("vision_tower.ln_pre")?,
        blocks,
        model.rms_norm("multi_modal_projector.norm", width, model.text.decoder.norm.epsilon)?,
        function(move |b, x, _| b.merge(b.transpose(grid.squares(b, x, side)?, 2, 3)?, 2..4)),
        model.linear(merger, [width * side * side, width], false)?,
        model.projector([width, model.hidden()], "multimodal_projector_bias")?,
    ];
    let Grid { rows, columns } = grid.coarser(side)?;
    let row = |end| Ok::<_, crate::Error>(Image::framed(&[], columns, &model.tokens(end)?).tokens);
    let tokens = [row("[IMG_BREAK]")?.repeat(rows - 1), row("[IMG_END]")?].concat();
    Ok(Sight::new(size, tower, Image { tokens, ..Image::default() }, "[IMG]"))
}
