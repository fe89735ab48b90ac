//! The crate's iterator of records, in pages. It borrows its filter, so it lives on a thread's stack.

use std::sync::{Arc, OnceLock};
use std::thread;

use midturn::{Record, State};
use pyo3::prelude::*;
use tokio::sync::{Mutex, mpsc};

use crate::arguments::{Any, Filter, filtered, parse};
use crate::call::Call;
use crate::error::{Result, catching};
use crate::open::Open;
use crate::queue::Queue;
use crate::values;

const PAGE_RECORDS: usize = 256;
const PAGE_BYTES: usize = 1 << 20;

type Pages = Arc<Mutex<mpsc::Receiver<Result<Vec<Record>>>>>;

#[pyclass(frozen, module = "midturn._native")]
pub struct Records {
    filter: Filter,
    state: State,
    pages: OnceLock<Pages>,
}

#[pymethods]
impl Records {
    #[new]
    fn new(filter: &Filter, state: Any) -> Result<Self> {
        Ok(Self { filter: filter.clone(), state: parse("state", state)?, pages: OnceLock::new() })
    }

    /// It is empty at the end.
    fn next_page(&self, queue: &Queue) -> Result<Call> {
        let pages = match self.pages.get() {
            Some(pages) => pages.clone(),
            None => self.start(queue.opened()?).map(|pages| self.pages.get_or_init(|| pages).clone())?,
        };
        Ok(Call::future(async move { pages.lock().await.recv().await.unwrap_or(Ok(Vec::new())).map(values::records) }))
    }
}

impl Records {
    /// The thread ends with the records, or once nobody is left to read them.
    fn start(&self, open: Open) -> Result<Pages> {
        let ((sender, pages), filter, state) = (mpsc::channel(1), self.filter.clone(), self.state);
        let send_all = move || {
            filtered!(filter => {
                let mut records = open.inner().as_sync().list_in(state, &filter);
                loop {
                    let page = catching(|| read_page(&mut records));
                    let is_last = page.as_ref().map_or(true, Vec::is_empty);
                    if sender.blocking_send(page).is_err() || is_last {
                        return;
                    }
                }
            })
        };
        thread::Builder::new().name("midturn-records".into()).spawn(send_all)?;
        Ok(Arc::new(Mutex::new(pages)))
    }
}

fn read_page(records: &mut impl Iterator<Item = midturn::Result<Record>>) -> Result<Vec<Record>> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < PAGE_RECORDS
        && bytes < PAGE_BYTES
        && let Some(record) = records.next().transpose()?
    {
        let json = record.input.attachments_json().into_iter().chain(record.input.metadata_json());
        bytes += record.input.text().len() + json.map(|json| json.get().len()).sum::<usize>();
        page.push(record);
    }
    Ok(page)
}
