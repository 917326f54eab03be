//! The learning rate at each step.
//!
//! The cosine is libm's and not the platform's, so that replicas on any machine agree to the bit.

use std::f64::consts::PI;

use fieldmark_common::settings::Schedule;

/// The share of a one-cycle schedule that is spent rising.
const WARM_UP: f64 = 0.25;
/// Where it starts, as a share of its peak.
const START: f64 = 1.0 / 25.0;

pub fn learning_rate(schedule: Schedule, peak: f64, step: u64, steps: u64) -> f32 {
    let time = (step as f64 + 0.5) / steps as f64;
    let fall = |time: f64| (1.0 + libm::cos(PI * time)) / 2.0;
    let share = match schedule {
        Schedule::OneCycle if time < WARM_UP => 1.0 - (1.0 - START) * fall(time / WARM_UP),
        Schedule::OneCycle => fall((time - WARM_UP) / (1.0 - WARM_UP)),
        Schedule::Steps => [1.0, 0.1, 0.01][(3 * step / steps) as usize],
    };
    (peak * share) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_cycle_rises_to_the_peak_and_falls_to_nothing() {
        let rates = Vec::from_iter(
            (0..1000).map(|step| learning_rate(Schedule::OneCycle, 2.0, step, 1000)),
        );
        assert!(rates[..250].is_sorted() && rates[250..].iter().rev().is_sorted());
        assert!((rates[0] - 0.08).abs() < 1e-4 && (rates[250] - 2.0).abs() < 1e-4);
        assert!(rates[999] > 0.0 && rates[999] < 1e-4);
    }

    #[test]
    fn steps_divide_by_ten_after_each_third() {
        let rate = |step| learning_rate(Schedule::Steps, 1.0, step, 90);
        assert_eq!([0, 29, 30, 59, 60, 89].map(rate), [1.0, 1.0, 0.1, 0.1, 0.01, 0.01]);
    }
}
