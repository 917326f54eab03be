//! The minimum cut of a grid with 8 neighbours (Boykov and Kolmogorov, 2004).
//!
//! A tree grows from each terminal along edges with room left. Where the trees touch, flow is
//! pushed along the path, and the nodes that this cuts off look for new parents. When the costs
//! of the labels change, the flow so far is kept (Kohli and Torr, 2005), so later cuts are cheap.
//!
//! Nodes are `[height + 2, width + 2]`. Those of the rim have no edges, which spares every test
//! for the border. Capacities are integers, so the cut is exact.

use std::collections::VecDeque;

/// Steps across and down. Direction `d ^ 4` is the opposite of `d`.
pub(super) const NEIGHBOURS: [[isize; 2]; 8] =
    [[1, 0], [0, 1], [1, 1], [-1, 1], [-1, 0], [0, -1], [-1, -1], [1, -1]];

/// Parents other than the 8 directions.
const TERMINAL: u8 = 8;
const ORPHAN: u8 = 9;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Tree {
    #[default]
    Neither,
    Source,
    Sink,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Node {
    /// What the edge to each neighbour can still carry.
    room: [u16; 8],
    /// What can still come from the source if positive, or go to the sink if negative.
    supply: i32,
    /// The path at which `depth` was last known to be right.
    checked: u32,
    depth: u32,
    parent: u8,
    tree: Tree,
    active: bool,
}

pub(super) struct Grid {
    width: usize,
    steps: [isize; 8],
    nodes: Vec<Node>,
    gains: Vec<i32>,
    active: VecDeque<u32>,
    orphans: VecDeque<u32>,
    paths: u32,
}

impl Grid {
    /// `cost` is that of parting two neighbouring pixels, given their indices and the direction
    /// from the first to the second. It is asked once for each pair, and is below 2¹⁵.
    pub fn new(width: usize, height: usize, cost: impl Fn(usize, usize, usize) -> u16) -> Self {
        let mut grid = Self {
            width,
            steps: NEIGHBOURS.map(|[across, down]| down * (width as isize + 2) + across),
            nodes: vec![Node::default(); (width + 2) * (height + 2)],
            gains: vec![0; width * height],
            active: VecDeque::new(),
            orphans: VecDeque::new(),
            paths: 0,
        };
        for y in 0..height {
            for x in 0..width {
                for (direction, [across, down]) in NEIGHBOURS.into_iter().enumerate().take(4) {
                    let (to_x, to_y) = (x.wrapping_add_signed(across), y + down as usize);
                    if to_x < width && to_y < height {
                        let cost = cost(y * width + x, to_y * width + to_x, direction);
                        let from = (y + 1) * (width + 2) + x + 1;
                        let to = grid.neighbour(from, direction);
                        grid.nodes[from].room[direction] = cost;
                        grid.nodes[to].room[direction ^ 4] = cost;
                    }
                }
            }
        }
        grid
    }

    /// The smallest set of pixels with the greatest sum of `gains` less the cost of its outline.
    pub fn cut(&mut self, gains: &[i32]) -> Vec<bool> {
        let width = self.width;
        let rows = self.nodes.chunks_exact_mut(width + 2).skip(1);
        let changes = gains.chunks_exact(width).zip(self.gains.chunks_exact(width));
        for (row, (new, old)) in rows.zip(changes) {
            for (node, (new, old)) in row[1..].iter_mut().zip(new.iter().zip(old)) {
                node.supply += new - old;
            }
        }
        self.gains.copy_from_slice(gains);

        self.plant();
        while let Some(at) = self.active.pop_front() {
            self.grow(at as usize);
            self.nodes[at as usize].active = false;
        }
        let mut inside = Vec::with_capacity(gains.len());
        for row in self.nodes.chunks_exact(width + 2).skip(1).take(gains.len() / width) {
            inside.extend(row[1..=width].iter().map(|node| node.tree == Tree::Source));
        }
        inside
    }

    fn neighbour(&self, at: usize, direction: usize) -> usize {
        at.wrapping_add_signed(self.steps[direction])
    }

    /// The room for `tree` to reach from `at` in `direction`. Flow runs towards the sink's root.
    fn reach(&self, tree: Tree, at: usize, direction: usize) -> u16 {
        match tree {
            Tree::Source => self.nodes[at].room[direction],
            _ => self.nodes[self.neighbour(at, direction)].room[direction ^ 4],
        }
    }

    fn push(&mut self, from: usize, direction: usize, flow: u16) {
        let to = self.neighbour(from, direction);
        self.nodes[from].room[direction] -= flow;
        self.nodes[to].room[direction ^ 4] += flow;
    }

    fn activate(&mut self, at: usize) {
        if !std::mem::replace(&mut self.nodes[at].active, true) {
            self.active.push_back(at as u32);
        }
    }

    /// Makes a root of each node with supply. Only those on their tree's edge can grow.
    fn plant(&mut self) {
        self.paths = 0;
        for node in &mut self.nodes {
            let tree =
                [Tree::Sink, Tree::Neither, Tree::Source][(node.supply.signum() + 1) as usize];
            *node = Node { tree, parent: TERMINAL, checked: 0, depth: 1, ..*node };
        }
        for at in 0..self.nodes.len() {
            let tree = self.nodes[at].tree;
            let differs = |direction| self.nodes[self.neighbour(at, direction)].tree != tree;
            if tree != Tree::Neither && (0..8).any(differs) {
                self.activate(at);
            }
        }
    }

    fn grow(&mut self, at: usize) {
        let mut direction = 0;
        while direction < 8 {
            let Node { tree, checked, depth, .. } = self.nodes[at];
            if tree == Tree::Neither {
                return;
            }
            if self.reach(tree, at, direction) > 0 {
                let to = self.neighbour(at, direction);
                let other = &mut self.nodes[to];
                let parent = direction as u8 ^ 4;
                if other.tree == Tree::Neither {
                    *other = Node { tree, parent, checked, depth: depth + 1, ..*other };
                    self.activate(to);
                } else if other.tree != tree {
                    match tree {
                        Tree::Source => self.augment(at, direction),
                        _ => self.augment(to, direction ^ 4),
                    }
                    // The adoptions may have freed neighbours that were already passed.
                    direction = 0;
                    continue;
                } else if other.checked <= checked && other.depth > depth {
                    *other = Node { parent, checked, depth: depth + 1, ..*other };
                }
            }
            direction += 1;
        }
    }

    /// Fills the path that leaves the source's tree at `from` in `direction`.
    fn augment(&mut self, from: usize, direction: usize) {
        let ends = [(Tree::Source, from), (Tree::Sink, self.neighbour(from, direction))];
        let mut flow = self.nodes[from].room[direction];
        for (tree, mut at) in ends {
            while let up @ 0..8 = usize::from(self.nodes[at].parent) {
                at = self.neighbour(at, up);
                flow = flow.min(self.reach(tree, at, up ^ 4));
            }
            flow = self.nodes[at].supply.unsigned_abs().min(flow.into()) as u16;
        }

        self.push(from, direction, flow);
        for (tree, mut at) in ends {
            while let up @ 0..8 = usize::from(self.nodes[at].parent) {
                let parent = self.neighbour(at, up);
                match tree {
                    Tree::Source => self.push(parent, up ^ 4, flow),
                    _ => self.push(at, up, flow),
                }
                if self.reach(tree, parent, up ^ 4) == 0 {
                    self.nodes[at].parent = ORPHAN;
                    self.orphans.push_front(at as u32);
                }
                at = parent;
            }
            let root = &mut self.nodes[at];
            root.supply -= root.supply.signum() * i32::from(flow);
            if root.supply == 0 {
                root.parent = ORPHAN;
                self.orphans.push_front(at as u32);
            }
        }

        self.paths += 1;
        while let Some(orphan) = self.orphans.pop_front() {
            self.adopt(orphan as usize);
        }
    }

    /// Gives an orphan the neighbour nearest to a root as its parent, or else frees it.
    fn adopt(&mut self, at: usize) {
        let tree = self.nodes[at].tree;
        let mut best = (u32::MAX, ORPHAN);
        for direction in 0..8 {
            let other = self.neighbour(at, direction);
            if self.nodes[other].tree == tree
                && self.reach(tree, other, direction ^ 4) > 0
                && let Some(depth) = self.depth(other)
            {
                best = best.min((depth + 1, direction as u8));
            }
        }
        if let (depth, parent @ 0..8) = best {
            self.nodes[at] = Node { parent, depth, checked: self.paths, ..self.nodes[at] };
            return;
        }

        self.nodes[at].tree = Tree::Neither;
        for direction in 0..8 {
            let other = self.neighbour(at, direction);
            if self.nodes[other].tree == tree {
                if self.reach(tree, other, direction ^ 4) > 0 {
                    self.activate(other);
                }
                if usize::from(self.nodes[other].parent) == direction ^ 4 {
                    self.nodes[other].parent = ORPHAN;
                    self.orphans.push_back(other as u32);
                }
            }
        }
    }

    /// How far `start` is from its terminal, unless the way leads through an orphan.
    fn depth(&mut self, start: usize) -> Option<u32> {
        let (mut at, mut depth) = (start, 0);
        while self.nodes[at].checked != self.paths {
            match self.nodes[at].parent {
                ORPHAN => return None,
                TERMINAL => (self.nodes[at].checked, self.nodes[at].depth) = (self.paths, 1),
                up => (at, depth) = (self.neighbour(at, up.into()), depth + 1),
            }
        }
        depth += self.nodes[at].depth;
        let (mut at, mut left) = (start, depth);
        while self.nodes[at].checked != self.paths {
            (self.nodes[at].checked, self.nodes[at].depth) = (self.paths, left);
            (at, left) = (self.neighbour(at, self.nodes[at].parent.into()), left - 1);
        }
        Some(depth)
    }
}

#[cfg(test)]
mod tests {
    use petgraph::{Graph, algo::dinics};
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn each_cut_of_a_grid_costs_what_petgraph_can_push_through_it() {
        for seed in 0..200 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let (width, height) = (random.random_range(1..14), random.random_range(1..14));
            let most = random.random_range(1..30);
            let costs: Vec<[u16; 4]> = (0..width * height)
                .map(|_| std::array::from_fn(|_| random.random_range(0..=most)))
                .collect();
            let edges = std::cell::RefCell::new(Vec::new());
            let mut grid = Grid::new(width, height, |from, to, direction| {
                edges.borrow_mut().push((from, to, u32::from(costs[from][direction])));
                costs[from][direction]
            });
            let edges = edges.into_inner();
            assert_eq!(edges.len() + 3 * (width + height), 4 * width * height + 2);

            // Later cuts start from the flow of the earlier ones.
            for _ in 0..3 {
                let gains: Vec<i32> = costs.iter().map(|_| random.random_range(-40..=40)).collect();
                let inside = grid.cut(&gains);
                let mut graph = Graph::<(), u32>::new();
                let nodes: Vec<_> = gains.iter().map(|_| graph.add_node(())).collect();
                let (source, sink) = (graph.add_node(()), graph.add_node(()));
                let mut cost = 0;
                for (at, &gain) in gains.iter().enumerate() {
                    let (from, to) = if gain > 0 { (source, nodes[at]) } else { (nodes[at], sink) };
                    graph.add_edge(from, to, gain.unsigned_abs());
                    cost += u32::from(inside[at] != (gain > 0)) * gain.unsigned_abs();
                }
                for &(from, to, weight) in &edges {
                    graph.add_edge(nodes[from], nodes[to], weight);
                    graph.add_edge(nodes[to], nodes[from], weight);
                    cost += u32::from(inside[from] != inside[to]) * weight;
                }
                assert_eq!(cost, dinics(&graph, source, sink).0, "seed {seed}");
            }
        }
    }
}
