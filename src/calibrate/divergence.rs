//! How far one model's outputs are from another's.

use rayon::prelude::*;

/// For each row of logits, the KL divergence of `given` from `exact`, and whether both make the
/// same token the likeliest.
pub(crate) fn by_token(exact: &[f32], given: &[f32], vocabulary: usize) -> Vec<(f64, bool)> {
    let greatest = |row: &[f32]| row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let of_row = |(exact, given): (&[f32], &[f32])| {
        let (top, own_top) = (greatest(exact), greatest(given));
        let [mut total, mut own_total, mut gap] = [0.0f64; 3];
        for (exact, given) in exact.iter().zip(given) {
            let (exact, given) = (exact - top, given - own_top);
            let power = f64::from(exact.exp());
            total += power;
            own_total += f64::from(given.exp());
            gap += if power > 0.0 { power * f64::from(exact - given) } else { 0.0 };
        }
        let first = |row: &[f32], top: f32| row.iter().position(|&logit| logit == top);
        (gap / total + (own_total / total).ln(), first(exact, top) == first(given, own_top))
    };
    exact.par_chunks(vocabulary).zip(given.par_chunks(vocabulary)).map(of_row).collect()
}

/// The squared error as a share of the squared output, over what is finite in the original.
pub(super) fn relative_error(exact: &[f32], given: &[f32]) -> f64 {
    let pairs = exact.iter().zip(given).filter(|(exact, _)| exact.is_finite());
    let (error, size) = pairs.fold((0.0, 0.0), |(error, size), (&exact, &given)| {
        (error + f64::from(exact - given).powi(2), size + f64::from(exact).powi(2))
    });
    if size > 0.0 { error / size } else { 0.0 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn divergence_is_in_nats_and_blind_to_a_shift() {
        let (exact, given) = ([3f32.ln(), 0.0, 1.0, 2.0], [0.0, 3f32.ln(), 8.0, 9.0]);
        let [(first, false), (second, true)] = super::by_token(&exact, &given, 2)[..] else {
            panic!()
        };
        assert!((first - 3f64.ln() / 2.0).abs() < 1e-6 && second.abs() < 1e-6);
    }
}
