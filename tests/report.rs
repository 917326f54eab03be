//! `report`, and how its page fares in a browser.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use serde_json::{Value, json};

use crate::{
    harness::{QUICK, Site},
    svm::with_discs,
};

const HOSTILE: &str = "<script>";

/// Whether the page has a section under each of the headings.
pub fn has(page: &str, headings: &[&str]) -> bool {
    headings.iter().all(|heading| page.contains(&format!("<h2>{heading}")))
}

fn page(site: &Site, names: &str) -> String {
    assert_eq!(site.json(&format!("report {names} --out page.html"))["report"], "page.html");
    site.read("page.html")
}

/// Has the SVMs `job`. Of their six test pictures, that of class 01 is filed under a class that is
/// named as markup, in a file that is too.
fn with_one_mistake() -> Site {
    let site = with_discs(Site::new(), 6);
    for split in ["train", "validation", "test"] {
        let folder = site.path("discs").join(split);
        fs::rename(folder.join("00"), folder.join(HOSTILE)).unwrap();
    }
    let misfiled = format!("discs/test/{HOSTILE}/\"><img src=x onerror=alert(1)>.png");
    fs::rename(site.path("discs/test/01/0.png"), site.path(&misfiled)).unwrap();
    site.json("pack discs --name discs");
    let job = site.json("train-svm discs --name job --features hsv,hog --words 50");
    assert_eq!(job["top1"], 5.0 / 6.0);
    site
}

#[test]
fn a_report_shows_the_mistake_that_was_made_and_says_what_it_cannot_show() {
    let site = with_one_mistake();
    let whole = page(&site, "job");
    assert!(has(&whole, &["Accuracy per class", "Most confused", "Worst mistakes", "Kernel"]));
    for words in ["<dd>83.3%", "1/2 <b>50.0%", "&lt;script&gt;<br><em>and</em> 01", "\"wrong\">01<"]
    {
        assert!(whole.contains(words), "{words}");
    }
    assert_eq!(whole.matches("<img").count(), 1);
    assert!(!whole.contains(HOSTILE) && !has(&whole, &["Training loss"]));

    // As in a store from before answers were kept.
    fs::remove_file(&site.stored("/job/answers-")[0]).unwrap();
    let older = page(&site, "job");
    assert!(older.contains("<dd>83.3%") && !has(&older, &["Worst mistakes"]));
    assert!(older.contains("fieldmark evaluate job --split test --name NEW"));
    site.json("evaluate job --split test --name again");
    assert_eq!(page(&site, "job"), whole);
    assert!(has(&page(&site, "again"), &["Worst mistakes", "Kernel"]));

    site.json("evaluate job --split train --name seen");
    let compared = page(&site, "job seen");
    assert!(compared.contains("<td>83.3%</td><td>100.0%") && compared.contains("do not compare"));

    site.json("remove dataset discs");
    let bare = page(&site, "job");
    assert!(bare.contains("has been removed") && has(&bare, &["Kernel"]));

    site.run("report job other").expect_failure(1, "no job is named other");
    site.run(&format!("report{}", " job".repeat(9))).expect_failure(2, "up to 8 jobs");
    fs::write(site.path("mine.html"), "<!doctype html>").unwrap();
    for out in ["mine.html", "discs"] {
        site.run(&format!("report job --out {out}")).expect_failure(1, "not an earlier report");
    }
    assert_eq!(site.read("mine.html"), "<!doctype html>");
    let said = site.spawn(site.command("report job")).finish().stdout;
    assert!(said.ends_with("Next: fieldmark predict job PHOTO\n"), "{said}");
    assert_eq!(site.read("job.report.html"), bare);
}

/// What `report/inspect.html` finds in the page, in a frame of each width.
fn inspected(site: &Site, scheme: &str) -> Vec<Value> {
    fs::write(site.path("inspect.html"), include_str!("report/inspect.html")).unwrap();
    let is_root = fs::metadata(site.path("inspect.html")).unwrap().uid() == 0;
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --allow-file-access-from-files \
        --virtual-time-budget=10000 --dump-dom";
    let browser = Command::new("chromium")
        .args(flags.split_whitespace())
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--blink-settings=preferredColorScheme={}", u8::from(scheme == "light")))
        .arg(format!("--user-data-dir={}", site.path(scheme).display()))
        .arg(format!("file://{}", site.path("inspect.html").display()))
        .output()
        .expect("chromium is on the PATH");
    let dom = String::from_utf8_lossy(&browser.stdout);
    let found = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    let found = found.and_then(|(found, _)| serde_json::from_str(found).ok());
    found.unwrap_or_else(|| panic!("{browser:?}"))
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_a_page_fits_a_phone_loads_nothing_and_shows_markup_as_text() {
    let site = with_one_mistake().with_small_set();
    site.json(&format!("train-detector small --name finder --method cnn {QUICK}"));
    site.json("label small --detector finder --name boxes");
    site.json(&format!("train small --name network --boxes boxes {QUICK}"));
    let page = page(&site, "job network boxes finder");
    assert!(has(&page, &["Training loss", "What the zoom", "Precision and", "Least confident"]));
    in_chromium(&site, &page);
}

/// Holds `page.html`, which has both kinds of markup as text, to all that a page promises.
pub fn in_chromium(site: &Site, page: &str) {
    fs::write(site.path("probe.svg"), "<svg xmlns='http://www.w3.org/2000/svg'/>").unwrap();
    for scheme in ["light", "dark"] {
        let expected = [1280, 390].map(|width| {
            json!({
                "width": width,
                "scheme": scheme,
                "overflowing": [],
                "broken": 0,
                "pictures": page.matches("<img").count(),
                "charts": page.matches("class=\"plot\"").count(),
                "outside": [],
                "scripts": 0,
                "shows_markup": true,
                "runs_scripts": false,
                "loads_files": false,
            })
        });
        assert_eq!(inspected(site, scheme), expected);
    }
}
