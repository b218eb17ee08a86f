//! LLaVA: the patches of CLIP or SigLIP, as an inner layer leaves them.

use super::prelude::*;
use crate::models::encoders::{CLIP_VISION, leading_token};

pub(super) const FAMILY: Family = Family {
    types: &["llava"],
    defaults: [
        r#"{"projector_hidden_act": "gelu", "multimodal_projector_bias": true,
        "vision_feature_layer": -2, "vision_feature_select_strategy": "default"}"#,
        r#"{"image_size": 224, "model_type": "clip_vision_model"}"#,
        CLIP_SCALING,
    ],
    load,
};

fn load(model: &Reader) -> Result<Sight> {
    let config = &model.config;
    config.ignore("image_seq_length");
    let (is_clip, defaults) = match &*model.tower.get::<String>("model_type")? {
        "clip_vision_model" => (true, CLIP_VISION),
        "siglip_vision_model" => (false, SIGLIP),
        other => {
            return Err(unsupported!("its tower is {other:?}; only CLIP and SigLIP are built"));
        }
    };
    let own = with_defaults(config.or("vision_config", Default::default())?, defaults)?;
    model.tower.ignore("*");
    own.ignore("projection_dim vocab_size skip_vision");
    let mut clip = model.clip_tower_of("vision_tower", &own)?;
    let (width, size) = (clip.stack.width, model.only_size()?);
    let grid = Grid::of(size, own.size("patch_size")?)?;
    clip.stack.layer_count = model.feature_layers(clip.stack.layer_count, "encoder.layers")?;
    model.ignore("vision_tower.post_layernorm.*");
    let mut tower = layers![clip.patches(!is_clip)?];
    if is_clip {
        let token = model.tensor("vision_tower.embeddings.class_embedding", &[width])?;
        tower.extend(layers![
            leading_token(token),
            clip.grid_positions(1)?,
            clip.norm("pre_layrnorm")?
        ]);
    } else {
        tower.extend(layers![clip.grid_positions(0)?]);
    }
    let first = match &*config.get::<String>("vision_feature_select_strategy")? {
        "full" => 0,
        _ => config.expect("vision_feature_select_strategy", "default").map(|()| 1)?,
    };
    let end = grid.count() + usize::from(is_clip);
    tower.extend(layers![
        clip.blocks()?,
        function(move |b, x, _| b.narrow(x, TIME, first, end)),
        model.projector([width, model.hidden()], "multimodal_projector_bias")?,
    ]);
    own.refuse_unread()?;
    Ok(Sight::new(size, tower, Image::framed(&[], end - first, &[]), "<image>"))
}
