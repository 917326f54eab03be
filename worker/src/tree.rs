//! The fixed binary tree in which lanes are summed.
//!
//! Floating-point addition is not associative, so a plain sum would depend on which worker held
//! which lanes. Here a node is always the sum of the same two children, rounded once, and a worker
//! uploads the largest nodes that lie within its lanes. A node's left child is the largest power of
//! two of its lanes that leaves any for the right.

use std::ops::Range;

fn children(node: &Range<u64>) -> (Range<u64>, Range<u64>) {
    let middle = node.start + (node.end - node.start).next_power_of_two() / 2;
    (node.start..middle, middle..node.end)
}

/// The fewest nodes under `root` that make up `lanes`, left to right.
pub fn cover(root: Range<u64>, lanes: &Range<u64>) -> Vec<Range<u64>> {
    if lanes.end <= root.start || root.end <= lanes.start {
        Vec::new()
    } else if lanes.start <= root.start && root.end <= lanes.end {
        vec![root]
    } else {
        let (left, right) = children(&root);
        [cover(left, lanes), cover(right, lanes)].concat()
    }
}

/// The value of `node`. `known` gives those of some nodes, at the latest those of single lanes.
pub fn sum<T, E>(
    node: Range<u64>,
    known: &mut impl FnMut(&Range<u64>) -> Result<Option<T>, E>,
    add: &impl Fn(&mut T, &T) -> Result<(), E>,
) -> Result<T, E> {
    if let Some(value) = known(&node)? {
        return Ok(value);
    }
    assert!(node.end - node.start > 1, "lane {} has no value", node.start);
    let (left, right) = children(&node);
    let mut total = sum(left, known, add)?;
    add(&mut total, &sum(right, known, add)?)?;
    Ok(total)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    /// Adds by writing down the expression, which shows any change of order.
    fn expression(node: Range<u64>, uploads: &[(Range<u64>, String)]) -> String {
        let mut known = |node: &Range<u64>| {
            let upload =
                uploads.iter().find(|(lanes, _)| lanes == node).map(|(_, text)| text.clone());
            let lane =
                (uploads.is_empty() && node.end - node.start == 1).then(|| node.start.to_string());
            Ok::<_, Infallible>(upload.or(lane))
        };
        sum(node, &mut known, &|left, right| {
            *left = format!("({left}+{right})");
            Ok(())
        })
        .unwrap()
    }

    #[test]
    fn the_sum_is_the_same_however_the_lanes_are_dealt() {
        assert_eq!(expression(0..6, &[]), "(((0+1)+(2+3))+(4+5))");
        for lanes in 1..=9 {
            for cuts in 0..1 << (lanes - 1) {
                let inner = (1..lanes).filter(|lane| cuts >> (lane - 1) & 1 == 1);
                let edges = Vec::from_iter([0].into_iter().chain(inner).chain([lanes]));
                let nodes = edges.windows(2).flat_map(|edge| cover(0..lanes, &(edge[0]..edge[1])));
                let uploads =
                    Vec::from_iter(nodes.map(|node| (node.clone(), expression(node, &[]))));
                assert_eq!(expression(0..lanes, &uploads), expression(0..lanes, &[]));
            }
        }
    }

    #[test]
    fn an_aligned_range_is_one_upload() {
        assert_eq!(cover(0..8, &(4..8)).len(), 1);
        assert_eq!(cover(0..8, &(3..6)), [3..4, 4..6]);
    }
}
