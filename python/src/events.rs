//! Events as tuples, for listeners and for `follow`.

use midturn::{Activity, Change, Contexts, Event, LoggedEvent};

use crate::call::Output;
use crate::input::Input;

/// The fields of `midturn.Event`.
#[derive(Default)]
pub struct Fields {
    name: String,
    context: Option<String>,
    prefix: Option<String>,
    uuid: Option<u128>,
    turn: Option<String>,
    reason: Option<String>,
    input: Option<Input>,
    age: Option<f64>,
    at: Option<i64>,
    cursor: Option<String>,
}

impl Fields {
    pub fn of(activity: Activity) -> Self {
        let mut fields = Self { name: activity.name().into(), ..Self::default() };
        match activity.contexts() {
            Contexts::One(context) => fields.context = Some(context.to_string()),
            Contexts::Prefix(prefix) => fields.prefix = Some(prefix.to_string()),
            Contexts::All => {}
        }
        match activity {
            Activity::Input(event) => Self { uuid: Some(event.uuid.as_u128()), reason: event.reason, ..fields },
            Activity::Turn(event) => Self { turn: Some(event.turn.to_string()), reason: event.reason, ..fields },
            _ => fields,
        }
    }

    pub fn of_input(event: &Event) -> Self {
        Self {
            name: match event.change() {
                Change::Removed(removal) => removal.state().name().into(),
                change => change.name().to_lowercase(),
            },
            context: Some(event.input().context().to_string()),
            uuid: Some(event.input().uuid().as_u128()),
            reason: event.reason().map(str::to_owned),
            input: Some(Input(event.input().clone())),
            age: Some(event.age().as_secs_f64()),
            ..Self::default()
        }
    }

    pub fn into_tuple(self) -> impl Output {
        let Self { name, context, prefix, uuid, turn, reason, input, age, at, cursor } = self;
        (name, context, prefix, uuid, turn, reason, input, age, at, cursor)
    }
}

pub fn logged(event: LoggedEvent) -> impl Output {
    let (at, cursor) = (Some(event.at.timestamp_millis()), Some(event.cursor.to_string()));
    Fields { at, cursor, ..Fields::of(event.activity) }.into_tuple()
}
