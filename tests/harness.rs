//! Runs the binary on a store of its own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use fieldmark_common::{Store, ledger::Term, log::Log};
use serde_json::Value;
use tempfile::TempDir;

/// 26 steps of 4 lanes on the small set. Each epoch's last batch is a short one, of 2 lanes.
pub const TRAIN: &str =
    "train small --name job --weights none --size 32 --epochs 2 --batch 16 --lanes 4";
/// The flags of a network that need not be any good.
pub const QUICK: &str = "--weights none --size 32 --epochs 1 --batch 100";
pub const STEPS: u64 = 26;
pub const TEST_IMAGES: u64 = 150;
const TRAIN_IMAGES: usize = 199;

const DEADLINE: Duration = Duration::from_secs(600);

pub fn wait_until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The demo's pictures, with `small.csv` naming a few of them.
pub fn drawings() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("drawings");
        fs::create_dir_all(&folder).unwrap();
        fieldmark_pack::draw_demo(&folder, usize::MAX).unwrap();
        let table = fs::read_to_string(folder.join("annotations.csv")).unwrap();
        let rows = |split, count| table.lines().filter(move |row| row.contains(split)).take(count);
        let small = table
            .lines()
            .take(1)
            .chain(rows(",train,", TRAIN_IMAGES))
            .chain(rows(",test,", TEST_IMAGES as usize));
        fs::write(folder.join("small.csv"), Vec::from_iter(small).join("\n")).unwrap();
        folder
    })
}

/// Trains Regionlets on the set of [`Site::with_few_boxes`].
pub const DETECTOR: &str = "train-detector few --name finder";
pub const FEW_IMAGES: u64 = 1440;
pub const FEW_BOXES: u64 = 40;

/// The weights that [`TRAIN`] ends with on one undisturbed worker.
pub fn calm_weights() -> &'static str {
    static WEIGHTS: OnceLock<String> = OnceLock::new();
    WEIGHTS.get_or_init(|| {
        let job = Site::unqueued().with_small_set().json(TRAIN);
        job["weights_sha256"].as_str().unwrap().to_owned()
    })
}

/// A working folder and a store.
pub struct Site {
    pub folder: TempDir,
    pub variables: Vec<(&'static str, String)>,
    /// Each test starts whole clusters, so they take turns.
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Site {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self {
            _turn: Some(TURN.lock().unwrap_or_else(PoisonError::into_inner)),
            ..Self::unqueued()
        }
    }

    /// A second site for a test that has its turn.
    pub fn unqueued() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new(), _turn: None }
    }

    pub fn with_small_set(self) -> Self {
        let mut pack = self.command("pack --name small --json");
        pack.arg(drawings()).arg("--annotations").arg(drawings().join("small.csv"));
        assert_eq!(self.spawn(pack).finish().expect(0)["splits"]["train"], TRAIN_IMAGES);
        self
    }

    /// All the drawings as `few`, with boxes on the first few training pictures alone.
    pub fn with_few_boxes(self) -> Self {
        let table = fs::read_to_string(drawings().join("annotations.csv")).unwrap();
        let rows = table.lines().zip(0..).map(|(row, line)| match line {
            0..=FEW_BOXES => row.to_owned(),
            _ => row.rsplitn(5, ',').last().unwrap().to_owned() + ",,,,",
        });
        fs::write(self.path("few.csv"), Vec::from_iter(rows).join("\n")).unwrap();
        std::os::unix::fs::symlink(drawings(), self.path("drawings")).unwrap();
        assert_eq!(self.json("pack drawings --name few --annotations few.csv")["boxed"], FEW_BOXES);
        self
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    /// The store, and the term of its last coordinator.
    pub async fn store_and_term(&self) -> (Store, Term) {
        let store = Store::open(self.path("fieldmark-store").to_str().unwrap()).unwrap();
        let term = Log::open(&store).await.unwrap().ledger().term.clone().unwrap();
        (store, term)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The files in the default store whose paths contain `word`, sorted.
    pub fn stored(&self, word: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path("fieldmark-store")).sort_by_file_name();
        let files = entries.into_iter().flatten().filter(|entry| entry.file_type().is_file());
        files
            .map(|entry| entry.into_path())
            .filter(|path| path.to_string_lossy().contains(word))
            .collect()
    }

    pub fn command(&self, words: &str) -> Command {
        self.command_within(&[], words)
    }

    /// Has the program `wrapper` run the command.
    pub fn start_within(&self, wrapper: &[&str], words: &str) -> Process {
        self.spawn(self.command_within(wrapper, words))
    }

    fn command_within(&self, wrapper: &[&str], words: &str) -> Command {
        let program = [wrapper, &[env!("CARGO_BIN_EXE_fieldmark")]].concat();
        let mut command = Command::new(program[0]);
        command.args(&program[1..]);
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("AWS_") || name == "FIELDMARK_STORE")
        {
            command.env_remove(name);
        }
        command
            .args(words.split_whitespace())
            .env("XDG_STATE_HOME", self.path("state"))
            .current_dir(&self.folder)
            .envs(self.variables.clone());
        command
    }

    pub fn spawn(&self, mut command: Command) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Process { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn start(&self, words: &str) -> Process {
        self.spawn(self.command(&format!("{words} --json")))
    }

    pub fn run(&self, words: &str) -> Finished {
        self.start(words).finish()
    }

    /// The output of a command that must succeed.
    pub fn json(&self, words: &str) -> Value {
        self.run(words).expect(0)
    }

    /// A coordinator, and then one worker for each count of threads.
    pub fn cluster(&self, threads: &[u32]) -> Vec<Process> {
        let coordinator = self.start("coordinator --listen 127.0.0.1:0");
        coordinator.wait_to_say("coordinating");
        let workers = threads
            .iter()
            .map(|count| self.start(&format!("worker --device cpu --threads {count}")));
        [coordinator].into_iter().chain(workers).collect()
    }

    pub fn standby(&self) -> Process {
        let standby = self.start("coordinator --listen 127.0.0.1:0");
        standby.wait_to_say("standing by");
        standby
    }

    /// The status of `job`, once it satisfies `reached`.
    pub fn status_when(&self, what: &str, reached: impl Fn(&Value) -> bool) -> Value {
        wait_until(what, || {
            let status = self.run("status job").json();
            let has_ended = status["state"] == "done" || status["state"] == "failed";
            assert!(reached(&status) || !has_ended, "the job ended before {what}: {status}");
            Some(status).filter(&reached)
        })
    }

    /// Interrupts `train` once it has reached `step`, and returns the step of its checkpoint.
    pub fn checkpoint_after(&self, train: &str, step: u64) -> u64 {
        let client = self.start(&format!("{train} --threads 1"));
        self.status_at_step(step);
        client.signal("INT");
        client.finish().expect(1)["checkpoint_step"].as_u64().unwrap()
    }

    pub fn status_at_step(&self, step: u64) -> Value {
        self.status_when("the step is reached", |status| status["step"].as_u64() >= Some(step))
    }
}

/// Killed, as by `kill -9`, when dropped.
pub struct Process {
    child: Child,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Process {
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Returns all that it has said so far.
    pub fn wait_to_say(&self, words: &str) -> String {
        wait_until(words, || {
            fs::read_to_string(&self.stderr).ok().filter(|said| said.contains(words))
        })
    }

    pub fn finish(mut self) -> Finished {
        let status = wait_until("the command ends", || self.child.try_wait().unwrap());
        let [stdout, stderr] =
            [&self.stdout, &self.stderr].map(|file| fs::read_to_string(file).unwrap());
        Finished { code: status.code(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- process {}\n{}",
                self.child.id(),
                fs::read_to_string(&self.stderr).unwrap()
            );
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Standard output, which must be exactly one JSON document.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn expect(&self, code: i32) -> Value {
        assert_eq!(self.code, Some(code), "{self:?}");
        self.json()
    }

    pub fn expect_failure(&self, code: i32, words: &str) -> Value {
        assert!(self.stderr.contains(words), "{words:?} is not in {self:?}");
        self.expect(code)
    }
}
