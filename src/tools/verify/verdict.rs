//! Says in words what a measured error means, and what to try.

use std::fmt::{self, Formatter};

use super::{Agreement, Verification};

/// The errors up to which a change is negligible, small and noticeable. For KL divergence those are
/// about where 8 bits, 5 bits and calibrated 4 bits leave a small language model.
const KL: [f64; 3] = [0.01, 0.06, 0.15];
const COSINE_GAP: [f64; 3] = [0.001, 0.01, 0.03];
const SWAPPED_PAIRS: [f64; 3] = [0.01, 0.03, 0.08];
const RELATIVE_RMS: [f64; 3] = [0.01, 0.05, 0.15];

const MEANINGS: [&str; 4] = [
    "That is negligible: the results are all but those of the float model.",
    "That is small: some results differ in detail, and few in substance.",
    "That is noticeable: results often differ, so try the model on your own task.",
    "That is large: expect worse results, and a fine-tune may lose what it learned.",
];

fn level(error: f64, limits: [f64; 3]) -> usize {
    limits.iter().filter(|&&limit| error > limit || error.is_nan()).count()
}

pub(super) fn write(it: &Verification, f: &mut Formatter) -> fmt::Result {
    let qualities = it.quality.iter().chain(&it.image_quality).map(|it| level(it.kl_mean, KL));
    let agreement = it.agreement.map(|agreement| match agreement {
        Agreement::Vectors { .. } => level(agreement.loss(), COSINE_GAP),
        Agreement::Labels { kl_mean, .. } => level(kl_mean, KL),
        Agreement::Scores { same_order, .. } => level(1.0 - same_order, SWAPPED_PAIRS),
    });
    let of_outputs = (!it.rounding.is_empty()).then(|| level(it.rounding_error(), RELATIVE_RMS));
    let Some(worst) = qualities.chain(agreement).max().or(of_outputs) else { return Ok(()) };
    writeln!(f, "\n{}", MEANINGS[worst])?;
    let remedy = match it.uncalibrated.is_some() || it.uncalibrated_agreement.is_some() {
        _ if worst < 2 => return Ok(()),
        _ if !it.is_quantized => "Keep the model in a wider type",
        true => "Use more bits, such as 8w, or calibrate on inputs like your own",
        false => "Use more bits, such as 8w, or calibrate, which takes minutes and keeps the size",
    };
    writeln!(f, "{remedy}.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_error_gets_stronger_words_and_a_remedy() {
        let report = |kl_mean| {
            let agreement = Some(Agreement::Labels { same_label: 1.0, kl_mean });
            Verification { agreement, is_quantized: true, ..Verification::of(Vec::new()) }
                .to_string()
        };
        for (error, meaning) in [0.002, 0.049, 0.08, 0.218].into_iter().zip(MEANINGS) {
            assert!(report(error).contains(meaning));
            assert_eq!(report(error).contains("Use more bits"), error > 0.06);
        }
        assert!(report(f64::NAN).contains(MEANINGS[3]));
    }
}
