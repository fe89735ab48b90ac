//! Moving an input within its tier.
//!
//! It takes a position between those of its new neighbours. Where there is no room, the next few
//! rows are spread out too, as in Dietz and Sleator's order maintenance, so the depth of the queue
//! never matters.

use super::cursor::Cursor;
use super::{Step, Tx, edit};
use crate::error::Error;
use crate::model::{Contexts, Position, Priority, State};
use crate::repository::{Rank, Row, Scan};

/// A few rows are spread this far apart at most, so that they stay ahead of other contexts' later ones.
const USUAL_GAP: i64 = 1024;

/// Makes room for a pending row, and gives it the position. The caller stores it.
pub fn move_to(tx: &mut Tx, row: &mut Row, to: Position) -> Step<()> {
    refuse_unless_due(tx, row, row)?;
    let anchor = match to {
        Position::Back => {
            row.position = Some(Rank::position_of(tx.write()?.skip_sequence()?));
            return Ok(());
        }
        Position::Front => {
            let tier = &Priority::ALL[row.priority as usize..][..1];
            Cursor::new((&row.context).into(), State::Pending, tier).take(tx, 1)?.pop()
        }
        Position::Before(other) | Position::After(other) => {
            let other = edit::pending(tx, other, "move next to")?;
            refuse_unless_beside(row, &other).and_then(|()| refuse_unless_due(tx, row, &other))?;
            Some(other)
        }
    };
    match anchor {
        Some(anchor) if anchor.sequence != row.sequence => {
            return put_beside(tx, row, &anchor, matches!(to, Position::After(_)));
        }
        // It is there already, but a due time in the same edit would send it to the back.
        Some(stored) if row.scheduled_for().is_some() => row.position = Some(stored.rank().position),
        _ => {}
    }
    Ok(())
}

fn refusal(row: &Row, why: String) -> Step<()> {
    Err(Error::Invalid(format!("cannot move input {}: {why}", row.uuid)).into())
}

fn refuse_unless_due(tx: &Tx, row: &Row, checked: &Row) -> Step<()> {
    if checked.is_due(tx.now) { Ok(()) } else { refusal(row, format!("{} is not due yet", checked.uuid)) }
}

fn refuse_unless_beside(row: &Row, other: &Row) -> Step<()> {
    if other.context != row.context {
        refusal(row, format!("{} is in another context, {:?}", other.uuid, other.context))
    } else if other.priority != row.priority {
        refusal(row, format!("{} has another priority, {}; set that in the same edit", other.uuid, other.priority))
    } else {
        Ok(())
    }
}

fn put_beside(tx: &mut Tx, row: &mut Row, anchor: &Row, is_after: bool) -> Step<()> {
    let (start, mut count) = (anchor.rank().position, 1);
    loop {
        let mut run = live_from(tx, row, start, count + 1)?;
        let is_all = run.len() <= count;
        let end = match run.pop_if(|_| !is_all) {
            Some(next) => next.rank().position,
            None => Rank::position_of(tx.write()?.skip_sequence()? + 1),
        };
        let members = run.len() as i64 + 1;
        match run.iter().position(|other| other.sequence == anchor.sequence) {
            Some(at) if is_all || end - start >= members * members => {
                let gap = ((end - start) / members).clamp(1, USUAL_GAP.max(4 * members));
                let mut positions = Vec::from_iter((0..members).map(|number| start + number * gap));
                row.position = Some(positions.remove(at + usize::from(is_after)));
                let mut moved = run.into_iter().zip(positions).filter(|(other, to)| other.rank().position < *to);
                return moved.try_for_each(|(other, to)| tx.update(other.state, &Row { position: Some(to), ..other }));
            }
            // Another writer has changed the context since the anchor was read.
            None if is_all => return Err(Error::Busy.into()),
            _ => count *= 4,
        }
    }
}

/// The first other rows of a context from a position on. Claimed rows may come back, and a merged
/// message is in this order whatever the priorities, so all of those keep their order too.
fn live_from(tx: &mut Tx, row: &Row, start: i64, limit: usize) -> Step<Vec<Row>> {
    let (contexts, mut rows) = (&Contexts::from(&row.context), Vec::new());
    let (after, up_to) = (Rank::before(start), Rank::position_at(0) - 1);
    for state in [State::Claimed, State::Pending] {
        for priority in Priority::ALL {
            let tier = Scan::Tier { contexts, state, priority, after, up_to, skip_paused: false };
            rows.extend(tx.rows(tier, limit + 1)?.into_iter().filter(|other| other.sequence != row.sequence));
        }
    }
    rows.sort_by_key(Row::rank);
    rows.truncate(limit);
    Ok(rows)
}
