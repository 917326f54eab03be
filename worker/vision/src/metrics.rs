//! How good a detector is, given one detection and one true box an image.
//!
//! Average precision follows PASCAL VOC: detections are taken by falling score, and
//! AP = Σ Δrecall × (the best precision at that recall or higher). Detections of equal score are
//! taken together, so no figure depends on the order of the images. With no images, all are 0.

/// What happened on one image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub score: f32,
    /// Of the detection and the true box.
    pub iou: f64,
    /// The true box's share of the picture.
    pub relative_area: f64,
}

/// From 0 to 1. A detection is correct if it overlaps the true box by at least `iou`.
pub fn average_precision(outcomes: &[Outcome], iou: f64) -> f64 {
    let (mut area, mut before) = (0.0, 0);
    for (hits, precision) in envelope(outcomes, iou) {
        area += (hits - before) as f64 * precision;
        before = hits;
    }
    area / outcomes.len().max(1) as f64
}

/// The curve whose area is [`average_precision`], as `[recall, precision]` by rising recall.
pub fn precision_recall(outcomes: &[Outcome], iou: f64) -> Vec<[f64; 2]> {
    let point = |(hits, precision)| [hits as f64 / outcomes.len() as f64, precision];
    let mut curve = envelope(outcomes, iou);
    curve.dedup_by_key(|(hits, _)| *hits);
    curve.into_iter().map(point).collect()
}

/// VOC 2007's measure: the mean of the best precisions at recalls 0, 0.1, … 1.
pub fn eleven_point_precision(outcomes: &[Outcome], iou: f64) -> f64 {
    let curve = envelope(outcomes, iou);
    let at = |tenths| curve.iter().find(|(hits, _)| 10 * hits >= tenths * outcomes.len());
    (0..=10).map(|tenths| at(tenths).map_or(0.0, |point| point.1)).sum::<f64>() / 11.0
}

/// The share of images whose detection is correct, whatever its score.
pub fn hit_rate(outcomes: &[Outcome], iou: f64) -> f64 {
    hits(outcomes, iou) as f64 / outcomes.len().max(1) as f64
}

/// The mean score in each decile of area, smallest first. Under ten images, each is its own group.
pub fn score_by_area(outcomes: &[Outcome]) -> Vec<f64> {
    let mut sorted = outcomes.to_vec();
    sorted.sort_by(|a, b| {
        a.relative_area.total_cmp(&b.relative_area).then(a.score.total_cmp(&b.score))
    });
    let (count, groups) = (sorted.len(), sorted.len().min(10));
    (0..groups)
        .map(|group| &sorted[group * count / groups..(group + 1) * count / groups])
        .map(|group| group.iter().map(|o| f64::from(o.score)).sum::<f64>() / group.len() as f64)
        .collect()
}

/// Spearman's correlation of score with area, or 0 if either never varies.
pub fn score_area_correlation(outcomes: &[Outcome]) -> f64 {
    let scores = centred_ranks(outcomes.iter().map(|o| o.score.into()).collect());
    let areas = centred_ranks(outcomes.iter().map(|o| o.relative_area).collect());
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let spread = (dot(&scores, &scores) * dot(&areas, &areas)).sqrt();
    if spread > 0.0 { dot(&scores, &areas) / spread } else { 0.0 }
}

fn hits(outcomes: &[Outcome], iou: f64) -> usize {
    outcomes.iter().filter(|outcome| outcome.iou >= iou).count()
}

/// For each distinct score, falling: the hits so far, and the best precision from there on.
fn envelope(outcomes: &[Outcome], iou: f64) -> Vec<(usize, f64)> {
    let mut sorted = outcomes.to_vec();
    sorted.sort_by(|a, b| b.score.total_cmp(&a.score));
    let (mut found, mut seen) = (0, 0);
    let mut curve = Vec::new();
    for tied in sorted.chunk_by(|a, b| a.score == b.score) {
        found += hits(tied, iou);
        seen += tied.len();
        curve.push((found, found as f64 / seen as f64));
    }
    let mut best = 0.0;
    for (_, precision) in curve.iter_mut().rev() {
        best = precision.max(best);
        *precision = best;
    }
    curve
}

/// Ranks less their mean. Equal values share the mean of their ranks.
fn centred_ranks(values: Vec<f64>) -> Vec<f64> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let mut ranks = vec![0.0; values.len()];
    let mut below = 0;
    for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
        let rank = below as f64 + (tied.len() as f64 - values.len() as f64) / 2.0;
        tied.iter().for_each(|&at| ranks[at] = rank);
        below += tied.len();
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcomes(rows: &[(f32, f64, f64)]) -> Vec<Outcome> {
        rows.iter()
            .map(|&(score, iou, relative_area)| Outcome { score, iou, relative_area })
            .collect()
    }

    #[test]
    fn precision_matches_a_curve_worked_by_hand() {
        // Hit, miss, hit, hit: precisions 1, 1/2, 2/3 and 3/4.
        let all = outcomes(&[(0.2, 0.8, 0.1), (0.9, 0.9, 0.1), (0.7, 0.79, 0.1), (0.5, 1.0, 0.1)]);
        assert_eq!(average_precision(&all, 0.8), (1.0 + 0.75 + 0.75) / 4.0);
        assert_eq!(eleven_point_precision(&all, 0.8), (3.0 + 5.0 * 0.75) / 11.0);
        assert_eq!(hit_rate(&all, 0.8), 0.75);
        assert_eq!(precision_recall(&all, 0.8), [[0.25, 1.0], [0.5, 0.75], [0.75, 0.75]]);
        assert_eq!(average_precision(&all, 0.5), 1.0);
    }

    #[test]
    fn the_order_of_tied_detections_does_not_matter() {
        let mut tied = outcomes(&[(0.5, 1.0, 0.1), (0.5, 0.0, 0.1)]);
        assert_eq!(average_precision(&tied, 0.8), 0.25);
        tied.reverse();
        assert_eq!(average_precision(&tied, 0.8), 0.25);
    }

    #[test]
    fn no_images_give_zeros() {
        assert_eq!(average_precision(&[], 0.8), 0.0);
        assert_eq!(eleven_point_precision(&[], 0.8), 0.0);
        assert_eq!(hit_rate(&[], 0.8), 0.0);
        assert_eq!(score_area_correlation(&[]), 0.0);
        assert!(score_by_area(&[]).is_empty());
    }

    #[test]
    fn deciles_run_from_small_objects_to_large() {
        let rows: Vec<_> = (0..20).rev().map(|at| (at as f32, 1.0, f64::from(at) / 20.0)).collect();
        let expected: Vec<_> = (0..10).map(|decile| f64::from(2 * decile) + 0.5).collect();
        assert_eq!(score_by_area(&outcomes(&rows)), expected);
        assert_eq!(score_by_area(&outcomes(&rows[..3])), [17.0, 18.0, 19.0]);
    }

    #[test]
    fn correlation_is_of_ranks_and_shares_ties() {
        let of = |rows: &[_]| score_area_correlation(&outcomes(rows));
        assert_eq!(of(&[(0.1, 0.0, 0.9), (0.2, 0.0, 0.02), (0.9, 0.0, 0.01)]), -1.0);
        assert_eq!(of(&[(0.5, 0.0, 0.1), (0.5, 0.0, 0.2)]), 0.0);
        let tied = of(&[(0.1, 0.0, 0.1), (0.1, 0.0, 0.2), (0.9, 0.0, 0.3)]);
        assert!((tied - 0.75f64.sqrt()).abs() < 1e-12);
    }
}
