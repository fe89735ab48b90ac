//! Every call and command on small and large files, and the costs that must stay flat.
//!
//! `cargo bench --bench scale` runs every section but `postgres`; name sections after `--` to run
//! only those. It needs Linux, about 3 GB of disk and a few minutes.

mod bulk;
mod calls;
mod chat;
mod commands;
mod flat;
mod postgres;
mod serving;
mod support;

const SECTIONS: [(&str, fn()); 12] = [
    ("calls", calls::on_each_file),
    ("commands", commands::on_each_file),
    ("texts", bulk::text_sizes),
    ("bulk", bulk::throughput),
    ("flat", flat::costs),
    ("chat", chat::costs),
    ("delays", chat::delays),
    ("serving", serving::overhead),
    ("reaping", flat::reaping),
    ("idle", flat::idle),
    ("processes", flat::processes),
    ("postgres", postgres::rates),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments[..] {
        [role, file] if role == "writer" => return flat::writer(file.as_ref()),
        [role, location] if role == "follower" => return chat::follower(location),
        _ => {}
    }
    for (name, section) in SECTIONS {
        if arguments.iter().any(|argument| argument == name) || (arguments.is_empty() && name != "postgres") {
            println!("\n## {name}\n");
            section();
        }
    }
    let _ = std::fs::remove_dir_all(support::folder());
}
