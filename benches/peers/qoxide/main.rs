#[path = "../../queue/workload.rs"]
mod workload;

use std::sync::Mutex;

use qoxide::QoxideQueue;

/// It has one durability, SQLite's default of `synchronous = FULL`, and needs `&mut` to write.
struct Peer(Mutex<QoxideQueue>);

impl workload::Queue for Peer {
    const IS_FULL_FEATURED: bool = false;

    fn open(file: &std::path::Path, _: bool) -> Self {
        Self(Mutex::new(QoxideQueue::builder().path(file.to_str().unwrap()).build().unwrap()))
    }

    fn enqueue(&self, _: usize, text: &str) {
        self.0.lock().unwrap().add(text.into()).unwrap();
    }

    fn take(&self, _: usize) -> bool {
        let mut queue = self.0.lock().unwrap();
        queue.reserve().is_ok_and(|(id, _)| queue.complete(id).is_ok())
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    workload::contend::<Peer>(&arguments[1], arguments[2].as_ref());
}
