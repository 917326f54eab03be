//! Seeded schedules of everything that can go wrong. Each must end as a calm run does.
//!
//! Besides that end, the world checks at every step that each decision is logged, that no key is
//! written twice, that the log names only what is stored, and that no replica skips a round.

use std::time::Duration;

use fieldmark_common::{
    spec::JobSpec,
    task::{Failure, FailureKind, Report},
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};

use super::{
    pipeline, svm,
    world::{World, job, validated, wide},
};
use crate::scheduler::{Effect, Event, OptionChanges, WorkerId};

#[test]
fn ten_thousand_storms_end_with_the_calm_results() {
    let detector = pipeline::finish(&mut World::with(pipeline::jobs(), 1, 1));
    for seed in 0..10_000 {
        let outcome = std::panic::catch_unwind(|| {
            let mut random = StdRng::seed_from_u64(seed);
            let (workers, is_run) = (random.random_range(1..4), seed % 4 == 0);
            let world = if is_run {
                World::with(pipeline::jobs(), workers, 1)
            } else if seed % 4 == 1 {
                World::with(wide(), workers + 4, 1)
            } else if seed % 4 == 2 {
                World::with(vec![(job(), JobSpec::Train(validated()))], workers, 1)
            } else {
                World::new(workers, 1)
            };
            let mut world = Storm::over(world, random).blow();
            if is_run {
                assert_eq!(pipeline::finish(&mut world), detector);
            } else {
                world.finish();
            }
        });
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

#[test]
fn a_thousand_storms_end_with_the_calm_svms() {
    let calm = svm::finish(&mut World::with(svm::jobs(), 1, 1));
    for seed in 0..1000 {
        let outcome = std::panic::catch_unwind(|| {
            let world = World::with(svm::jobs(), 1 + seed as usize % 3, 1);
            svm::finish(&mut Storm::over(world, StdRng::seed_from_u64(seed)).blow())
        });
        assert_eq!(outcome.ok().as_ref(), Some(&calm), "seed {seed}");
    }
}

struct Storm {
    world: World,
    random: StdRng,
    /// Reports on their way.
    in_flight: Vec<(WorkerId, Report)>,
    /// Deletions that a fenced coordinator may yet carry out.
    stale: Vec<Effect>,
    /// Workers whose report was lost.
    unheard: Vec<WorkerId>,
}

impl Storm {
    fn over(world: World, random: StdRng) -> Self {
        Self { world, random, in_flight: Vec::new(), stale: Vec::new(), unheard: Vec::new() }
    }

    fn blow(mut self) -> World {
        for _ in 0..self.random.random_range(0..800) {
            self.gust();
        }
        let Self { mut world, in_flight, stale, mut unheard, .. } = self;
        stale.into_iter().for_each(|effect| world.perform(effect));
        in_flight
            .into_iter()
            .for_each(|(worker, report)| world.tell(Event::Reported(worker, report)));
        // A lost report looks like a hang, which takes longer to notice than a test should run.
        unheard.extend(world.workers.iter().filter(|(_, worker)| worker.hangs).map(|(id, _)| id));
        unheard.into_iter().for_each(|worker| world.kill(worker));
        // Bad luck can use up a task's attempts.
        world.tell(Event::Resume { job: job(), options: OptionChanges::default() });
        world.add_worker();
        world
    }

    fn gust(&mut self) {
        let Self { world, random, in_flight, unheard, .. } = self;
        match (random.random_range(0..300), world.workers.keys().copied().choose(random)) {
            (0..8, _) if !world.cut_off.is_empty() => {
                let zombie = world.cut_off.swap_remove(random.random_range(0..world.cut_off.len()));
                world.connect(zombie);
            }
            (0..12, _) | (_, None) => world.add_worker(),
            (12..16, Some(worker)) => world.kill(worker),
            (16..18, Some(worker)) => world.tell(Event::Draining(worker)),
            (18, Some(worker)) => world.workers.get_mut(&worker).unwrap().hangs ^= true,
            (19, _) => {
                world.tell(Event::Cancel(job()));
                world.tell(Event::Resume { job: job(), options: OptionChanges::default() });
            }
            // The clock jumps: past every lease, past every deadline, or back.
            (20, _) => {
                world.now += Duration::from_secs(random.random_range(5..100));
                world.tell(Event::Tick);
            }
            (21, _) => world.pass(Duration::from_secs(random.random_range(20..2000))),
            (22, _) => {
                world.now =
                    world.now.saturating_sub(Duration::from_secs(random.random_range(1..100)))
            }
            (23..26, Some(worker)) => {
                world.workers.get_mut(&worker).unwrap().lane_seconds =
                    Some(10f64.powi(random.random_range(-3..3)))
            }
            (23..40, _) => world.pass(Duration::from_millis(400)),
            // A task's writes land, and it reports that they failed.
            (40..44, Some(worker)) => {
                let outcome = Err(Failure { kind: FailureKind::Store, message: String::new() });
                in_flight.extend(
                    world.work(worker).map(|report| (worker, Report { outcome, ..report })),
                );
            }
            (44..180, Some(worker)) => {
                in_flight.extend(world.work(worker).map(|report| (worker, report)))
            }
            (draw, _) if !in_flight.is_empty() => {
                let (worker, report) =
                    in_flight.swap_remove(random.random_range(0..in_flight.len()));
                match draw {
                    180 => return unheard.push(worker),
                    181..184 => return self.crash_during(Event::Reported(worker, report)),
                    184..196 => in_flight.push((worker, report.clone())),
                    _ => {}
                }
                world.tell(Event::Reported(worker, report));
            }
            _ => {}
        }
    }

    /// The coordinator is lost between two effects, as when a write lands and reports failure.
    fn crash_during(&mut self, event: Event) {
        let mut effects = self.world.scheduler.step(self.world.now, event).unwrap();
        let unperformed = effects.split_off(self.random.random_range(0..=effects.len()));
        effects.into_iter().for_each(|effect| self.world.perform(effect));
        // Paused and not dead, it goes on until it next writes to the log.
        let unfenced =
            unperformed.into_iter().take_while(|effect| !matches!(effect, Effect::Record(_)));
        self.stale.extend(
            unfenced.filter(|effect| matches!(effect, Effect::Delete(_) | Effect::DeleteUnder(_))),
        );
        self.world.restart(false);
        self.in_flight.clear();
    }
}
