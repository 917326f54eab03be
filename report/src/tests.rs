use super::*;

const HOSTILE: &str = "\"'><script>alert(1)</script>";

fn photo() -> Photo {
    let (given, detected) = (Some([1, 2, 30, 40]), Some([2, 3, 31, 39]));
    Photo { image: HOSTILE.into(), jpeg: Jpeg(vec![255; 9]), size: [64, 48], given, detected }
}

/// Has every section, with markup wherever there is text.
fn job(name: &str, classes: usize, top1: f64) -> Job {
    let class = |nth: usize| format!("{HOSTILE} {}", nth % classes);
    let mut answers = Answers::default();
    for nth in 0..3 * classes {
        answers.add(&class(nth), &class(nth + usize::from(nth % 7 < name.len())));
    }
    let fact = |label, value: &str| vec![Fact { label, value: value.into() }];
    let detections = || vec![Detection { photo: photo(), score: 0.5, iou: Some(0.0) }];
    let curve = (1..=classes).map(|nth| [nth as f64 / classes as f64, 1.0 / nth as f64]);
    let example = Sampled { photo: photo(), map: Jpeg(vec![1]), crops: vec![Jpeg(vec![2])] };
    Job {
        name: name.into(),
        summary: HOSTILE.into(),
        figures: fact("Top-1", &percent(top1)),
        facts: fact("Model", HOSTILE),
        notes: vec![format!("{HOSTILE} `{HOSTILE}`")],
        test_set: Some("test".into()),
        losses: vec![2.0; classes],
        accuracies: vec![[1.0, 0.5]; classes],
        validated: None,
        answers: Some(answers),
        mistakes: vec![Mistake {
            photo: photo(),
            truth: class(0),
            guess: class(1),
            probability: Some(0.9),
        }],
        sampler: Some(Sampler { name: HOSTILE.into(), draws: 10, examples: vec![example] }),
        detector: Some(Detector {
            name: HOSTILE.into(),
            figures: fact("AP", HOSTILE),
            score_by_area: vec![0.1, 0.9],
            curves: vec![(0.8, curve.collect())],
            misses: detections(),
        }),
        kernels: Some(KernelWeights {
            kernels: vec![HOSTILE.into(), "hog".into()],
            classes: (0..classes).map(|nth| (class(nth), vec![0.25, 0.75])).collect(),
        }),
        labelling: Some(Labelling { scores: vec![1.0; classes], least_sure: detections() }),
    }
}

#[test]
fn markup_in_any_text_stays_text() {
    for mut jobs in [vec![job(HOSTILE, 20, 0.5)], vec![job(HOSTILE, 20, 0.5), job("b", 20, 0.5)]] {
        let page = render(&mut jobs);
        assert!(page.starts_with(OPENING) && page.contains("&quot;&#x27;&gt;&lt;script&gt;"));
        assert!(!page.contains("<script") && !page.contains("&amp;lt;"));
        assert!(page.contains("src=\"data:image/jpeg;base64,////////////\""));
    }
}

#[test]
fn a_page_stops_growing_with_the_classes() {
    let [all, some] = [333, 5000].map(|classes| render(&mut [job("a", classes, 0.5)]));
    assert!(all.contains("321 more") && !all.contains("not listed"));
    assert!(some.contains("And 4,600 more") && some.len() < 300_000, "{}", some.len());
}

#[test]
fn compared_jobs_keep_their_order_and_other_test_pictures_are_pointed_out() {
    let mut jobs = [job("a", 5, 0.5), job("bb", 5, 0.9), job("ccc", 5, 0.1)];
    let page = render(&mut jobs);
    assert!(page.contains("<td>50.0%</td><td>90.0%</td><td>10.0%</td>"));
    assert!(page.contains("differ most") && !page.contains("do not compare"));
    jobs[2].test_set = Some("other".into());
    let page = render(&mut jobs);
    assert!(!page.contains("differ most") && page.contains("do not compare"));
}

#[test]
fn a_job_with_no_results_gets_no_chart() {
    for count in [1, 2] {
        assert!(!render(&mut Vec::from_iter((0..count).map(|_| Job::default()))).contains("<svg"));
    }
}

#[test]
fn only_a_shared_validation_split_ranks_jobs() {
    let order = |sets: [&str; 2]| {
        let validated = |set: &str, top1| Some(Validated { set: set.into(), top1 });
        let mut jobs = [
            Job { validated: validated(sets[0], 0.4), ..job("a", 5, 0.9) },
            Job { validated: validated(sets[1], 0.6), ..job("b", 5, 0.1) },
        ];
        (render(&mut jobs).contains("Ranked by"), jobs.map(|job| job.name).concat())
    };
    assert_eq!(order(["one", "one"]), (true, "ba".into()));
    assert_eq!(order(["one", "other"]), (false, "ab".into()));
}

#[test]
fn markup_stays_text_on_the_live_page() {
    let text = || HOSTILE.to_owned();
    let job = live::Job {
        name: text(),
        state: text(),
        summary: text(),
        notes: vec![text()],
        losses: vec![2.0, 1.0],
        accuracies: vec![[1.0, 0.5]],
        step: vec![("loading", 0.25), ("computing", 0.75)],
        done: 0.5,
    };
    let cluster = live::Cluster {
        store: text(),
        trouble: Some(text()),
        figures: Vec::new(),
        jobs: vec![job, live::Job::default()],
        workers: vec![[(); 3].map(|()| text())],
        incidents: vec![[(); 4].map(|()| text())],
    };
    let page = cluster.render();
    assert!(!page.contains("<script") && page.contains("750 ms computing"));
    assert_eq!(page.matches("&lt;script&gt;").count(), 15);
}
