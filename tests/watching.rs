//! The live page, the metrics, the logs and the shell's completions.

use std::{fs, process::Command};

use reqwest::{Client, StatusCode};
use serde_json::{Value, json};

use crate::{
    harness::{Process, Site, TRAIN, wait_until},
    report::in_chromium,
};

/// With the page's address.
fn watch(site: &Site) -> (Process, String) {
    let watch = site.start("watch");
    let url = watch
        .wait_to_say("Ctrl-C")
        .split(' ')
        .find(|word| word.starts_with("http"))
        .unwrap()
        .into();
    (watch, url)
}

fn load(url: &str) -> (StatusCode, String) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let response = Client::builder().no_proxy().build().unwrap().get(url).send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    })
}

fn page_with(url: &str, words: &str) -> String {
    wait_until(words, || Some(load(url).1).filter(|page| page.contains(words)))
}

/// A cluster whose job has lost one of its two workers.
fn after_a_death(site: &Site, url: &str) -> (Vec<Process>, String) {
    let mut cluster = site.cluster(&[1, 1]);
    site.json(&format!(
        "{} --detach --min-workers 2",
        TRAIN.replace("--epochs 2", "--epochs 1000")
    ));
    site.status_at_step(2);
    cluster.pop();
    let page = page_with(url, "The job moved again after");
    (cluster, page)
}

#[test]
fn the_live_page_follows_a_cluster_and_needs_its_secret() {
    let site = Site::new().with_small_set();
    let (watch, url) = watch(&site);
    page_with(&url, "no coordinator is running");
    let (cluster, page) = after_a_death(&site, &url);
    for words in ["died or fell silent", "state running", "ms computing", "Mean training loss"] {
        assert!(page.contains(words), "{words}");
    }
    assert_eq!(page.matches("<b>Worker ").count(), 1);
    for wrong in [&url[..url.len() - 1], &url[..url.len() - 32]] {
        assert_eq!(load(wrong), (StatusCode::NOT_FOUND, String::new()));
    }
    drop(cluster);
    page_with(&url, "state queued");
    watch.signal("INT");
    assert_eq!(watch.finish().expect(0)["state"], "stopped");
}

#[test]
#[ignore = "needs chromium, curl and promtool"]
fn chromium_shows_the_live_page_and_promtool_accepts_the_metrics() {
    let mut site = Site::new().with_small_set();
    fs::rename(site.path("fieldmark-store"), site.path("<script>\"><img src=x")).unwrap();
    site.variables.push(("FIELDMARK_STORE", "<script>\"><img src=x".into()));
    let (_watch, url) = watch(&site);
    let (_cluster, page) = after_a_death(&site, &url);
    fs::write(site.path("page.html"), page.replace("http-equiv=\"refresh\"", "")).unwrap();
    in_chromium(&site, &page);

    site.json("credentials --out full");
    site.json("credentials --out label --scope label");
    let scrape = |token: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--cacert", "full/ca.pem", "--output", "metrics"]);
        curl.args(["--write-out", "%{http_code}", "--oauth2-bearer", token]);
        curl.arg(format!("https://{}/metrics", site.read("full/address")))
            .current_dir(&site.folder);
        site.spawn(curl).finish().stdout
    };
    let tokens = ["wrong".into(), site.read("label/token"), site.read("full/token")];
    assert_eq!(tokens.map(|token| scrape(&token)), ["401", "403", "200"]);
    let metrics = site.read("metrics");
    for line in ["incidents_total 1", "jobs{state=\"running\"} 1", "job_workers{name=\"job\"} 1"] {
        assert!(metrics.contains(&format!("\nfieldmark_{line}\n")), "{metrics}");
    }
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]).stdin(fs::File::open(site.path("metrics")).unwrap());
    let checked = promtool.output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
}

#[test]
fn a_server_logs_json_lines_and_bash_completes_a_command() {
    let site = Site::new();
    let completions = site.spawn(site.command("completions bash")).finish().stdout;
    assert!(!site.path("fieldmark-store").exists());
    let complete = "COMP_WORDS=(fieldmark eval) COMP_CWORD=1; _fieldmark fieldmark eval fieldmark";
    fs::write(site.path("try.sh"), format!("{completions}\n{complete}; echo $COMPREPLY")).unwrap();
    let mut bash = Command::new("bash");
    bash.arg(site.path("try.sh"));
    assert_eq!(site.spawn(bash).finish().stdout, "evaluate\n");

    let coordinator = site.start("coordinator --listen 127.0.0.1:0 --log-format json");
    let _worker = site.start("worker --device cpu");
    coordinator.wait_to_say("a worker joined");
    coordinator.signal("TERM");
    let said = coordinator.finish().stderr;
    let lines =
        Vec::from_iter(said.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let joined = lines.iter().find(|line| line["message"] == "a worker joined").unwrap();
    assert_eq!(json!([joined["level"], joined["worker"]]), json!(["INFO", 1]));
}
