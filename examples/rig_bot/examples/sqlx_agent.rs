use midturn::tokio::{Claim, MessageQueueManager, Turn};
use midturn::{BoxError, Contexts, prompt, serde_json};
use sqlx::{SqlitePool, query, query_scalar};

const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, chat, role, text, attachments, uuids);
                      CREATE INDEX IF NOT EXISTS messages_by_chat ON messages (chat)";
const INSERT: &str = "INSERT INTO messages (chat, role, text, attachments, uuids) VALUES (?, ?, ?, ?, ?)";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let queue = MessageQueueManager::open("queue.db").await?;
    let db = SqlitePool::connect("sqlite://transcript.db?mode=rwc").await?;
    query(CREATE).execute(&db).await?;
    // Each turn gets a clone of the closure, and so of the pool.
    Ok(queue.serve(Contexts::prefix("chat/")?).until(tokio::signal::ctrl_c()).run(move |turn| answer(db, turn)).await?)
}

async fn answer(db: SqlitePool, turn: Turn) -> Result<(), BoxError> {
    let chat = turn.context().as_str();
    save(&db, chat, turn.take_seed()).await?; // and likewise each `turn.steer().await?`

    // The process may have died after it saved the answer, and before the turn finished.
    // Only a final answer has the role "assistant" here. Give tool calls and results other roles.
    let last = query_scalar("SELECT role FROM messages WHERE chat = ? ORDER BY id DESC LIMIT 1").bind(chat);
    if last.fetch_optional(&db).await? != Some("assistant".to_owned()) {
        let reply = "Hello."; // your model and tools
        query(INSERT).bind(chat).bind("assistant").bind(reply).bind("[]").bind("[]").execute(&db).await?;
    }
    Ok(())
}

async fn save(db: &SqlitePool, chat: &str, mut claim: Claim) -> Result<(), BoxError> {
    let saved = query_scalar::<_, String>("SELECT value FROM messages, json_each(uuids) WHERE chat = ?").bind(chat);
    claim.skip_saved(saved.fetch_all(db).await?.iter().filter_map(|uuid| uuid.parse().ok())).await?;
    if !claim.is_empty() {
        let message = prompt::merge(claim.inputs());
        let (attachments, uuids) = (message.attachments.to_json(), serde_json::to_string(&message.uuids)?);
        query(INSERT).bind(chat).bind("user").bind(message.text).bind(attachments).bind(uuids).execute(db).await?;
    }
    Ok(claim.ack().await?)
}
