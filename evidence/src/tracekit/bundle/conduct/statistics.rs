//! The confidence interval that `tracekit why` reports for the difference between two rates.

use std::f64::consts::TAU;

/// The standard normal quantile at 97.5%.
const Z_95: f64 = 1.959963984540054;

/// Newcombe's interval for `hits[0] / trials - hits[1] / trials`, at 95% over this many comparisons (Bonferroni).
pub(super) fn interval_of_difference(hits: [u64; 2], trials: u64, comparisons: u64) -> (f64, f64) {
    if trials == 0 {
        return (-1.0, 1.0);
    }
    let z = critical_value(comparisons);
    let [first, second] = hits.map(|hits| hits as f64 / trials as f64);
    let (first_low, first_high) = wilson(first, trials as f64, z);
    let (second_low, second_high) = wilson(second, trials as f64, z);
    let length = |a: f64, b: f64| (a * a + b * b).sqrt();
    let low = first - second - length(first - first_low, second_high - second);
    let high = first - second + length(first_high - first, second - second_low);
    (low.max(-1.0), high.min(1.0))
}

/// Wilson's score interval for one rate.
fn wilson(rate: f64, trials: f64, z: f64) -> (f64, f64) {
    let scale = 1.0 + z * z / trials;
    let centre = (rate + z * z / (2.0 * trials)) / scale;
    let half_width =
        z * (rate * (1.0 - rate) / trials + z * z / (4.0 * trials * trials)).sqrt() / scale;
    (
        (centre - half_width).max(0.0),
        (centre + half_width).min(1.0),
    )
}

/// The point past which the standard normal distribution has 2.5% / `comparisons` of its weight, by Newton's method.
fn critical_value(comparisons: u64) -> f64 {
    if comparisons <= 1 {
        return Z_95;
    }
    let wanted = (0.025 / comparisons as f64).ln();
    (0..8).fold(Z_95, |z, _| {
        // Laplace's continued fraction for the tail's weight divided by the density.
        let ratio = 1.0
            / (1..200)
                .rev()
                .fold(z, |rest, term| z + f64::from(term) / rest);
        let log_tail = ratio.ln() - (z * z + TAU.ln()) / 2.0;
        z + (log_tail - wanted) * ratio
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_are_the_normal_quantiles() {
        for (comparisons, quantile) in [
            (2, 2.241402727604947),
            (5, 2.5758293035489),
            (50, 3.2905267314919255),
        ] {
            assert!((critical_value(comparisons) - quantile).abs() < 1e-12);
        }
    }
}
