//! The headline workloads, beside the disk's bare sync rate.
//!
//! `cargo bench --bench queue` runs midturn on SQLite. After `--`, add `--postgres` to run it on a
//! PostgreSQL server that the benchmark starts, `--peers` to build the packages in `benches/peers`
//! and run them in turn with it, and a word to run only the workloads that have it.
//! `MIDTURN_ROUNDS` sets the number of rounds.

mod delay;
mod postgres;
#[allow(dead_code)]
#[path = "../../tests/it/support/server.rs"]
mod server;
mod sqlite;
mod taught;
mod workload;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

use workload::median;

const ROUNDS: usize = 11;

/// A workload's name, its description, and whether its figure is a time rather than a rate.
type Workload = (&'static str, &'static str, bool);

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The fastest that one thread can make anything durable: 300 bytes over an existing block.
fn bare_sync_rate() -> f64 {
    let folder = scratch();
    let file = std::fs::File::create(folder.path().join("sync")).unwrap();
    workload::rate(1, |_| {
        (&file).rewind().and_then(|()| (&file).write_all(&[1; 300])).and_then(|()| file.sync_data()).unwrap()
    })
}

fn build(peer: &str) -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers").join(peer).join("Cargo.toml");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    let (profile, folder) = if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--profile", profile, "--examples", "--quiet", "--manifest-path"])
        .arg(manifest)
        .arg("--target-dir")
        .arg(&target);
    assert!(cargo.status().unwrap().success(), "cannot build {peer}");
    target.join(folder).join("examples").join(format!("bench-{peer}"))
}

/// Runs one contestant in a folder, or on the database at a URL.
fn measure(program: &Path, workload: &str, location: impl AsRef<OsStr>) -> Option<f64> {
    let output = Command::new(program).arg(workload).arg(location).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().parse().ok()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments[..] {
        [workload, url] if url.starts_with("postgresql:") => {
            return workload::contend_on_server::<postgres::Midturn>(workload, url);
        }
        [workload, folder] if Path::new(folder).is_absolute() => {
            return match taught::run(workload, &Path::new(folder).join("queue.db")) {
                Some(rate) => println!("{rate}"),
                None => workload::contend::<sqlite::Midturn>(workload, folder.as_ref()),
            };
        }
        _ => {}
    }
    let has = |flag| arguments.iter().any(|argument| argument == flag);
    let (peers, workloads): (&[_], &[_]) =
        if has("--postgres") { (&postgres::PEERS, &postgres::WORKLOADS) } else { (&sqlite::PEERS, &sqlite::WORKLOADS) };
    let mut contestants = vec![("midturn", std::env::current_exe().unwrap())];
    if has("--peers") {
        contestants.extend(peers.iter().map(|&peer| (peer, build(peer))));
    }
    let rounds = std::env::var("MIDTURN_ROUNDS")
        .map_or(ROUNDS, |rounds| rounds.parse::<NonZeroUsize>().expect("MIDTURN_ROUNDS is a positive number").get());
    let databases = has("--postgres").then(postgres::Databases::start);
    let word = arguments.iter().find(|argument| !argument.starts_with("--")).map_or("", String::as_str);
    let workloads: Vec<_> = workloads.iter().copied().filter(|(name, ..)| name.contains(word)).collect();

    let (mut figures, mut syncs) = (BTreeMap::<_, Vec<f64>>::new(), Vec::new());
    for _ in 0..rounds {
        syncs.push(bare_sync_rate());
        for (workload, ..) in &workloads {
            for (name, program) in &contestants {
                let figure = match &databases {
                    Some(databases) => measure(program, workload, databases.fresh(workload)),
                    None => measure(program, workload, scratch().path()),
                };
                figures.entry((*workload, *name)).or_default().extend(figure);
            }
        }
    }

    println!("Medians of {rounds} interleaved rounds. Bare sync rate: {:.0}/s.\n", median(syncs));
    let names: Vec<_> = contestants.iter().map(|(name, _)| *name).collect();
    println!("| Work | {} | ratio |\n|---|{}--:|", names.join(" | "), "--:|".repeat(names.len()));
    let median_of = |workload, name| figures.get(&(workload, name)).filter(|all| !all.is_empty()).cloned().map(median);
    for (workload, description, is_time) in workloads {
        let medians: Vec<_> = names.iter().map(|name| median_of(workload, *name)).collect();
        let cell = |figure: f64| {
            if is_time { format!("{figure:.1} µs") } else { format!("{figure:.0}/s") }
        };
        let cells: Vec<_> = medians.iter().map(|figure| figure.map_or("–".into(), cell)).collect();
        let speed = |figure: &f64| if is_time { figure.recip() } else { *figure };
        let (other, against) = match taught::BASES.iter().find(|(taught, _)| *taught == workload) {
            Some((_, base)) => (median_of(base, names[0]), *base),
            None => (medians[1..].iter().flatten().map(speed).reduce(f64::max), "the fastest peer"),
        };
        let ratio =
            medians[0].zip(other).map_or("–".into(), |(own, other)| format!("{:.2}× {against}", speed(&own) / other));
        println!("| {description} | {} | {ratio} |", cells.join(" | "));
    }
}
