//! Resizes, crops and normalises an image, as transformers' image processors do.

use image::RgbImage;
use image::imageops::{self, FilterType};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::check_size;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::companions::{self, Companions, IMAGE_SETTINGS};
use crate::{Array, Result};

#[derive(Deserialize)]
pub(crate) struct Processor {
    do_resize: bool,
    size: Size,
    /// Whether a bare number for `size` is both sides, and not the shorter one.
    default_to_square: bool,
    /// PIL's number for the filter.
    resample: u8,
    /// ConvNeXt's way: the share of the shorter side that is kept.
    crop_pct: Option<f64>,
    do_center_crop: bool,
    crop_size: Size,
    do_rescale: bool,
    rescale_factor: f64,
    do_normalize: bool,
    image_mean: ByChannel,
    image_std: ByChannel,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "a size is no number, sides or shortest_edge")]
enum Size {
    Number(u32),
    Sides { height: u32, width: u32 },
    Shorter { shortest_edge: u32 },
    List([u32; 2]),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a mean or deviation is neither a number nor one for each colour")]
enum ByChannel {
    All(f64),
    Each([f64; 3]),
}

/// From this size on, ConvNeXt squeezes an image in place of cropping it.
const SQUEEZED_FROM: u32 = 384;

/// Where a class of processor, or that of a type of model, differs from ViT's.
fn class_defaults(name: &str) -> Option<Json> {
    Some(match name {
        "vit" => json!({}),
        "siglip" | "beit" => json!({"resample": 3}),
        "deit" => json!({"resample": 3, "size": 256, "do_center_crop": true}),
        "clip" | "bit" | "dinov2" => json!({"resample": 3, "default_to_square": false,
            "do_center_crop": true, "image_mean": [0.48145466, 0.4578275, 0.40821073],
            "image_std": [0.26862954, 0.26130258, 0.27577711]}),
        "convnext" | "resnet" => {
            json!({"resample": 3, "default_to_square": false, "size": 384, "crop_pct": 0.875})
        }
        "mobilenetv1" | "mobilenetv2" => {
            json!({"default_to_square": false, "size": 256, "do_center_crop": true})
        }
        _ => return None,
    })
}

impl Processor {
    pub fn of(files: &Companions) -> Result<Self> {
        let given: Json = companions::parsed(files, IMAGE_SETTINGS)?;
        ensure!(given.is_object(), invalid!("there is no {IMAGE_SETTINGS} with image settings"));
        let config: Json = companions::parsed(files, "config.json")?;
        let class = [&given["image_processor_type"], &given["feature_extractor_type"]];
        let class = class.into_iter().chain([&config["model_type"]]).find_map(Json::as_str);
        let class = class.unwrap_or("ViTImageProcessor");
        let endings = ["Fast", "Pil", "ImageProcessor", "FeatureExtractor"];
        let name = endings.iter().fold(class, |name, ending| name.trim_end_matches(ending));
        let own = class_defaults(&name.to_lowercase())
            .ok_or_else(|| unsupported!("the image processor of {class:?} is not built"))?;
        ensure!(given["do_pad"] != true, unsupported!("{IMAGE_SETTINGS}: do_pad is not built"));
        let mut all = json!({"do_resize": true, "size": 224, "default_to_square": true,
            "resample": 2, "do_center_crop": false, "crop_size": 224, "do_rescale": true,
            "rescale_factor": 1.0 / 255.0, "do_normalize": true, "image_mean": 0.5, "image_std": 0.5});
        for (key, value) in [&own, &given].into_iter().filter_map(Json::as_object).flatten() {
            if !value.is_null() && (key != "crop_pct" || own.get(key).is_some()) {
                all[key] = value.clone();
                all[key].as_object_mut().into_iter().for_each(|it| it.retain(|_, x| !x.is_null()));
            }
        }
        serde_json::from_value(all).map_err(|error| invalid!("{IMAGE_SETTINGS}: {error}"))
    }

    /// Float32 `[3, height, width]`.
    pub fn pixel_values(&self, mut image: RgbImage) -> Result<Array> {
        if self.do_resize {
            image = self.resized(&image)?;
        }
        if self.do_center_crop {
            image = middle(&image, self.crop_size.sides())?;
        }
        let factor = if self.do_rescale { self.rescale_factor } else { 1.0 };
        let mut values = Vec::new();
        for channel in 0..3 {
            let [mean, deviation] = match self.do_normalize {
                true => [self.image_mean.at(channel), self.image_std.at(channel)],
                false => [0.0, 1.0],
            };
            ensure!(deviation != 0.0, invalid!("{IMAGE_SETTINGS}: image_std is 0"));
            let own = image.pixels().map(|pixel| f64::from(pixel[channel]));
            values.extend(own.map(|value| ((value * factor - mean) / deviation) as f32));
        }
        Array::from_slice(&[3, image.height() as usize, image.width() as usize], &values)
    }

    fn resized(&self, image: &RgbImage) -> Result<RgbImage> {
        let resize = |size| resize(image, size, self.resample.into());
        let shorter = match self.size {
            Size::Number(side) if !self.default_to_square => side,
            Size::Shorter { shortest_edge } => shortest_edge,
            size => return resize(size.sides()),
        };
        let in_proportion = |shorter: u32| {
            let own = [image.height(), image.width()].map(f64::from);
            resize(own.map(|side| (f64::from(shorter) * side / own[0].min(own[1])) as u32))
        };
        match self.crop_pct {
            None => in_proportion(shorter),
            Some(_) if shorter >= SQUEEZED_FROM => resize([shorter; 2]),
            Some(share) => {
                middle(&in_proportion((f64::from(shorter) / share) as u32)?, [shorter; 2])
            }
        }
    }
}

/// The bytes `[1, 3, height, width]` that a chat model takes. The image is squeezed to that size,
/// or its middle is cut out if the model's processor does so.
pub(crate) fn fitted(mut image: RgbImage, size: [u32; 2], files: &Companions) -> Result<Array> {
    let settings: Json = companions::parsed(files, IMAGE_SETTINGS)?;
    if settings["do_center_crop"] == true {
        image = middle(&image, [image.width().min(image.height()); 2])?;
    }
    let image = resize(&image, size, settings["resample"].as_u64().unwrap_or(3))?;
    let bytes = (0..3).flat_map(|channel| image.pixels().map(move |pixel| pixel[channel]));
    Array::from_slice(&[1, 3, size[0] as usize, size[1] as usize], &Vec::from_iter(bytes))
}

fn resize(image: &RgbImage, [height, width]: [u32; 2], resample: u64) -> Result<RgbImage> {
    let filter = match resample {
        0 => FilterType::Nearest,
        1 => FilterType::Lanczos3,
        2 => FilterType::Triangle,
        3 => FilterType::CatmullRom,
        other => return Err(unsupported!("{IMAGE_SETTINGS}: resample {other} is not built")),
    };
    // The rows are resized first, at their full width and into floats.
    check_size(width.max(image.width()).saturating_mul(4), height)
        .map_err(|_| invalid!("it cannot be resized to {width} by {height} pixels"))?;
    Ok(imageops::resize(image, width, height, filter))
}

/// A smaller image gets a black border.
fn middle(image: &RgbImage, [height, width]: [u32; 2]) -> Result<RgbImage> {
    check_size(width, height)?;
    let start = |kept: u32, own: u32| (i64::from(kept) - i64::from(own)) / 2;
    let mut kept = RgbImage::new(width, height);
    imageops::replace(&mut kept, image, start(width, image.width()), start(height, image.height()));
    Ok(kept)
}

impl Size {
    /// Height and width.
    fn sides(self) -> [u32; 2] {
        match self {
            Self::Number(side) | Self::Shorter { shortest_edge: side } => [side; 2],
            Self::Sides { height, width } | Self::List([height, width]) => [height, width],
        }
    }
}

impl ByChannel {
    fn at(&self, channel: usize) -> f64 {
        match self {
            Self::All(value) => *value,
            Self::Each(values) => values[channel],
        }
    }
}
