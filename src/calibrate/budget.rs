//! Shares an average number of bits among the groups, by what each one's error costs.

use crate::base::error::{ensure, invalid};
use crate::{Quantization, Result};

/// One way to store a group.
pub(super) struct Choice {
    pub format: Quantization,
    pub bytes: u64,
    pub loss: f64,
}

/// The formats that fit rows of this width.
pub(super) fn formats(width: usize) -> impl Iterator<Item = Quantization> {
    let groups = [128, 64, 32].into_iter().filter(move |group| width.is_multiple_of(*group));
    groups.flat_map(|group| [2, 3, 4, 5, 6, 8].map(|bits| Quantization::affine(bits, group)))
}

/// In proportion to the squared error of normally distributed weights. A group twice as long has a
/// range that is about a ninth wider.
pub(super) fn noise(format: Quantization) -> f64 {
    let steps = f64::from((1 << format.codes.bits()) - 1);
    1.25f64.powi(format.group_size().ilog2() as i32) / (steps * steps)
}

/// Starts each group at its smallest, and goes on buying whatever spares the most loss for a byte.
pub(super) fn share(
    groups: &[Vec<Choice>],
    weights: usize,
    bits: f64,
) -> Result<Vec<Quantization>> {
    let smallest = groups.iter().filter_map(|choices| choices.iter().min_by_key(|it| it.bytes));
    let mut chosen = Vec::from_iter(smallest);
    let (mut spent, budget) =
        (chosen.iter().map(|it| it.bytes).sum::<u64>(), bits * weights as f64 / 8.0);
    ensure!(
        spent as f64 <= budget,
        invalid!(
            "these weights take at least {:.2} bits each, so {bits} is too few for Compiler::bits",
            (800.0 * spent as f64 / weights as f64).ceil() / 100.0
        )
    );
    loop {
        let offers = groups
            .iter()
            .enumerate()
            .flat_map(|(index, all)| all.iter().map(move |it| (index, it)));
        let affordable = offers.filter(|&(index, offer)| {
            offer.loss < chosen[index].loss
                && (spent + offer.bytes - chosen[index].bytes) as f64 <= budget
        });
        let worth = |&(index, offer): &(usize, &Choice)| {
            (chosen[index].loss - offer.loss)
                / offer.bytes.saturating_sub(chosen[index].bytes) as f64
        };
        let Some((index, offer)) = affordable.max_by(|a, b| worth(a).total_cmp(&worth(b))) else {
            return Ok(chosen.iter().map(|it| it.format).collect());
        };
        spent = spent + offer.bytes - chosen[index].bytes;
        chosen[index] = offer;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_costs_more_gets_more_bits_within_the_budget() {
        let choices = |cost: f64| {
            let choice = |format: Quantization| {
                let bytes = (64 * format.codes.bits() / 8 + 4 * 64 / format.group_size()) as u64;
                Choice { format, bytes, loss: cost * noise(format) }
            };
            Vec::from_iter(formats(64).map(choice))
        };
        let groups = [choices(1.0), choices(16.0)];
        let names = |bits| {
            Vec::from_iter(share(&groups, 128, bits).unwrap().iter().map(ToString::to_string))
        };
        assert_eq!(names(5.5), ["4w:64", "6w:64"]);
        assert_eq!(names(32.0), ["8w:32", "8w:32"]);
        assert!(share(&groups, 128, 2.0).unwrap_err().to_string().contains("at least 2.50 bits"));
    }
}
