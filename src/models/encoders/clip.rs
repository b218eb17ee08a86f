//! CLIP and SigLIP: a tower for texts and one for images, whose vectors can be compared.

use super::prelude::*;
use super::reader::{activation, leading_token, with_defaults};

pub(super) const CLIP: Family = Family {
    types: &["clip"],
    prefix: "",
    defaults: r#"{"projection_dim": 512}"#,
    aliases: "",
    load: load_clip,
};

pub(super) const SIGLIP: Family =
    Family { types: &["siglip"], defaults: "{}", load: load_siglip, ..CLIP };

const CLIP_TEXT: &str = r#"{"vocab_size": 49408, "hidden_size": 512, "intermediate_size": 2048,
    "num_hidden_layers": 12, "num_attention_heads": 8, "max_position_embeddings": 77,
    "hidden_act": "quick_gelu", "layer_norm_eps": 1e-05, "eos_token_id": 49407, "projection_dim": 0}"#;
pub(in crate::models) const CLIP_VISION: &str = r#"{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
    "num_attention_heads": 12, "num_channels": 3, "image_size": 224, "patch_size": 32,
    "hidden_act": "quick_gelu", "layer_norm_eps": 1e-05, "projection_dim": 0}"#;
const SIGLIP_TOWER: &str = r#"{"vocab_size": 32000, "hidden_size": 768, "intermediate_size": 3072,
    "num_hidden_layers": 12, "num_attention_heads": 12, "max_position_embeddings": 64,
    "num_channels": 3, "image_size": 224, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-06, "pad_token_id": 1}"#;

/// One tower's settings, and where its weights lie.
pub(in crate::models) struct ClipTower<'a> {
    pub config: &'a Config,
    pub stack: Stack<'a>,
    pub at: String,
}

fn load_clip(model: &Reader) -> Result<Vec<Tower>> {
    model.config.ignore("logit_scale_init_value");
    let (text, vision) =
        (settings(model, "text", CLIP_TEXT)?, settings(model, "vision", CLIP_VISION)?);
    let (text, vision) =
        (ClipTower::new(model, "text", &text)?, ClipTower::new(model, "vision", &vision)?);
    let projection = |at, side: &ClipTower| {
        model.linear(at, [side.stack.width, model.config.size("projection_dim")?], false)
    };
    let (end, blocks): (i64, _) = (text.config.get("eos_token_id")?, text.blocks()?);
    let at_end = function(move |b, x, call| {
        let (x, tokens) =
            (blocks.forward(b, x, &Call { is_causal: true, ..*call })?, call.tokens.unwrap_or(x));
        // Older configurations give 2 for the end token, which is in truth the greatest.
        let scores = if end == 2 { tokens } else { b.to(b.equal(tokens, end)?, DType::I32)? };
        token_at(b, x, b.argmax(b.choose(call.mask.unwrap_or(tokens), scores, -1)?, 1, true)?)
    });
    let texts = layers![
        text.embeddings()?,
        at_end,
        text.norm("final_layer_norm")?,
        projection("text_projection", &text)?
    ];
    let token = model.tensor("vision_model.embeddings.class_embedding", &[vision.stack.width])?;
    let images = layers![
        vision.patches(false)?,
        leading_token(token),
        vision.grid_positions(1)?,
        vision.norm("pre_layrnorm")?,
        vision.blocks()?,
        Pooling::Start,
        vision.norm("post_layernorm")?,
        projection("visual_projection", &vision)?,
    ];
    note_number(model, "logit_scale", &[], f64::exp)?;
    towers(model, [(text, texts), (vision, images)])
}

fn load_siglip(model: &Reader) -> Result<Vec<Tower>> {
    let (text, vision) =
        (settings(model, "text", SIGLIP_TOWER)?, settings(model, "vision", SIGLIP_TOWER)?);
    let (text, vision) =
        (ClipTower::new(model, "text", &text)?, ClipTower::new(model, "vision", &vision)?);
    vision.config.expect("vision_use_head", true)?;
    let longest = text.config.size("max_position_embeddings")?;
    // SigLIP 2's configurations leave another token in place.
    let padding =
        model.checkpoint.tokens.padding.map_or_else(|| text.config.get("pad_token_id"), Ok)?;
    let body = layers![text.embeddings()?, text.blocks()?];
    // It was trained on texts that are padded to its full length, and sees the padding.
    let padded = function(move |b, tokens, call| {
        let more = b.full(
            &b.resized(tokens, TIME, Size::from(longest) - b.size(tokens, TIME)?)?,
            padding,
            DType::I64,
        )?;
        let tokens = call.mask.map_or(Ok(tokens), |mask| b.choose(mask, tokens, padding))?;
        let x = body.forward(b, b.cat(&[tokens, more], 1)?, &Call { mask: None, ..*call })?;
        b.select(x, 1, (longest - 1).into())
    });
    let sizes =
        [text.stack.width, text.config.opt_size("projection_size")?.unwrap_or(text.stack.width)];
    let texts = layers![
        padded,
        text.norm("final_layer_norm")?,
        model.linear("text_model.head", sizes, true)?
    ];
    let images = layers![
        vision.patches(true)?,
        vision.grid_positions(0)?,
        vision.blocks()?,
        vision.norm("post_layernorm")?,
        probe(&vision)?,
        Residual::new(vision.norm("head.layernorm")?, vision.mlp("vision_model.head")?),
    ];
    note_number(model, "logit_scale", &[1], f64::exp)?;
    note_number(model, "logit_bias", &[1], |bias| bias)?;
    towers(model, [(text, texts), (vision, images)])
}

/// One learned query attends to the patches.
fn probe(vision: &ClipTower) -> Result<impl Layer + use<>> {
    let (model, width, at) =
        (vision.stack.weights, vision.stack.width, "vision_model.head.attention");
    let query = model.tensor("vision_model.head.probe", &[1, 1, width])?;
    let weight = model.matrix(&format!("{at}.in_proj_weight"), &[3 * width, width])?;
    let bias = model.tensor(&format!("{at}.in_proj_bias"), &[3 * width])?;
    let [q, k, v] = [0, 1, 2].map(|which| -> Result<_> {
        let part = |all: &Parameter| all.map_rows(|it| it.slice(0, which * width, width));
        Ok(Linear::new(part(&weight)?, Some(part(&bias)?)))
    });
    let output = model.linear(&format!("{at}.out_proj"), [width; 2], true)?;
    let attention =
        Attention::new(at, vision.stack.heads, Projections::Apart([q?, k?, v?]), output);
    let attention = Attention { is_cross: true, ..attention };
    Ok(function(move |b, x, call| {
        let query = b.spread(call.table(b, &query)?, &b.resized(x, TIME, 1)?)?;
        b.squeeze(attention.forward(b, query, &Call { source: Some(x), ..*call })?, 1)
    }))
}

/// Makes a constant method of what turns cosines into logits.
fn note_number(model: &Reader, name: &str, shape: &[usize], map: fn(f64) -> f64) -> Result<()> {
    let number = model.tensor(name, shape)?.data.read()?.to_f64()?[0];
    model.constants.borrow_mut().insert(format!("get_{name}"), map(number).into());
    Ok(())
}

fn towers(
    model: &Reader,
    [(text, texts), (vision, images)]: [(ClipTower, Layers); 2],
) -> Result<Vec<Tower>> {
    ensure!(model.task == Task::Embed, unsupported!("a model of two towers can only embed"));
    let longest = text.config.size("max_position_embeddings")?;
    let (channels, side) = (vision.config.size("num_channels")?, vision.config.size("image_size")?);
    [text, vision].iter().try_for_each(|side| side.config.refuse_unread())?;
    let inputs = [Input::Text { longest, has_types: false }, Input::Image([channels, side, side])];
    let tower = |(input, layers): (Input, Layers)| Tower {
        input,
        layers: layers![layers, Normalize],
        token_width: None,
    };
    Ok(inputs.into_iter().zip([texts, images]).map(tower).collect())
}

fn settings(model: &Reader, side: &str, defaults: &str) -> Result<Config> {
    // Where an old configuration has both, transformers takes this one.
    let [older, usual] = ["_dict", ""].map(|end| model.config.opt(&format!("{side}_config{end}")));
    let config = with_defaults(older?.or(usual?).unwrap_or_default(), defaults)?;
    config.ignore(
        "projection_dim vocab_size max_position_embeddings num_channels image_size patch_size",
    );
    config.ignore("hidden_act intermediate_size");
    Ok(config)
}

impl<'a> ClipTower<'a> {
    fn new(model: &'a Reader, side: &str, config: &'a Config) -> Result<Self> {
        Ok(Self { stack: model.stack(config)?, config, at: format!("{side}_model") })
    }

    pub fn norm(&self, name: &str) -> Result<Norm> {
        self.stack.norm(&format!("{}.{name}", self.at))
    }

    pub fn mlp(&self, at: &str) -> Result<FeedForward> {
        let inner = self.config.size("intermediate_size")?;
        self.stack.mlp(at, ["mlp.fc1", "mlp.fc2"], inner, activation(self.config, "hidden_act")?)
    }

    pub fn blocks(&self) -> Result<Layers> {
        self.stack.blocks(|layer| {
            let at = format!("{}.encoder.layers.{layer}", self.at);
            let norm = |number: u8| self.stack.norm(&format!("{at}.layer_norm{number}"));
            let attention = self.stack.attention(
                &format!("{at}.self_attn"),
                ["q_proj", "k_proj", "v_proj", "out_proj"],
            )?;
            Ok(layers![Residual::new(norm(1)?, attention), Residual::new(norm(2)?, self.mlp(&at)?)])
        })
    }

    pub fn positions(&self, count: usize) -> Result<impl Layer + use<>> {
        self.stack.positions(&format!("{}.embeddings.position_embedding", self.at), count)
    }

    fn embeddings(&self) -> Result<Layers> {
        let shape = [self.config.size("vocab_size")?, self.stack.width];
        let tokens =
            self.stack.weights.embedding("text_model.embeddings.token_embedding", shape)?;
        Ok(layers![tokens, self.positions(self.config.size("max_position_embeddings")?)?])
    }

    pub fn patches(&self, has_bias: bool) -> Result<Patches> {
        let side = self.config.size("patch_size")?;
        let shape = [self.stack.width, self.config.or("num_channels", 3)?, side, side];
        self.stack.weights.patches(
            &format!("{}.embeddings.patch_embedding", self.at),
            shape,
            has_bias,
        )
    }

    pub fn grid_positions(&self, leading: usize) -> Result<impl Layer + use<>> {
        self.positions(
            leading + (self.config.size("image_size")? / self.config.size("patch_size")?).pow(2),
        )
    }
}
