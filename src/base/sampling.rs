//! Chooses the next token.

use crate::Result;
use crate::base::error::{ensure, invalid};

/// Draws from `softmax(logits / temperature)`. At 0 it takes the first of the likeliest.
pub(crate) fn choose(logits: &[f64], temperature: f64, random: &mut fastrand::Rng) -> Result<u32> {
    let best = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    ensure!(
        best.is_finite() && !logits.iter().any(|logit| logit.is_nan()),
        invalid!("the model's logits are not finite; if it computes in f16, try bf16 or f32")
    );
    if temperature == 0.0 {
        return Ok(logits.iter().take_while(|&&logit| logit < best).count() as u32);
    }
    let mut total = 0.0;
    let mut add = |logit: &f64| {
        total += ((logit - best) / temperature).exp();
        total
    };
    let running: Vec<f64> = logits.iter().map(&mut add).collect();
    let drawn = random.f64() * total;
    Ok(running.partition_point(|&sum| sum <= drawn) as u32)
}

/// A model's own settings, which mean what they do in transformers.
#[cfg(feature = "generate")]
#[derive(Clone, Copy, Default, serde::Deserialize)]
pub(crate) struct Sampling {
    pub temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    min_p: Option<f64>,
    repetition_penalty: Option<f64>,
}

#[cfg(feature = "generate")]
impl Sampling {
    /// Lowers the logits of the tokens that were `seen`, and rules out the unlikely ones.
    pub fn narrow(&self, logits: &mut [f64], seen: &[u32], temperature: f64) {
        let penalty = self.repetition_penalty.filter(|it| *it > 0.0).unwrap_or(1.0);
        for &token in std::collections::BTreeSet::from_iter(seen) {
            if let Some(logit) = logits.get_mut(token as usize) {
                *logit *= if *logit < 0.0 { penalty } else { penalty.recip() };
            }
        }
        let mut best = logits.to_vec();
        best.sort_unstable_by(|a, b| b.total_cmp(a));
        best.truncate(Some(self.top_k.unwrap_or(50)).filter(|&k| k > 0).unwrap_or(usize::MAX));
        let odds = Vec::from_iter(best.iter().map(|it| ((it - best[0]) / temperature).exp()));
        let (enough, mut sum) = (self.top_p.unwrap_or(1.0) * odds.iter().sum::<f64>(), 0.0);
        let kept = odds.iter().take_while(|&&own| {
            let is_needed = sum < enough && own >= self.min_p.unwrap_or(0.0);
            sum += own;
            is_needed
        });
        let Some(&least) = best.get(kept.count().max(1) - 1) else { return };
        logits.iter_mut().filter(|it| **it < least).for_each(|it| *it = f64::NEG_INFINITY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_tempered_softmax() {
        let (mut random, mut counts) = (fastrand::Rng::with_seed(1), [0.0f64; 3]);
        let logits = [900.0, f64::NEG_INFINITY, 900.0 + 9f64.ln()];
        for _ in 0..10_000 {
            counts[choose(&logits, 2.0, &mut random).unwrap() as usize] += 1e-4;
        }
        assert!(counts[1] == 0.0 && (counts[2] - 0.75).abs() < 0.02, "{counts:?}");
    }

    #[cfg(feature = "generate")]
    #[test]
    fn a_models_settings_rule_tokens_out() {
        for (settings, expected) in [
            ("{}", 4),
            (r#"{"top_k": 3, "top_p": null}"#, 3),
            (r#"{"top_p": 0.6}"#, 2),
            (r#"{"min_p": 0.8}"#, 1),
            (r#"{"top_k": 2, "top_p": 0.6}"#, 1),
        ] {
            let mut logits = [0.5f64, 0.3, 0.15, 0.05].map(f64::ln);
            serde_json::from_str::<Sampling>(settings).unwrap().narrow(&mut logits, &[], 1.0);
            assert_eq!(
                logits.iter().take_while(|it| it.is_finite()).count(),
                expected,
                "{settings}"
            );
        }
        let (mut logits, penalty) = ([2.0, -1.0, 1.5], Some(2.0));
        Sampling { repetition_penalty: penalty, ..Sampling::default() }.narrow(
            &mut logits,
            &[0, 1, 0],
            1.0,
        );
        assert_eq!(logits, [1.0, -2.0, 1.5]);
    }

    #[test]
    fn greedy_takes_the_first_of_equals_and_refuses_nan() {
        let greedy = |logits: &[f64]| choose(logits, 0.0, &mut fastrand::Rng::new()).ok();
        assert_eq!(greedy(&[1.0, 3.0, 3.0]), Some(1));
        assert_eq!([greedy(&[1.0, f64::NAN]), greedy(&[])], [None, None]);
    }
}
