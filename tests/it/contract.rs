//! One suite for every repository.

mod memory {
    midturn::contract_tests!({
        let store = midturn::InMemoryRepository::new();
        move || store.reopen()
    });
}

mod sqlite {
    midturn::contract_tests!({
        let folder = tempfile::tempdir().unwrap();
        move || midturn::SqliteRepository::open(folder.path().join("agent.db")).unwrap()
    });
}

mod postgres {
    midturn::contract_tests!(
        #[ignore = "needs PostgreSQL"]
        {
            let server = crate::support::Server::start();
            move || midturn::PostgresRepository::connect(&server.url()).unwrap()
        }
    );
}
