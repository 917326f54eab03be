//! Training and prediction, as a job does them.

use std::ops::Range;

use fieldmark_svm::{
    Channel, Error, Example, Kind, Method, Model, Part, Problem, ReadError, Settings, Weighting,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const KINDS: [Kind; 3] = [Kind::Histogram, Kind::Dense { power: 0.5 }, Kind::Linear];
const METHODS: [Method; 2] = [Method::Kernel, Method::Linear];
/// Of a channel.
const LENGTH: usize = 24;
const ROW: usize = KINDS.len() * LENGTH;
const PAGE: usize = 50;

fn channels() -> Vec<Channel> {
    KINDS.map(|kind| Channel { name: format!("{kind:?}"), kind, length: LENGTH }).into()
}

fn with(method: Method) -> Settings {
    Settings { method: Some(method), ..Settings::default() }
}

fn pages(labels: &[u32]) -> Vec<Vec<Example>> {
    let examples: Vec<_> =
        (0..).zip(labels).map(|(picture, &class)| Example { class, picture }).collect();
    examples.chunks(PAGE).map(<[_]>::to_vec).collect()
}

fn in_turn(rows: u32, classes: u32) -> Vec<u32> {
    (0..rows).map(|row| row % classes).collect()
}

fn winner(scores: &[f32]) -> usize {
    (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap()
}

struct Data {
    labels: Vec<u32>,
    rows: Vec<f32>,
}

impl Data {
    /// Noise from 0 to 1, to which each channel adds its signal at the class's own place.
    fn new(labels: Vec<u32>, signals: [f32; 3], seed: u64) -> Self {
        let (mut rng, mut rows) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
        for &class in &labels {
            for signal in signals {
                let mut values: [f32; LENGTH] = rng.random();
                values[class as usize] += signal;
                rows.extend(values);
            }
        }
        Self { labels, rows }
    }

    fn reader(&self) -> impl FnMut(usize) -> Result<Vec<f32>, ReadError> {
        |page| Ok(self.rows.chunks(PAGE * ROW).nth(page).unwrap().to_vec())
    }

    fn problem(&self, classes: usize, settings: Settings) -> Problem {
        Problem::new(channels(), classes, &pages(&self.labels), settings).unwrap()
    }

    fn train(&self, classes: usize, settings: Settings) -> Model {
        let (problem, mut read) = (self.problem(classes, settings), self.reader());
        let part = problem.fit(0..classes, &mut read).unwrap();
        let model = problem.merge(vec![part], &mut read).unwrap();
        Model::from_bytes(&model.to_bytes()).unwrap()
    }

    /// The share of rows that `model` gets right, and its mean confidence.
    fn score(&self, model: &Model) -> (f32, f32) {
        let (mut right, mut confidence) = (0.0, 0.0);
        let probabilities = model.probabilities(&self.rows).unwrap();
        for (row, &class) in probabilities.chunks(model.classes()).zip(&self.labels) {
            assert!((row.iter().sum::<f32>() - 1.0).abs() < 1e-5, "{row:?}");
            right += f32::from(winner(row) == class as usize);
            confidence += row[winner(row)];
        }
        (right / self.labels.len() as f32, confidence / self.labels.len() as f32)
    }
}

#[test]
fn new_rows_are_classified_with_fitting_confidence() {
    let [train, test] = [0, 1].map(|seed| Data::new(in_turn(1000, 10), [0.45; 3], seed));
    for method in METHODS {
        let (accuracy, confidence) = test.score(&train.train(10, with(method)));
        assert!(accuracy > 0.7, "{method:?}: {accuracy}");
        assert!((accuracy - confidence).abs() < 0.07, "{method:?}: {accuracy}, {confidence}");
    }
}

#[test]
fn threads_and_parts_do_not_change_the_model() {
    let data = Data::new(in_turn(230, 15), [0.8; 3], 0);
    for method in METHODS {
        let train = |threads, ranges: &[Range<usize>]| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            // Each task starts afresh, as on another worker.
            let fit = |range: &Range<usize>| {
                let part = data.problem(15, with(method)).fit(range.clone(), &mut data.reader());
                Part::from_bytes(&part.unwrap().to_bytes()).unwrap()
            };
            let parts = pool.install(|| ranges.iter().map(fit).collect());
            data.problem(15, with(method)).merge(parts, &mut data.reader()).unwrap().to_bytes()
        };
        assert!(train(1, &[0..15, 15..15]) == train(3, &[14..15, 0..5, 5..14]), "{method:?}");
    }
}

#[test]
fn a_rows_scores_do_not_depend_on_its_batch() {
    let data = Data::new(in_turn(230, 5), [0.8; 3], 0);
    for method in METHODS {
        let model = data.train(5, with(method));
        let alone = data.rows.chunks(ROW).flat_map(|row| model.decisions(row).unwrap());
        assert_eq!(model.decisions(&data.rows).unwrap(), alone.collect::<Vec<_>>());
        assert_eq!(model.decisions(&[]).unwrap(), []);
    }
}

#[test]
fn the_scale_of_a_row_does_not_matter() {
    let data = Data::new(in_turn(60, 3), [0.8; 3], 0);
    for method in METHODS {
        let model = data.train(3, with(method));
        let expected = model.decisions(&data.rows).unwrap();
        for scale in [1e-30, 1e37] {
            let rows: Vec<_> = data.rows.iter().map(|value| value * scale).collect();
            let found = model.decisions(&rows).unwrap();
            assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3));
        }
    }
}

#[test]
fn useless_channels_lose_their_weight() {
    let [train, test] = [0, 1].map(|seed| Data::new(in_turn(400, 20), [0.0, 0.9, 0.0], seed));
    for method in METHODS {
        let learnt = train.train(20, with(method));
        let uniform = train.train(20, Settings { weighting: Weighting::Uniform, ..with(method) });
        for class in 0..20 {
            assert!(learnt.weights(class)[1] > 0.6, "{method:?}: {:?}", learnt.weights(class));
            assert!((learnt.weights(class).iter().sum::<f32>() - 1.0).abs() < 1e-5);
            assert_eq!(uniform.weights(class), [1.0 / 3.0; 3]);
        }
        assert!(test.score(&learnt).0 > test.score(&uniform).0, "{method:?}");
    }
}

#[test]
fn a_class_with_one_picture_is_learnt_and_one_with_none_is_never_chosen() {
    let data = Data::new([vec![0; 9], vec![3; 9], vec![2]].concat(), [3.0; 3], 0);
    for method in METHODS {
        let model = data.train(4, with(method));
        assert_eq!(Data::new(vec![0, 2, 3], [3.0; 3], 1).score(&model).0, 1.0, "{method:?}");
        let stranger = Data::new(vec![1], [3.0; 3], 2).rows;
        assert_eq!(model.probabilities(&stranger).unwrap()[1], 0.0);
    }
}

#[test]
fn a_single_class_is_always_chosen() {
    for (method, rows) in METHODS.into_iter().flat_map(|method| [(method, 1), (method, 9)]) {
        let data = Data::new(vec![0; rows], [1.0; 3], 0);
        assert_eq!(data.score(&data.train(1, with(method))), (1.0, 1.0));
    }
}

#[test]
fn rows_that_are_all_alike_give_the_commonest_class() {
    for (method, value) in METHODS.into_iter().flat_map(|method| [(method, 0.0), (method, 0.3)]) {
        let data = Data { labels: vec![0, 1, 1, 1, 1, 1, 1, 2], rows: vec![value; 8 * ROW] };
        assert_eq!(data.score(&data.train(3, with(method))).0, 0.75, "{method:?} on {value}");
    }
}

#[test]
fn blank_rows_among_others_do_no_harm() {
    let mut data = Data::new(in_turn(40, 4), [3.0; 3], 0);
    data.rows[..2 * ROW].fill(0.0);
    for method in METHODS {
        assert!(data.score(&data.train(4, with(method))).0 >= 0.95);
    }
}

#[test]
fn copies_of_a_picture_do_not_inflate_confidence() {
    let [train, test] = [0, 1].map(|seed| Data::new(in_turn(400, 10), [0.3; 3], seed));
    let twice = [pages(&train.labels), pages(&train.labels)].concat();
    let problem = Problem::new(channels(), 10, &twice, Settings::default()).unwrap();
    let mut read = |page| train.reader()(page % (twice.len() / 2));
    let model = problem.merge(vec![problem.fit(0..10, &mut read).unwrap()], &mut read).unwrap();
    let (accuracy, confidence) = test.score(&model);
    assert!(confidence < accuracy + 0.15, "{accuracy}, {confidence}");
}

#[test]
fn kernels_give_way_to_the_linear_method_at_their_limit() {
    let method = |rows, settings| {
        Problem::new(channels(), 2, &pages(&in_turn(rows, 2)), settings).map(|it| it.method())
    };
    assert_eq!(method(11_500, Settings::default()).unwrap(), Method::Kernel);
    assert_eq!(method(11_600, Settings::default()).unwrap(), Method::Linear);
    assert!(matches!(method(11_600, with(Method::Kernel)), Err(Error::TooLargeForKernels { .. })));
}

#[test]
fn bad_problems_are_refused() {
    let refusal = |channels, labels: &[u32], cost| {
        let settings = Settings { cost, ..Settings::default() };
        Problem::new(channels, 2, &pages(labels), settings).err().unwrap()
    };
    let one = |kind, length| vec![Channel { name: "odd".into(), kind, length }];
    assert!(matches!(refusal(vec![], &[0], None), Error::NoChannels));
    assert!(matches!(refusal(one(Kind::Linear, 0), &[0], None), Error::Channel { .. }));
    assert!(matches!(
        refusal(one(Kind::Dense { power: 0.0 }, 1), &[0], None),
        Error::Channel { .. }
    ));
    assert!(matches!(refusal(channels(), &[], None), Error::NoExamples));
    assert!(matches!(refusal(channels(), &[2], None), Error::NoSuchClass { class: 2, .. }));
    assert!(matches!(refusal(channels(), &[0], Some(f32::NAN)), Error::Cost(_)));
}

#[test]
fn bad_rows_are_refused() {
    let data = Data::new(in_turn(4, 2), [1.0; 3], 0);
    for method in METHODS {
        let (problem, model) = (data.problem(2, with(method)), data.train(2, with(method)));
        let failed = problem.fit(0..2, &mut |_| Err("the store is away".into())).unwrap_err();
        assert_eq!(failed.to_string(), "cannot read page 0 of the features: the store is away");
        let short = problem.fit(0..2, &mut |_| Ok(vec![0.0; ROW]));
        assert!(matches!(short, Err(Error::PageLength { .. })));
        assert!(matches!(model.decisions(&[0.0; 5]), Err(Error::RowLength { .. })));
        for (at, value) in [(0, -1.0), (LENGTH, f32::NAN), (ROW - 1, f32::INFINITY)] {
            let mut rows = data.rows.clone();
            rows[at] = value;
            assert!(matches!(model.decisions(&rows), Err(Error::Channel { .. })));
            let fitted = problem.fit(0..2, &mut |_| Ok(rows.clone()));
            assert!(matches!(fitted, Err(Error::Channel { .. })));
        }
    }
}

#[test]
fn only_a_whole_set_of_its_own_parts_is_merged() {
    let data = Data::new(in_turn(9, 3), [1.0; 3], 0);
    let (problem, other) =
        (data.problem(3, Settings::default()), data.problem(3, with(Method::Linear)));
    let fit = |problem: &Problem, classes| problem.fit(classes, &mut data.reader());
    let merge = |parts: &[Part]| problem.merge(parts.to_vec(), &mut data.reader());
    let [first, rest] = [0..1, 1..3].map(|classes| fit(&problem, classes).unwrap());
    assert!(matches!(fit(&problem, 2..4), Err(Error::NoSuchClass { class: 3, .. })));
    assert!(matches!(merge(&[]), Err(Error::Coverage(0))));
    assert!(matches!(merge(std::slice::from_ref(&first)), Err(Error::Coverage(1))));
    assert!(matches!(merge(&[first.clone(), rest.clone(), first]), Err(Error::Coverage(0))));
    assert!(matches!(merge(&[fit(&other, 0..1).unwrap(), rest]), Err(Error::ForeignPart)));
}

#[test]
fn a_cut_model_is_refused_and_a_model_is_no_part() {
    let bytes = Data::new(in_turn(4, 2), [1.0; 3], 0).train(2, Settings::default()).to_bytes();
    assert!(matches!(Model::from_bytes(&bytes[..bytes.len() - 1]), Err(Error::Stored(_))));
    assert!(matches!(Part::from_bytes(&bytes), Err(Error::Stored(_))));
}
