//! What a disk could hold after a power cut.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use midturn::{EventCursor, LoggedEvent, Uuid};

use crate::shim::{Disk, Step};

const SECTOR: usize = 512;

#[derive(Default)]
struct File {
    synced: Vec<u8>,
    /// With the number of each step.
    unsynced: Vec<(usize, Step)>,
}

/// A disk, and what had been confirmed to callers, as of the steps replayed so far.
#[derive(Default)]
pub struct Image {
    steps: usize,
    files: Vec<File>,
    /// The file that each name leads to, and the one that it led to at the folder's last sync.
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    pub stored: BTreeSet<Uuid>,
    pub acked: BTreeSet<Uuid>,
    pub followed: BTreeMap<EventCursor, LoggedEvent>,
}

impl Image {
    /// As of everything that has happened on a disk.
    pub fn of(disk: &Disk) -> Self {
        let mut image = Self::default();
        disk.state().steps.iter().for_each(|step| image.replay(step));
        image
    }

    pub fn replay(&mut self, step: &Step) {
        self.steps += 1;
        let number = self.steps;
        match step {
            Step::Write(name, ..) | Step::Truncate(name, _) => self.file(name).unsynced.push((number, step.clone())),
            Step::Sync(name, covers) => {
                let File { synced, unsynced } = self.file(name);
                let covered = unsynced.extract_if(.., |(number, _)| *number <= *covers);
                covered.for_each(|(_, step)| apply(synced, &step, || Fate::Written));
            }
            Step::FailedSync(name) => self.file(name).unsynced.clear(),
            Step::Unlink(name) => drop(self.names.remove(name)),
            Step::SyncFolder => self.synced_names = self.names.clone(),
            Step::Stored(uuid) => drop(self.stored.insert(*uuid)),
            Step::Acked(uuid) => drop(self.acked.insert(*uuid)),
            Step::Followed(event) => drop(self.followed.insert(event.cursor, event.clone())),
        }
    }

    fn file(&mut self, name: &str) -> &mut File {
        if !self.names.contains_key(name) {
            self.names.insert(name.into(), self.files.len());
            self.files.push(File::default());
        }
        &mut self.files[self.names[name]]
    }

    /// Writes what was synced, and a random part of the rest: each sector of each write, each
    /// truncation and each change of a name is kept or not by itself, and a sector may be torn.
    pub fn cut(&self, random: &mut Rng) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let luck = [0.0, 0.5, 0.95, 0.999, 1.0][random.usize(..5)];
        for name in BTreeSet::from_iter(self.names.keys().chain(self.synced_names.keys())) {
            let names = if random.f64() < luck { &self.names } else { &self.synced_names };
            let Some(file) = names.get(name).map(|&file| &self.files[file]) else { continue };
            let mut bytes = file.synced.clone();
            let mut fate = || match (random.f64() < luck, random.u8(..8)) {
                (true, _) => Fate::Written,
                (false, 0) => Fate::Torn(random.usize(..SECTOR)),
                (false, _) => Fate::Lost,
            };
            file.unsynced.iter().for_each(|(_, step)| apply(&mut bytes, step, &mut fate));
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        folder
    }
}

enum Fate {
    Written,
    /// Only so many bytes of it.
    Torn(usize),
    Lost,
}

fn apply(file: &mut Vec<u8>, step: &Step, mut fate: impl FnMut() -> Fate) {
    match step {
        Step::Truncate(_, length) if matches!(fate(), Fate::Written) => file.resize(*length, 0),
        Step::Write(_, offset, bytes) => {
            let (mut at, mut rest) = (*offset, &bytes[..]);
            while !rest.is_empty() {
                let sector = rest.split_off(..rest.len().min(SECTOR - at % SECTOR)).unwrap();
                let written = match fate() {
                    Fate::Written => sector,
                    Fate::Torn(length) => &sector[..length.min(sector.len())],
                    Fate::Lost => &[],
                };
                if !written.is_empty() {
                    file.extend_from_slice(&vec![0; (at + sector.len()).saturating_sub(file.len())]);
                    file[at..][..written.len()].copy_from_slice(written);
                }
                at += sector.len();
            }
        }
        _ => {}
    }
}
