//! Gemma 3: SigLIP's patches, averaged in squares. Within an image, attention goes both ways.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gemma3"],
    defaults: [
        r#"{"mm_tokens_per_image": 256, "boi_token_index": 255999, "eoi_token_index": 256000}"#,
        SIGLIP,
        "{}",
    ],
    load,
};

fn load(model: &Reader) -> Result<Sight> {
    let (config, siglip) = (&model.config, model.clip_tower("vision_tower")?);
    let (width, size) = (siglip.stack.width, model.only_size()?);
    let (grid, count) = (model.grid(size)?, config.size("mm_tokens_per_image")?);
    let side = (grid.rows / count.isqrt()).max(1);
    let norm =
        model.rms_norm("multi_modal_projector.mm_soft_emb_norm", width, siglip.stack.epsilon)?;
    let projection = model
        .matrix("multi_modal_projector.mm_input_projection_weight", &[width, model.hidden()])?;
    let tower = layers![
        siglip.patches(true)?,
        siglip.grid_positions(0)?,
        siglip.blocks()?,
        siglip.norm("post_layernorm")?,
        grid.averaged(side),
        Norm { offset: 1.0, ..norm },
        Linear::new(projection.transposed()?, None),
    ];
    let token =
        |name| config.or(&format!("{name}_token_id"), config.get(&format!("{name}_token_index"))?);
    let features = grid.coarser(side)?.count();
    ensure!(features == count, invalid!("its patches cannot be averaged into {count} tokens"));
    let image = Image::framed(&[token("boi")?], count, &[token("eoi")?]);
    let image = Image { two_way: TwoWay::Always, ..image };
    Ok(Sight { separator: "\n\n", ..Sight::new(size, tower, image, "<start_of_image>") })
}
