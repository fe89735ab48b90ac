//! Random sequences of every operation, through two owners of one store, against a model that shares
//! no code with the queue. A failure is shrunk, and printed with its seed.

mod calls;
mod events;
mod ops;
mod oracle;
mod world;

use midturn::InMemoryRepository;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use self::ops::sequence;
use self::world::{Store, World};
use crate::support::*;

const CONTEXTS: [&str; 2] = ["a", "b"];

fn does_what_the_model_does(cases: u64, new_store: impl Fn() -> Store) {
    let (cases, seed) = (setting("MIDTURN_MODEL_CASES", cases) as u32, setting("MIDTURN_SEED", 1));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 3000,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&sequence(), |ops| {
        let mut world = World::new(new_store());
        for (owner, op) in &ops {
            world.apply(*owner, op).and_then(|()| world.compare(1 - owner))?;
        }
        assert_eq!(world.owners[0].0.check()?, [""; 0]);
        Ok(())
    });
    if let Err(TestError::Fail(why, ops)) = &result {
        panic!("with seed {seed}: {why}\n{}", String::from_iter(ops.iter().map(|op| format!("{op:?}\n"))));
    }
    result.unwrap();
}

#[test]
fn in_memory() {
    does_what_the_model_does(500, || Store::Memory(InMemoryRepository::new()));
}

#[test]
fn on_sqlite() {
    does_what_the_model_does(150, || Store::File(Place::new()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    let server = Server::start();
    does_what_the_model_does(10, || {
        server.client().batch_execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").unwrap();
        Store::Postgres(server.url())
    });
}
