#[path = "../../queue/workload.rs"]
mod workload;

use std::sync::Mutex;

use persistent_queue::{Builder, Consumer, Durability, Producer, RedbStore};

struct Peer(Producer<RedbStore>, Mutex<Consumer<RedbStore>>);

impl workload::Queue for Peer {
    const IS_FULL_FEATURED: bool = false;

    fn open(file: &std::path::Path, _: bool) -> Self {
        let builder = Builder::new(RedbStore::open(file).unwrap()).capacity(usize::MAX);
        let (producer, consumer) = builder.durability(Durability::Group).durable_acks(true).open().unwrap();
        Self(producer, Mutex::new(consumer))
    }

    fn enqueue(&self, _: usize, text: &str) {
        self.0.push(text.as_bytes()).unwrap();
    }

    fn take(&self, _: usize) -> bool {
        self.1.lock().unwrap().reserve().unwrap().is_some_and(|item| item.ack().is_ok())
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    workload::contend::<Peer>(&arguments[1], arguments[2].as_ref());
}
