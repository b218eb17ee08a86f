//! ViT, and DINOv2, which scales what each layer adds and takes images of any size.

use super::prelude::*;
use super::reader::{activation, leading_token, sides};
use crate::base::error::over_limit;

pub(super) const VIT: Family = Family {
    types: &["vit"],
    prefix: "vit.",
    defaults: r#"{"hidden_act": "gelu", "layer_norm_eps": 1e-12, "image_size": 224, "patch_size": 16,
        "num_channels": 3, "qkv_bias": true}"#,
    aliases: "",
    load: load_vit,
};

pub(super) const DINOV2: Family = Family {
    types: &["dinov2"],
    prefix: "dinov2.",
    defaults: r#"{"hidden_act": "gelu", "layer_norm_eps": 1e-06, "image_size": 224, "patch_size": 14,
        "num_channels": 3, "qkv_bias": true, "mlp_ratio": 4}"#,
    aliases: "",
    load: load_dinov2,
};

const MAX_SIDE: usize = 4096;

fn load_vit(model: &Reader) -> Result<Vec<Tower>> {
    model.config.ignore("encoder_stride");
    let (config, stack) = (&model.config, model.stack(&model.config)?);
    let (inner, activation) =
        (config.size("intermediate_size")?, activation(config, "hidden_act")?);
    let blocks = stack.blocks(|layer| {
        let at = format!("encoder.layer.{layer}");
        let norm = |side| stack.norm(&format!("{at}.layernorm_{side}"));
        let mlp = stack.mlp(&at, ["intermediate.dense", "output.dense"], inner, activation)?;
        Ok(layers![
            Residual::new(norm("before")?, attention(model, stack, &at)?),
            Residual::new(norm("after")?, mlp)
        ])
    })?;
    tower(model, stack, None, blocks, || {
        Ok(layers![Pooling::Start, model.classifier("classifier", stack.width, true)?])
    })
}

fn load_dinov2(model: &Reader) -> Result<Vec<Tower>> {
    let (config, stack) = (&model.config, model.stack(&model.config)?);
    config.ignore("layerscale_value use_mask_token intermediate_size");
    // These are for its use as another model's backbone.
    config.ignore("apply_layernorm reshape_hidden_states out_features out_indices stage_names");
    let (width, ratio) = (stack.width, config.positive("mlp_ratio")?.min(1024.0));
    let (inner, activation) = ((width as f64 * ratio) as usize, activation(config, "hidden_act")?);
    let blocks = stack.blocks(|layer| {
        let at = format!("encoder.layer.{layer}");
        let mlp: Box<dyn Layer> = if config.flag("use_swiglu_ffn")? {
            let inner = (inner * 2 / 3).next_multiple_of(8);
            Box::new(GatedMlp {
                inputs: Pair::Halves(model.linear(
                    &format!("{at}.mlp.weights_in"),
                    [width, 2 * inner],
                    true,
                )?),
                activation: Activation::named("silu")?,
                down: model.linear(&format!("{at}.mlp.weights_out"), [inner, width], true)?,
            })
        } else {
            Box::new(stack.mlp(&at, ["mlp.fc1", "mlp.fc2"], inner, activation)?)
        };
        let part = |number: u8, inner: Box<dyn Layer>| -> Result<_> {
            let factors = model.tensor(&format!("{at}.layer_scale{number}.lambda1"), &[width])?;
            let scale = function(move |b, x, call| b.mul(x, call.table(b, &factors)?));
            Ok(Residual::new(stack.norm(&format!("{at}.norm{number}"))?, layers![inner, scale]))
        };
        Ok(layers![part(1, Box::new(attention(model, stack, &at)?))?, part(2, mlp)?])
    })?;
    let pool = function(|b, x, call| {
        let patches = Pooling::Mean.forward(b, b.narrow(x, TIME, 1, b.size(x, TIME)?)?, call)?;
        b.cat(&[Pooling::Start.forward(b, x, call)?, patches], 1)
    });
    let size = processed_size(&model.checkpoint.settings_in("preprocessor_config.json")?);
    tower(model, stack, size, blocks, || {
        Ok(layers![pool, model.classifier("classifier", 2 * width, true)?])
    })
}

fn attention(model: &Reader, stack: Stack, at: &str) -> Result<Attention> {
    let (names, own) = (
        ["attention.query", "attention.key", "attention.value", "output.dense"],
        model.config.flag("qkv_bias")?,
    );
    model.attention(
        &format!("{at}.attention"),
        names,
        [own, own, own, true],
        stack.heads,
        stack.width,
    )
}

/// The height and width that an image processor gives, if they are fixed.
fn processed_size(settings: &Settings) -> Option<[usize; 2]> {
    let crops = settings.get("do_center_crop").is_none_or(|crops| *crops == true);
    let size = settings
        .get("crop_size")
        .filter(|size| crops && !size.is_null())
        .or(settings.get("size"))?;
    let side = |key| size.get(key).unwrap_or(size).as_u64().map(|side| side as usize);
    side("height").zip(side("width")).map(Into::into)
}

/// For images of `size`, to which the positions are resized, or else of the model's own.
fn tower(
    model: &Reader,
    stack: Stack,
    size: Option<[usize; 2]>,
    blocks: Layers,
    head: impl FnOnce() -> Result<Layers>,
) -> Result<Vec<Tower>> {
    let (config, width) = (&model.config, stack.width);
    let (own, patch, channels) =
        (sides(config, "image_size")?, sides(config, "patch_size")?, config.size("num_channels")?);
    let (size, grid) =
        (size.unwrap_or(own), |size: [usize; 2]| [0, 1].map(|axis| size[axis] / patch[axis]));
    ensure!(
        size.iter().all(|&side| side <= MAX_SIDE),
        over_limit!("an image's side is over {MAX_SIDE}")
    );
    ensure!(!grid(size).contains(&0), invalid!("an image of {size:?} is smaller than a patch"));
    let mut positions = model.tensor(
        "embeddings.position_embeddings",
        &[1, 1 + grid(own).iter().product::<usize>(), width],
    )?;
    // transformers' DINOv2 takes the table as it is only for a square.
    if size != own || config.get::<String>("model_type")? == "dinov2" && size[0] != size[1] {
        positions = resized_grid(&positions, 1, grid(size), cubic_taps)?;
    }
    model.ignore("pooler.*");
    let layers = layers![
        model.patches(
            "embeddings.patch_embeddings.projection",
            [width, channels, patch[0], patch[1]],
            true
        )?,
        leading_token(model.tensor("embeddings.cls_token", &[1, 1, width])?),
        function(move |b, x, call| b.add(x, call.table(b, &positions)?)),
        blocks,
        stack.norm("layernorm")?,
        match model.task {
            Task::Embed => layers![Pooling::Start],
            Task::Classify => head()?,
            _ => return Err(unsupported!("an image model can embed or classify")),
        },
    ];
    Ok(vec![Tower { input: Input::Image([channels, size[0], size[1]]), layers, token_width: None }])
}
