//! Graph-based segmentation (Felzenszwalb and Huttenlocher, 2004).
//!
//! Each pixel is linked to its 8 neighbours by their distance in colour, w. By rising w, a link
//! joins segments A and B if w ≤ min(Int(A) + k/|A|, Int(B) + k/|B|), where Int is the link that
//! last grew a segment. A second pass joins segments that are too small.
//!
//! Weights are rounded down to eighths of a level, so one counting sort orders them for every k.

use super::colour::Planes;
use crate::features::floor;

const STEPS_A_LEVEL: f32 = 8.0;
/// More than the longest distance, 255√3 levels. Marks a link that would leave the picture.
const NO_LINK: u16 = 4096;

pub(super) struct Graph {
    pixels: usize,
    /// From a pixel to its neighbours right, below left, below and below right.
    strides: [usize; 4],
    /// 4 × pixel + direction, by rising weight.
    links: Vec<u32>,
    /// Where the links of each weight end.
    ends: Vec<u32>,
}

/// Segments are numbered in the order of their first pixels.
pub(super) struct Segments {
    pub count: usize,
    /// `[height, width]`.
    pub labels: Vec<u32>,
    /// Pairs of segments that touch, the lower number first.
    pub touching: Vec<(u32, u32)>,
}

impl Graph {
    pub fn new(planes: &Planes) -> Self {
        let (width, pixels) = (planes.width, planes.width * planes.height);
        let strides = [1, width - 1, width, width + 1];
        let mut weights = strides.map(|stride| distances(planes, stride));
        for start in (0..pixels).step_by(width) {
            weights[0][start + width - 1] = NO_LINK;
            weights[1][start] = NO_LINK;
            weights[3][start + width - 1] = NO_LINK;
        }

        let mut ends = vec![0u32; usize::from(NO_LINK) + 1];
        weights.iter().flatten().for_each(|&weight| ends[usize::from(weight)] += 1);
        let mut total = 0;
        for slot in &mut ends {
            total += std::mem::replace(slot, total);
        }
        let mut links = vec![0; 4 * pixels];
        for pixel in 0..pixels {
            for (direction, weights) in weights.iter().enumerate() {
                let slot = &mut ends[usize::from(weights[pixel])];
                links[*slot as usize] = (4 * pixel + direction) as u32;
                *slot += 1;
            }
        }
        ends.pop();
        Self { pixels, strides, links, ends }
    }

    pub fn segment(&self, k: f32, smallest: u32) -> Segments {
        let k = k * STEPS_A_LEVEL;
        let mut forest = Forest::new(self.pixels);
        let mut limits = vec![k; self.pixels];
        let mut refused = Vec::new();
        let mut start = 0;
        for (weight, &end) in self.ends.iter().enumerate() {
            let weight = weight as f32;
            for &link in &self.links[start..end as usize] {
                let pixel = link / 4;
                let other = pixel + self.strides[link as usize % 4] as u32;
                let (a, b) = (forest.root(pixel), forest.root(other));
                if a == b {
                    continue;
                }
                if weight <= limits[a as usize].min(limits[b as usize]) {
                    let root = forest.join(a, b);
                    limits[root as usize] = weight + k / forest.size(root) as f32;
                } else {
                    refused.push((a, b));
                }
            }
            start = end as usize;
        }

        refused.retain(|&(a, b)| {
            let (a, b) = (forest.root(a), forest.root(b));
            let small = forest.size(a).min(forest.size(b)) < smallest;
            if a != b && small {
                forest.join(a, b);
            }
            a != b && !small
        });
        forest.into_segments(&refused)
    }
}

/// From each pixel to the one `stride` further on.
fn distances(planes: &Planes, stride: usize) -> Vec<u16> {
    let mut weights = vec![NO_LINK; planes.values[0].len()];
    let count = weights.len().saturating_sub(stride);
    let [a, b, c] = planes.values.each_ref().map(|all| (&all[..count], &all[all.len() - count..]));
    for (at, weight) in weights[..count].iter_mut().enumerate() {
        let (a, b, c) = (a.0[at] - a.1[at], b.0[at] - b.1[at], c.0[at] - c.1[at]);
        *weight = floor((a * a + b * b + c * c).sqrt() * STEPS_A_LEVEL) as u16;
    }
    weights
}

/// Disjoint sets, joined by size, with path halving.
struct Forest {
    parents: Vec<u32>,
    sizes: Vec<u32>,
}

impl Forest {
    fn new(count: usize) -> Self {
        Self { parents: (0..count as u32).collect(), sizes: vec![1; count] }
    }

    #[inline(always)]
    fn root(&mut self, node: u32) -> u32 {
        // Nearly every node is within two steps of its root, so taking both saves a poor branch.
        let mut above = self.parents[self.parents[node as usize] as usize];
        while self.parents[above as usize] != above {
            let next = self.parents[self.parents[above as usize] as usize];
            self.parents[above as usize] = next;
            above = next;
        }
        self.parents[node as usize] = above;
        above
    }

    fn size(&self, root: u32) -> u32 {
        self.sizes[root as usize]
    }

    #[inline(always)]
    fn join(&mut self, a: u32, b: u32) -> u32 {
        let (root, child) =
            std::hint::select_unpredictable(self.size(a) >= self.size(b), (a, b), (b, a));
        self.parents[child as usize] = root;
        self.sizes[root as usize] += self.size(child);
        root
    }

    /// `borders` holds a link for every two segments that touch.
    fn into_segments(mut self, borders: &[(u32, u32)]) -> Segments {
        let mut labels = vec![u32::MAX; self.parents.len()];
        let mut count = 0;
        for pixel in 0..labels.len() {
            let root = self.root(pixel as u32) as usize;
            if labels[root] == u32::MAX {
                labels[root] = count;
                count += 1;
            }
            labels[pixel] = labels[root];
        }
        let mut higher = vec![Vec::new(); count as usize];
        for &(a, b) in borders {
            let (a, b) = (labels[a as usize], labels[b as usize]);
            let known = &mut higher[a.min(b) as usize];
            if a != b && !known.contains(&a.max(b)) {
                known.push(a.max(b));
            }
        }
        let pairs = (0..).zip(higher).flat_map(|(a, all)| all.into_iter().map(move |b| (a, b)));
        Segments { count: count as usize, labels, touching: pairs.collect() }
    }
}
