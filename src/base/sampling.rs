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

    #[test]
    fn greedy_takes_the_first_of_equals_and_refuses_nan() {
        let greedy = |logits: &[f64]| choose(logits, 0.0, &mut fastrand::Rng::new()).ok();
        assert_eq!(greedy(&[1.0, 3.0, 3.0]), Some(1));
        assert_eq!([greedy(&[1.0, f64::NAN]), greedy(&[])], [None, None]);
    }
}
