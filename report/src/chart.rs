//! Places values on axes that start at zero.
//!
//! Every place is a percentage of the plot, from its top-left corner, so a chart takes any width while
//! its text and strokes keep their size.

use serde::Serialize;

/// More than a plot is wide enough to show.
const MAX_POINTS: usize = 400;
/// A line of up to this many points also marks each.
const MARKED: usize = 30;
const BINS: usize = 10;

#[derive(Serialize)]
pub struct Chart {
    x: Axis,
    y: Axis,
    lines: Vec<Line>,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Axis {
    title: &'static str,
    end: f64,
    /// Each one's place, and its label.
    ticks: Vec<(f64, String)>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    colour: usize,
    points: Vec<[f64; 2]>,
    is_marked: bool,
}

#[derive(Serialize)]
struct Bar {
    left: f64,
    width: f64,
    top: f64,
    count: u64,
}

impl Axis {
    /// Up to five steps of 1, 2 or 5 times a power of ten, none under `finest`, that reach `most`.
    fn reaching(title: &'static str, most: f64, finest: f64) -> Self {
        let least = (most / 5.0).max(finest);
        let power = 10f64.powf(least.log10().floor());
        let step =
            [1.0, 2.0, 5.0].map(|times| times * power).into_iter().find(|&step| step >= least);
        let step = step.unwrap_or(10.0 * power);
        let (steps, decimals) = ((most / step).ceil().max(1.0), -step.log10().floor() as usize);
        let tick = |nth: u32| {
            (100.0 * f64::from(nth) / steps, format!("{:.decimals$}", f64::from(nth) * step))
        };
        Self { title, end: steps * step, ticks: (0..=steps as u32).map(tick).collect() }
    }

    fn of_fractions(title: &'static str) -> Self {
        let tick = |fifth: u32| (f64::from(20 * fifth), format!("{}%", 20 * fifth));
        Self { title, end: 1.0, ticks: (0..=5).map(tick).collect() }
    }

    fn place(&self, value: f64) -> f64 {
        (100.0 * value / self.end).clamp(0.0, 100.0)
    }
}

impl Chart {
    fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, lines: Vec::new(), bars: Vec::new() }
    }

    fn with_line(
        mut self,
        name: String,
        colour: usize,
        points: impl IntoIterator<Item = [f64; 2]>,
        is_marked: bool,
    ) -> Self {
        let place = |[x, y]: [f64; 2]| [self.x.place(x), 100.0 - self.y.place(y)];
        let points = points.into_iter().map(place).collect();
        self.lines.push(Line { name, colour, points, is_marked });
        self
    }

    /// Each curve is a name and a loss an epoch, and takes the colour of its place in the list.
    pub fn of_losses(curves: &[(&str, &[f64])]) -> Option<Self> {
        let epochs =
            curves.iter().map(|(_, losses)| losses.len()).max().filter(|&most| most > 0)?;
        let all = curves.iter().flat_map(|(_, losses)| losses.iter().copied());
        let highest = all.filter(|loss| loss.is_finite()).fold(0.0, f64::max);
        let chart = Self::new(
            Axis::reaching("Epoch", epochs as f64, 1.0),
            Axis::reaching("Mean training loss", highest, 1e-6),
        );
        let drawn = curves.iter().enumerate().filter(|(_, (_, losses))| !losses.is_empty());
        Some(drawn.fold(chart, |chart, (colour, &(name, losses))| {
            chart.with_line(name.into(), colour, thinned(&numbered(losses)), losses.len() <= MARKED)
        }))
    }

    /// Each curve is a name and `[epoch, top-1]` by rising epoch, coloured likewise.
    pub fn of_accuracies(curves: &[(&str, &[[f64; 2]])]) -> Option<Self> {
        let ends = curves.iter().filter_map(|(_, curve)| Some(curve.last()?[0]));
        let epochs = Axis::reaching("Epoch", ends.reduce(f64::max)?, 1.0);
        let chart = Self::new(epochs, Axis::of_fractions("Top-1 on the validation split"));
        let drawn = curves.iter().enumerate().filter(|(_, (_, curve))| !curve.is_empty());
        Some(drawn.fold(chart, |chart, (colour, &(name, curve))| {
            chart.with_line(name.into(), colour, thinned(curve), curve.len() <= MARKED)
        }))
    }

    pub fn of_precision(curves: &[(f64, Vec<[f64; 2]>)]) -> Option<Self> {
        let chart = Self::new(Axis::of_fractions("Recall"), Axis::of_fractions("Precision"));
        let add = |chart: Self, (colour, (iou, curve)): (usize, &(f64, Vec<[f64; 2]>))| {
            // Each precision holds from the recall before it, and the curve ends on the axis.
            let curve = thinned(curve);
            let starts = [0.0].into_iter().chain(curve.iter().map(|[recall, _]| *recall));
            let steps = starts.zip(&curve).flat_map(|(start, &end)| [[start, end[1]], end]);
            let end = curve.last().map(|&[recall, _]| [recall, 0.0]);
            chart.with_line(format!("IoU {iou}"), colour, steps.chain(end), false)
        };
        (!curves.is_empty()).then(|| curves.iter().enumerate().fold(chart, add))
    }

    pub fn of_scores_by_area(means: &[f64]) -> Self {
        let x = Axis::reaching("Objects by size, smallest first", means.len() as f64, 1.0);
        let chart = Self::new(x, Axis::reaching("Mean score", 1.0, 0.2));
        chart.with_line("Mean score".into(), 0, numbered(means), true)
    }

    /// Counts `fractions` by tenths. The last tenth includes 1.
    pub fn of_spread([x, y]: [&'static str; 2], fractions: impl IntoIterator<Item = f64>) -> Self {
        let mut counts = [0u64; BINS];
        for fraction in fractions {
            counts[((fraction * BINS as f64) as usize).min(BINS - 1)] += 1;
        }
        let most = counts.into_iter().max().unwrap_or(0) as f64;
        let mut chart = Self::new(Axis::of_fractions(x), Axis::reaching(y, most, 1.0));
        let width = 100.0 / BINS as f64;
        let bar = |(nth, count): (usize, u64)| {
            let top = 100.0 - chart.y.place(count as f64);
            Bar { left: nth as f64 * width, width, top, count }
        };
        chart.bars = counts.into_iter().enumerate().map(bar).collect();
        chart
    }
}

/// Evenly spaced points, with the first and the last.
fn thinned(points: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let count = points.len().min(MAX_POINTS);
    (0..count).map(|nth| points[nth * (points.len() - 1) / (count - 1).max(1)]).collect()
}

/// Each finite value, after its place counted from 1.
fn numbered(values: &[f64]) -> Vec<[f64; 2]> {
    let points = values.iter().zip(1..).map(|(&value, nth)| [f64::from(nth), value]);
    points.filter(|[_, value]| value.is_finite()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_on_a_round_number_at_or_past_its_values() {
        let labels = |most, finest| {
            let ticks = Axis::reaching("", most, finest).ticks;
            Vec::from_iter(ticks.into_iter().map(|(_, label)| label)).join(" ")
        };
        assert_eq!(labels(2.3, 1e-6), "0.0 0.5 1.0 1.5 2.0 2.5");
        assert_eq!(labels(0.031, 1e-6), "0.00 0.01 0.02 0.03 0.04");
        assert_eq!(labels(90.0, 1.0), "0 20 40 60 80 100");
        assert_eq!(labels(1.0, 1.0), "0 1");
        assert_eq!(labels(0.0, 1.0), "0 1");
    }

    #[test]
    fn the_area_under_a_drawn_curve_is_its_average_precision() {
        let curve = vec![[0.25, 1.0], [0.5, 0.75], [0.75, 0.75]];
        let chart = Chart::of_precision(&[(0.8, curve)]).unwrap();
        let strips = chart.lines[0].points.windows(2);
        let area: f64 = strips.map(|p| (p[1][0] - p[0][0]) * (100.0 - p[0][1])).sum();
        assert_eq!(area / 1e4, (1.0 + 0.75 + 0.75) / 4.0);
    }
}
