//! The most that is alive at one time.

/// The greatest sum of amounts at any time. Each life is `(start, end, amount)`, lasts from
/// `start` up to but without `end`, and has `start <= end <= last`.
pub(crate) fn peak_of(lives: impl Iterator<Item = (usize, usize, u64)>, last: usize) -> u64 {
    let mut changes = vec![0i128; last + 1];
    for (start, end, amount) in lives {
        changes[start] += i128::from(amount);
        changes[end] -= i128::from(amount);
    }
    let (mut alive, mut peak) = (0, 0);
    for change in changes {
        alive += change;
        peak = peak.max(alive);
    }
    peak.try_into().unwrap_or(u64::MAX)
}
