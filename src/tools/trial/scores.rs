//! Turns a model's outputs into the numbers that its own library shows.

use serde_json::Value as Json;

use crate::Result;
use crate::base::error::unsupported;
use crate::front::companions::{self, Companions};

pub(super) fn cosine(a: &[f64], b: &[f64]) -> f64 {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(f64::MIN_POSITIVE)
}

#[derive(Clone, Copy)]
pub(super) enum Scoring {
    Raw,
    Sigmoid,
    Softmax,
}

impl Scoring {
    /// For a classifier with so many labels.
    pub fn of(files: &Companions, labels: usize) -> Result<Self> {
        let config: Json = companions::parsed(files, "config.json")?;
        let settings: Json = companions::parsed(files, "config_sentence_transformers.json")?;
        let named = [
            &settings["activation_fn"],
            &config["sentence_transformers"]["activation_fn"],
            &config["sbert_ce_default_activation_function"],
        ];
        let named = named.into_iter().find_map(Json::as_str).filter(|_| labels == 1);
        Ok(match (named, config["problem_type"].as_str()) {
            (Some(class), _) if class.ends_with(".Identity") => Self::Raw,
            (Some(class), _) if class.ends_with(".Sigmoid") => Self::Sigmoid,
            (Some(class), _) => return Err(unsupported!("the activation {class:?} is not built")),
            (_, Some("regression")) => Self::Raw,
            (_, Some("multi_label_classification")) => Self::Sigmoid,
            _ if labels == 1 => Self::Sigmoid,
            _ => Self::Softmax,
        })
    }

    /// Each score with its position, from the highest down.
    pub fn ranked(self, logits: &[f64]) -> Vec<(usize, f64)> {
        let top = logits.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = logits.iter().map(|logit| (logit - top).exp()).sum();
        let score = |&logit: &f64| match self {
            Self::Raw => logit,
            Self::Sigmoid => 1.0 / (1.0 + (-logit).exp()),
            Self::Softmax => (logit - top).exp() / total,
        };
        let mut scores = Vec::from_iter(logits.iter().map(score).enumerate());
        scores.sort_by(|a, b| logits[b.0].total_cmp(&logits[a.0]));
        scores
    }
}
