//! Rotary embeddings and their scalings, as transformers 4 and 5 spell them.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::state::SLOTS;
use super::{Call, Seen, split};
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::{Config, Settings};
use crate::{DType, Ops, Result, Size, Tensor};

const BASE: &str = "rope_theta";
const SHARE: &str = "partial_rotary_factor";
pub(crate) const ORIGINAL: &str = "original_max_position_embeddings";
/// No head is near this wide, and a table is made before its weights are seen.
const MAX_WIDTH: usize = 1 << 16;

/// A rotary position embedding.
#[derive(Clone)]
pub struct Rope {
    /// How many features of a head are turned.
    pub(crate) width: usize,
    base: f64,
    /// For each pair, what its position is divided by, unless those are plain powers of the base.
    divisors: Option<Vec<f32>>,
    /// Multiplies the turned features of queries and keys.
    magnitude: f64,
    /// The length past which the angles are others, which a cache could not follow.
    pub(crate) limit: Option<usize>,
    /// Of an image's patches, as [`Self::of_patches`] takes them.
    angles: Option<(Arc<[f32]>, usize)>,
}

impl Rope {
    /// The settings of a model that has one kind of rope, with those that stand beside them.
    pub(crate) fn settings(config: &Config) -> Result<Settings> {
        let old = config.opt::<Settings>("rope_scaling")?.filter(|old| !old.is_empty());
        let mut settings = old.or(config.opt("rope_parameters")?).unwrap_or_default();
        for key in [BASE, SHARE] {
            if let Some(value) = config.opt(key)? {
                settings.entry(key).or_insert(value);
            }
        }
        settings.extend(config.opt(ORIGINAL)?.map(|length| (ORIGINAL.into(), length)));
        Ok(settings)
    }

    /// For a model that is made for `longest` tokens.
    pub(crate) fn new(settings: Settings, head_width: usize, longest: f64) -> Result<Self> {
        let config = Config::new(settings);
        let rope = Self::scaled(&config, head_width, longest).within(|| "rope")?;
        config.ignore(ORIGINAL);
        // On text, all the axes of a position are equal. An image brings its own.
        config.ignore("mrope_section mrope_interleaved finetuned");
        config.refuse_unread().within(|| "rope")?;
        let is_sound = rope.divisors.iter().flatten().all(|divisor| *divisor > 0.0);
        ensure!(is_sound && rope.magnitude.is_finite(), invalid!("rope's settings make no sense"));
        Ok(rope)
    }

    /// From an angle for each patch and pair. A head has so many `parts`, and in each of them a feature
    /// of the first half pairs with one of the second.
    pub(crate) fn of_patches(angles: Vec<f32>, width: usize, parts: usize) -> Self {
        let angles = Some((angles.into(), parts));
        Self { width, base: 1.0, divisors: None, magnitude: 1.0, limit: None, angles }
    }

    /// `x` holds the heads of the tokens before position `end`.
    pub(super) fn turn(&self, b: &Ops, x: Tensor, end: &Size, call: &Call) -> Result<Tensor> {
        let pairs = self.width / 2;
        if let Some((angles, parts)) = &self.angles {
            return self.turn_by(b, x, b.table(&[angles.len() / pairs, pairs], angles)?, *parts);
        }
        if let Some(Seen { image, .. }) = call.seen()
            && let Some(axes) = &image.axes
        {
            let (given, count) = (axes.of_pairs.len(), Size::from(image.tokens.len()));
            ensure!(given >= pairs, invalid!("\"mrope_section\" has {given} pairs, not {pairs}"));
            let positions = b.table(&[image.tokens.len(), pairs], &image.positions(axes, pairs))?;
            let positions = b.narrow(positions, 0, &count - b.size(x, SLOTS)?, &count)?;
            let plain = |pair| self.base.powf(pair as f64 / pairs as f64) as f32;
            let divisor = |pair| self.divisors.as_ref().map_or(plain(pair), |all| all[pair]);
            let rates =
                b.table(&[pairs], &Vec::from_iter((0..pairs).map(|it| divisor(it).recip())))?;
            return self.turn_by(b, x, b.mul(b.add(positions, end - count)?, rates)?, 1);
        }
        let divisors = self.divisors.as_ref().map(|it| b.table(&[it.len()], it)).transpose()?;
        b.rope(x, divisors, self.width as i32, self.base as f32, end - b.size(x, SLOTS)?)
    }

    /// MLX's own rope has one position for a token.
    fn turn_by(&self, b: &Ops, x: Tensor, angles: Tensor, parts: usize) -> Result<Tensor> {
        let (half, all) = (self.width / parts / 2, b.size(x, 3)?.upper_bound() as usize);
        let [turned, rest] = split(b, x, [self.width, all - self.width])?;
        let turned = b.regroup(b.to(turned, DType::F32)?, 3..4, &shape![parts, 2 * half])?;
        let angles = b.regroup(angles, 1..2, &shape![parts, half])?;
        let ([first, second], cos, sin) =
            (split(b, turned, [half; 2])?, b.cos(angles)?, b.sin(angles)?);
        let halves = [
            b.sub(b.mul(first, cos)?, b.mul(second, sin)?)?,
            b.add(b.mul(second, cos)?, b.mul(first, sin)?)?,
        ];
        let turned = b.to(b.merge(b.cat(&halves, 4)?, 3..5)?, b.dtype(x)?)?;
        if all == self.width { Ok(turned) } else { b.cat(&[turned, rest], 3) }
    }

    /// Gives the queries the keys' magnitude too, or if whole heads turn, a factor on the scores.
    pub(super) fn magnify(&self, b: &Ops, q: Tensor) -> Result<(Tensor, f64)> {
        let (square, width) = (self.magnitude.powi(2), b.size(q, 3)?.upper_bound() as usize);
        if square == 1.0 || self.width == width {
            return Ok((q, square));
        }
        let factors =
            Vec::from_iter((0..width).map(|at| if at < self.width { square as f32 } else { 1.0 }));
        Ok((b.mul(q, b.to(b.table(&[width], &factors)?, b.dtype(q)?)?)?, 1.0))
    }

    fn scaled(config: &Config, head_width: usize, longest: f64) -> Result<Self> {
        let kind: String = config.or("rope_type", config.or("type", "default".into())?)?;
        let (base, share): (f64, f64) = (config.positive(BASE)?, config.or(SHARE, 1.0)?);
        let turned = (head_width as f64 * share) as usize;
        let width = if kind == "proportional" { head_width } else { turned };
        ensure!(
            (0.0..=1.0).contains(&share) && (2..=MAX_WIDTH).contains(&width) && width % 2 == 0,
            invalid!("{share} of a head of {head_width} features cannot be turned in pairs")
        );
        let original: f64 = config.or(ORIGINAL, longest)?;
        let plain_rope =
            Self { width, base, divisors: None, magnitude: 1.0, limit: None, angles: None };
        let plain = |pair: usize| base.powf(2.0 * pair as f64 / width as f64);
        let scaled = |magnitude: f64, stretch: &dyn Fn(usize) -> f64| {
            let divisors = (0..width / 2).map(|pair| (plain(pair) * stretch(pair)) as f32);
            Self { divisors: Some(divisors.collect()), magnitude, ..plain_rope.clone() }
        };
        Ok(match &*kind {
            "default" | "mrope" => {
                config.expect("factor", 1.0)?;
                plain_rope
            }
            "dynamic" => {
                config.ignore("factor");
                Self { limit: Some(longest as usize), ..plain_rope }
            }
            "linear" => {
                let factor = config.positive("factor")?;
                scaled(1.0, &|_| factor)
            }
            "proportional" => {
                let factor = config.or("factor", 1.0)?;
                scaled(1.0, &|pair| if pair < turned / 2 { factor } else { f64::INFINITY })
            }
            "llama3" => {
                let factor = config.positive("factor")?;
                let low = config.positive("low_freq_factor")?;
                let high = config.positive("high_freq_factor")?;
                scaled(1.0, &|pair| {
                    let turns = original / (TAU * plain(pair));
                    blend(
                        factor,
                        if turns < low { 1.0 } else { ((high - turns) / (high - low)).max(0.0) },
                    )
                })
            }
            "yarn" => {
                let factor = config.or("factor", longest / original)?;
                let pair_that_turns = |key: &str, usual: f64| -> Result<f64> {
                    let turns = config.opt::<f64>(key)?.filter(|turns| *turns != 0.0);
                    Ok(width as f64 / 2.0 * (original / (turns.unwrap_or(usual) * TAU)).log(base))
                };
                let mut first = pair_that_turns("beta_fast", 32.0)?;
                let mut last = pair_that_turns("beta_slow", 1.0)?;
                if config.or("truncate", true)? {
                    (first, last) = (first.floor(), last.ceil());
                }
                (first, last) = (first.max(0.0), last.min(width as f64 - 1.0));
                let span = if first == last { 0.001 } else { last - first };
                let magnitude = config.or("attention_factor", yarn_magnitude(config, factor)?)?;
                scaled(magnitude, &|pair| blend(factor, (pair as f64 - first) / span))
            }
            "longrope" => {
                config.ignore("long_factor");
                let factors: Vec<f64> = config.get("short_factor")?;
                ensure!(factors.len() == width / 2, invalid!("it needs {} factors", width / 2));
                let factor = config.or("factor", longest / original)?.max(1.0);
                let magnitude =
                    config.or("attention_factor", (1.0 + factor.log(original)).sqrt())?;
                Self { limit: Some(original as usize), ..scaled(magnitude, &|pair| factors[pair]) }
            }
            _ => {
                return Err(unsupported!(
                    "the type {kind:?} is unknown; export the model with torch.export"
                ));
            }
        })
    }
}

/// The stretch of a frequency that lies this share of the way from as it is to `factor` slower.
fn blend(factor: f64, share: f64) -> f64 {
    let share = share.clamp(0.0, 1.0);
    (share / factor + 1.0 - share).recip()
}

fn yarn_magnitude(config: &Config, factor: f64) -> Result<f64> {
    let growth = |rate: f64| 1.0 + 0.1 * rate * factor.max(1.0).ln();
    Ok(match (config.or("mscale", 0.0)?, config.or("mscale_all_dim", 0.0)?) {
        (0.0, _) | (_, 0.0) => growth(1.0),
        (own, of_all) => growth(own) / growth(of_all),
    })
}
