//! The manual's recipe for sqlx, which only this package can compile.

include!("../examples/sqlx_agent.rs");

#[test]
fn the_manual_shows_this_code() {
    assert!(include_str!("../../../docs/recipes.md").contains(include_str!("../examples/sqlx_agent.rs")));
}

#[tokio::test]
async fn what_was_saved_just_before_a_crash_is_not_saved_again() -> Result<(), BoxError> {
    for messages_saved in 0..=2 {
        let (folder, chat) = (tempfile::tempdir()?, midturn::ContextId::new("chat")?);
        let queue = MessageQueueManager::open(folder.path().join("queue.db")).await?;
        let db = SqlitePool::connect(&format!("sqlite://{}/transcript.db?mode=rwc", folder.path().display())).await?;
        query(CREATE).execute(&db).await?;
        let uuid = queue.enqueue(midturn::QueuedInput::builder(&chat, "hello").build()?).await?.uuid();
        for (role, uuids) in [("user", vec![uuid]), ("assistant", vec![])].into_iter().take(messages_saved) {
            let uuids = serde_json::to_string(&uuids)?;
            query(INSERT).bind("chat").bind(role).bind("hello").bind("[]").bind(uuids).execute(&db).await?;
        }

        let pool = db.clone();
        queue.serve(&chat).until_idle().run(move |turn| answer(pool, turn)).await?;
        let roles: String = query_scalar("SELECT group_concat(role, ' ') FROM messages").fetch_one(&db).await?;
        assert_eq!((&*roles, queue.depth(&chat).await?), ("user assistant", 0));
    }
    Ok(())
}
