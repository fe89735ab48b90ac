//! What happens in a turn.

use midturn::tokio::Turn;
use midturn::{BoxError, prompt};

use crate::App;
use crate::live::News;
use crate::transcript::{Message, save};

/// A scripted stand-in for a model. A real one would get `Language::English.guidance()` in its
/// system prompt, to explain the markers in a merged message.
fn model(transcript: &[Message]) -> Option<String> {
    let question = transcript.last().filter(|message| message.role == "user")?;
    let words = question.text.split_whitespace().count();
    let extras = if question.attachments.is_some() { " and what you attached" } else { "" };
    Some(format!(
        "I read your {words} words{extras}. I am only a script, and I answer slowly on purpose, so that you have time \
         to send more while I talk. Whatever you send now waits below, where you can edit, move or cancel it. When I \
         finish, or when you press Stop, all of it reaches me together as one message."
    ))
}

pub async fn answer(app: App, turn: Turn) -> Result<(), BoxError> {
    // A model would take up a question whose turn was given up, unless the transcript says that it is over.
    let last = app.transcript.read(turn.context(), 0).await?.pop();
    if last.is_some_and(|last| last.role == "user" && last.turn != turn.id().to_string()) {
        turn.transaction().commit_with(save(&turn, "marker", "(not answered)".into(), None, &[])).await?;
    }
    let seed = turn.take_seed();
    if !seed.is_empty() {
        // The ack erases the attachments as well as the text, so both are saved.
        let prompt::Merged { text, attachments, .. } = prompt::merge(seed.inputs());
        let attachments = (!attachments.is_empty()).then(|| attachments.to_json());
        let sql = save(&turn, "user", text, attachments, seed.inputs());
        seed.ack_with(sql).await?;
    }
    let Some(reply) = model(&app.transcript.read(turn.context(), 0).await?) else { return Ok(()) };

    let mut said = String::new();
    for word in reply.split_inclusive(' ') {
        said += word;
        let _ = app.news.send((turn.context().into(), News::Answer(turn.id(), said.clone())));
        if turn.signal().wait_for_stop(app.word_time).await? {
            said += "(stopped)";
            break;
        }
    }
    turn.transaction().finish().commit_with(save(&turn, "assistant", said, None, &[])).await?;
    Ok(())
}
