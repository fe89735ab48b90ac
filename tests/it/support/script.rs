//! A process that takes one step at a time. `tests/actor/script.rs` has the steps.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;

use super::{PATIENCE, Place, Process, eventually};

pub struct Script {
    stream: BufReader<UnixStream>,
    listener: Rc<(UnixListener, Place)>,
    /// `None` for a forked child, which ends when its socket is closed.
    process: Option<Process>,
}

impl Script {
    /// Starts a process on the file of `place`, and runs `steps`.
    #[track_caller]
    pub fn start(place: &Place, steps: &[&str]) -> Self {
        let socket = Place::new();
        let listener = UnixListener::bind(&socket.file).unwrap();
        listener.set_nonblocking(true).unwrap();
        let process = Process::actor(place.location(), &["script", socket.location()]);
        let mut script = Self::accept(Rc::new((listener, socket)), Some(process));
        script.run(steps);
        script
    }

    fn accept(listener: Rc<(UnixListener, Place)>, process: Option<Process>) -> Self {
        let (stream, _) = eventually(|| listener.0.accept().ok());
        stream.set_nonblocking(false).and(stream.set_read_timeout(Some(PATIENCE))).unwrap();
        Self { stream: BufReader::new(stream), listener, process }
    }

    #[track_caller]
    pub fn ask(&mut self, step: &str) -> String {
        let mut answer = String::new();
        writeln!(self.stream.get_ref(), "{step}").and_then(|()| self.stream.read_line(&mut answer)).expect(step);
        answer.strip_suffix('\n').unwrap_or_else(|| panic!("it died at {step:?}")).into()
    }

    /// Runs steps that must not fail.
    #[track_caller]
    pub fn run(&mut self, steps: &[&str]) {
        for step in steps {
            let answer = self.ask(step);
            assert!(!answer.starts_with("error"), "{step:.80}: {answer}");
        }
    }

    #[track_caller]
    pub fn fails(&mut self, step: &str, cause: &str) {
        let answer = self.ask(step);
        assert!(answer.starts_with("error") && answer.contains(cause), "{step}: expected {cause:?}, got {answer:?}");
    }

    /// Gives a child with a copy of all that this process has open.
    pub fn fork(&mut self) -> Self {
        self.run(&["fork"]);
        Self::accept(self.listener.clone(), None)
    }

    pub fn kill(mut self) {
        self.process.take().expect("it was not forked").kill();
    }
}
