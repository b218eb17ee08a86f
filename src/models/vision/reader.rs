//! A tower's settings and weights, as its family reads them.

use std::ops::Deref;

use serde_json::Value as Json;

use super::prelude::*;
use crate::base::error::{Within, over_limit};
use crate::front::checkpoint::{Checkpoint, Config, Settings};
use crate::front::companions::{IMAGE_SETTINGS, JOINT_SETTINGS};
use crate::models::encoders::ClipTower;
use crate::models::text_model::{TextModel, VISION_PARTS, ignore_repeated};

/// Settings for sound and films, and sizes that the text model has read.
const NOT_FOR_IMAGES: &str =
    "text_config audio_* video_* ignore_index language_model_only vocab_size hidden_size";
const LONGEST_SIDE: usize = 4096;
const USUAL_SCALING: &str = r#"{"do_rescale": true, "rescale_factor": 0.00392156862745098,
    "do_normalize": true, "image_mean": 0.5, "image_std": 0.5}"#;

pub(in crate::models) struct Reader<'a> {
    /// The settings around the text model's.
    pub config: Config,
    /// `vision_config`.
    pub tower: Config,
    /// Most of these say how to resize, which the app does. So none is refused.
    pub processor: Config,
    pub text: &'a TextModel,
    pub checkpoint: &'a Checkpoint,
    /// The height and width that the user asks for.
    asked: Option<[usize; 2]>,
    /// Without `model.` before their names.
    weights: Weights,
    family: &'static Family,
}

impl Deref for Reader<'_> {
    type Target = Weights;

    fn deref(&self) -> &Weights {
        &self.weights
    }
}

impl<'a> Reader<'a> {
    /// Takes the tensors that only an image passes through.
    pub fn take_weights(checkpoint: &mut Checkpoint) -> Result<Weights> {
        let mut own = Tensors::new();
        for (name, tensor) in std::mem::take(&mut checkpoint.tensors) {
            let short = name.strip_prefix("model.").unwrap_or(&name);
            if VISION_PARTS.iter().any(|part| short.starts_with(part)) {
                ensure!(own.insert(short.into(), tensor).is_none(), left_over(&name));
            } else {
                checkpoint.tensors.insert(name, tensor);
            }
        }
        ensure!(
            !own.is_empty(),
            invalid!("it was saved without its vision tower; leave out Compiler::vision")
        );
        let weights = Weights::new(own, "");
        weights.ignore("*position_ids");
        weights.rename("vision_tower.vision_model.", "vision_tower.")?;
        Ok(weights)
    }

    pub fn new(
        family: &'static Family,
        checkpoint: &'a Checkpoint,
        text: &'a TextModel,
        weights: Weights,
        asked: Option<[usize; 2]>,
    ) -> Result<Self> {
        ensure!(
            asked.iter().flatten().all(|side| (1..=LONGEST_SIDE).contains(side)),
            over_limit!("Compiler::image_size takes sides of 1 to {LONGEST_SIDE} pixels")
        );
        let config = with_defaults(checkpoint.config.clone(), family.defaults[0])?;
        config.ignore(NOT_FOR_IMAGES);
        ignore_repeated(&config, &checkpoint.config, &text.settings)?;
        let tower =
            with_defaults(config.or("vision_config", Settings::new())?, family.defaults[1])?;
        // mlx-vlm notes there that it did not quantise the tower.
        tower.ignore("skip_vision");
        let mut given = checkpoint.settings_in(JOINT_SETTINGS)?;
        match given.remove("image_processor") {
            Some(Json::Object(own)) => given.extend(own),
            _ => given.extend(checkpoint.settings_in(IMAGE_SETTINGS)?),
        }
        given.retain(|_, value| !value.is_null());
        let usual = serde_json::from_str(USUAL_SCALING).expect("it is JSON");
        let processor = with_defaults(given, family.defaults[2])?.with_defaults(usual);
        Ok(Self { config, tower, processor, text, checkpoint, asked, weights, family })
    }

    /// Gives the type that the tower is stored in, too.
    pub fn load(&self) -> Result<(Sight, DType)> {
        let sight = (self.family.load)(self)?;
        let vocabulary = 0..self.text.decoder.vocabulary() as i64;
        let tokens = sight.image.tokens.iter().flatten().chain([&sight.image.filler]);
        if let Some(token) = { tokens }.find(|token| !vocabulary.contains(token)) {
            return Err(invalid!("the token {token}, which frames an image, is not the model's"));
        }
        self.config.refuse_unread()?;
        self.tower.refuse_unread()?;
        Ok((sight, self.finish()?))
    }

    /// What each colour's bytes are multiplied by, and what is then added.
    pub fn scaling(&self) -> Result<[[f32; 3]; 2]> {
        let processor = &self.processor;
        let by_colour = |key, otherwise| match processor.flag("do_normalize")? {
            true => {
                processor.get::<[f64; 3]>(key).or_else(|_| processor.get(key).map(|it| [it; 3]))
            }
            false => Ok([otherwise; 3]),
        };
        let (mean, deviation) = (by_colour("image_mean", 0.0)?, by_colour("image_std", 1.0)?);
        ensure!(!deviation.contains(&0.0), invalid!("the setting \"image_std\" is 0"));
        let rescales = processor.flag("do_rescale")?;
        let factor = if rescales { processor.positive("rescale_factor")? } else { 1.0 };
        Ok([[factor; 3], mean.map(|mean| -mean)]
            .map(|it| [0, 1, 2].map(|at| (it[at] / deviation[at]) as f32)))
    }

    /// The width of a token between the decoder's layers.
    pub fn hidden(&self) -> usize {
        self.text.decoder.embedding.0.shape()[1]
    }

    /// The height and width of a tower that takes one size alone.
    pub fn only_size(&self) -> Result<[usize; 2]> {
        let side = self.tower.size("image_size")?;
        ensure!(
            self.asked.is_none_or(|asked| asked == [side; 2]),
            invalid!("its images are {side} by {side} pixels; leave out Compiler::image_size")
        );
        Ok([side; 2])
    }

    /// The height and width of a tower that takes any multiples of `step`.
    pub fn size(&self, usual: usize, step: usize) -> Result<[usize; 2]> {
        let size = self.asked.unwrap_or([(usual / step).max(1) * step; 2]);
        ensure!(
            size.iter().all(|side| side % step == 0),
            invalid!("Compiler::image_size takes multiples of {step} pixels for this model")
        );
        Ok(size)
    }

    pub(super) fn grid(&self, size: [usize; 2]) -> Result<Grid> {
        Grid::of(size, self.tower.size("patch_size")?)
    }

    /// Those of a text that the processor puts around an image.
    pub fn tokens(&self, text: &str) -> Result<Vec<i64>> {
        let tokens = self.checkpoint.encode(text);
        tokens.within(|| format!("its images are framed by {text}, so it needs its tokenizer"))
    }

    /// A tower with the names that CLIP and SigLIP have.
    pub fn clip_tower(&self, at: &str) -> Result<ClipTower<'_>> {
        self.clip_tower_of(at, &self.tower)
    }

    pub fn clip_tower_of<'b>(&'b self, at: &str, config: &'b Config) -> Result<ClipTower<'b>> {
        config.expect("num_channels", 3)?;
        config.ignore("vision_use_head");
        self.ignore(&format!("{at}.head.*"));
        Ok(ClipTower { config, stack: Stack::of(self, config)?, at: at.into() })
    }

    /// How many of a tower's layers come before `vision_feature_layer`. The rest are left out.
    pub fn feature_layers(&self, count: usize, layers: &str) -> Result<usize> {
        let layer: isize = self.config.get("vision_feature_layer")?;
        let kept = if layer < 0 { (count + 1).checked_add_signed(layer) } else { Some(layer as _) };
        let kept = kept.filter(|kept| (1..=count).contains(kept));
        let kept =
            kept.ok_or_else(|| invalid!("a tower of {count} layers has no layer {layer}"))?;
        (kept..count).for_each(|layer| self.ignore(&format!("vision_tower.{layers}.{layer}.*")));
        Ok(kept)
    }

    pub fn tower_mlp(&self, at: &str, has_bias: bool) -> Result<GatedMlp> {
        let sizes = [self.tower.size("hidden_size")?, self.tower.size("intermediate_size")?];
        let names = ["gate_proj", "up_proj", "down_proj"];
        self.gated_mlp(at, names, sizes, activation(&self.tower, "hidden_act")?, has_bias)
    }

    /// The two layers from a tower to the decoder, which have biases if the setting `biased` is on.
    pub fn projector(&self, [from, inner]: [usize; 2], biased: &str) -> Result<FeedForward> {
        let linear = |number: u8, sizes| {
            let at = format!("multi_modal_projector.linear_{number}");
            self.linear(&at, sizes, self.config.flag(biased)?)
        };
        let (up, down) = (linear(1, [from, inner])?, linear(2, [inner, self.hidden()])?);
        Ok(FeedForward { up, activation: activation(&self.config, "projector_hidden_act")?, down })
    }
}
