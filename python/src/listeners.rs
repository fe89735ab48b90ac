//! Listeners, which are Python functions or the crate's own.

use std::sync::{Arc, Mutex};

use midturn::{Activity, Event, MessageQueueListener, PauseEvent, TurnEvent};
use pyo3::prelude::*;

use crate::call::INTERRUPTION;
use crate::error::Failure;
use crate::events::Fields;
use crate::metrics::LoggingListener;
use crate::{interpreter, lock};

struct Function(Py<PyAny>);

impl Function {
    /// The package has logged any `Exception`, so an error here is one that ends the caller's call too.
    fn call(&self, fields: Fields) {
        if let Err(Failure::Python(error)) = interpreter::enter(|py| self.0.call1(py, (fields.into_tuple(),)).map(drop))
        {
            INTERRUPTION.set(Some(error.into()));
        }
    }
}

impl MessageQueueListener for Function {
    fn on_event(&self, event: &Event) {
        self.call(Fields::of_input(event));
    }

    fn on_turn(&self, event: &TurnEvent) {
        self.call(Fields::of(Activity::Turn(event.clone())));
    }

    fn on_pause(&self, event: &PauseEvent) {
        self.call(Fields::of(Activity::Pause(event.clone())));
    }
}

#[pyclass(frozen, from_py_object, module = "midturn._native")]
#[derive(Clone)]
pub struct Listener(Arc<dyn MessageQueueListener>);

#[pymethods]
impl Listener {
    #[new]
    fn new(target: Bound<'_, PyAny>) -> Self {
        match target.cast::<LoggingListener>() {
            Ok(logging) => Self(Arc::new(logging.get().0.clone())),
            Err(_) => Self(Arc::new(Function(target.unbind()))),
        }
    }
}

/// A queue's listeners, which may change before, while and after it opens. The crate knows them as one.
#[derive(Clone, Default)]
pub struct Listeners(Arc<Mutex<Arc<[Listener]>>>);

impl Listeners {
    pub fn set(&self, listeners: Vec<Listener>) {
        // Dropping a listener can run Python code, so that happens once the lock is free.
        let former = std::mem::replace(&mut *lock(&self.0), listeners.into());
        drop(former);
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    fn each(&self, call: impl Fn(&dyn MessageQueueListener)) {
        let listeners = lock(&self.0).clone();
        listeners.iter().for_each(|listener| call(&*listener.0));
    }
}

impl MessageQueueListener for Listeners {
    fn on_event(&self, event: &Event) {
        self.each(|listener| listener.on_event(event));
    }

    fn on_turn(&self, event: &TurnEvent) {
        self.each(|listener| listener.on_turn(event));
    }

    fn on_pause(&self, event: &PauseEvent) {
        self.each(|listener| listener.on_pause(event));
    }
}
