//! Reading the headers of SQLite's files, to tell whether a WAL belongs to a database.
//!
//! SQLite replays a WAL over whatever database has the matching name. But every copy of page 1
//! carries a change counter, which a commit raises by at most one. So a database fits a WAL only
//! if its counter is in that WAL, or is just below the first one there. midturn puts page 1
//! into every WAL that it writes. For one that has only another connection's commits, the counter
//! that midturn last noted on it stands in.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

use super::disk::{beside, changed_at, read_at, write_at};
use super::xattr;

/// Other programs' checkpoints are trusted not to take the counter further than this from the one noted.
const MOST_UNNOTED_CHANGES: u32 = 1 << 24;

/// Where a database has its change counter, and a second copy of it.
const COUNTERS: [usize; 2] = [24, 92];
const FRAME_HEADER: usize = 24;

/// The start of a database.
#[derive(Clone, Copy, PartialEq)]
pub struct Header {
    page_size: u32,
    /// False for a backup, until it is opened.
    pub is_wal_mode: bool,
    /// `None` if its write was torn.
    pub counter: Option<u32>,
}

impl Header {
    /// `None` if the file is too short, or is no database.
    pub fn read(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = [0; 100];
        if read_at(file, &mut bytes, 0)? < bytes.len() || !bytes.starts_with(b"SQLite format 3\0") {
            return Ok(None);
        }
        let [counter, copy] = COUNTERS.map(|offset| word(&bytes, offset));
        Ok(Some(Self {
            // The value 1 stands for 65,536.
            page_size: u32::from(bytes[16]) << 8 | u32::from(bytes[17]) << 16,
            is_wal_mode: bytes[19] == 2,
            counter: (counter == copy).then_some(counter),
        }))
    }
}

/// Sets the counter of a database that nobody uses yet, so that no other database's WAL fits it.
pub fn set_counter(file: &File, counter: u32) -> io::Result<()> {
    COUNTERS.iter().try_for_each(|&offset| write_at(file, &counter.to_be_bytes(), offset as u64))
}

/// How many frames the WAL has, according to its `-shm` file.
pub fn frames_in_wal(index: &File) -> io::Result<u64> {
    let mut bytes = [0; 4];
    read_at(index, &mut bytes, 16).map(|_| u32::from_ne_bytes(bytes).into())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// The WAL is missing, or SQLite would replay nothing from it.
    Empty,
    /// Nothing speaks against replaying it.
    Fits,
    /// It was written for another database, or for another state of this one.
    Foreign,
}

/// Compares a WAL with the database at `path`. Others may be using both meanwhile.
pub fn fit(wal: &Path, path: &Path, database: &File) -> io::Result<Fit> {
    loop {
        let header = Header::read(database)?;
        let Some(mut frames) = Frames::open(wal)? else { return Ok(Fit::Empty) };
        let fit = frames.fit(header, noted_counter(wal, path, database))?;
        let is_same_wal = |again: Frames| again.header == frames.header;
        if fit != Fit::Foreign || (Header::read(database)? == header && Frames::open(wal)?.is_some_and(is_same_wal)) {
            return Ok(fit);
        }
    }
}

/// The counter that is noted on a WAL, unless it has been written beside the database since that was replaced.
fn noted_counter(wal: &Path, path: &Path, database: &File) -> Option<u32> {
    let is_newer = wal.metadata().ok()?.modified().ok()? > changed_at(&database.metadata().ok()?)?;
    xattr::counter(wal).filter(|_| !is_newer || wal != beside(path, "-wal"))
}

/// The valid frames of a WAL, as <https://sqlite.org/fileformat2.html#walformat> describes them.
struct Frames {
    file: BufReader<File>,
    header: [u8; 32],
    checksum: [u32; 2],
    frame: Vec<u8>,
}

impl Frames {
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => BufReader::new(file?),
        };
        let mut header = [0; 32];
        if !fill(&mut file, &mut header)? || word(&header, 0) | 1 != 0x377f_0683 || word(&header, 8) > 65_536 {
            return Ok(None);
        }
        let checksum = checksum(&header, [0, 0], &header[..24]);
        let frame = vec![0; FRAME_HEADER + word(&header, 8) as usize];
        let is_valid = checksum == [word(&header, 24), word(&header, 28)] && word(&header, 8) >= 512;
        Ok(is_valid.then_some(Self { file, header, checksum, frame }))
    }

    /// Reads the next frame, and says whether it is valid.
    fn advance(&mut self) -> io::Result<bool> {
        if !fill(&mut self.file, &mut self.frame)? || self.frame[8..16] != self.header[16..24] {
            return Ok(false);
        }
        for part in [&self.frame[..8], &self.frame[FRAME_HEADER..]] {
            self.checksum = checksum(&self.header, self.checksum, part);
        }
        Ok(self.checksum == [word(&self.frame, 16), word(&self.frame, 20)])
    }

    fn fit(&mut self, database: Option<Header>, noted: Option<u32>) -> io::Result<Fit> {
        if !self.advance()? {
            return Ok(Fit::Empty);
        }
        let database = database.filter(|database| database.is_wal_mode && database.page_size == word(&self.header, 8));
        let Some(database) = database else { return Ok(Fit::Foreign) };
        let Some(counter) = database.counter else { return Ok(Fit::Fits) };
        let is_replaced = noted.is_some_and(|noted| counter.wrapping_sub(noted) > MOST_UNNOTED_CHANGES);
        let mut fit = if is_replaced { Fit::Foreign } else { Fit::Fits };
        loop {
            if word(&self.frame, 0) == 1 {
                if word(&self.frame, FRAME_HEADER + COUNTERS[0]).wrapping_sub(counter) <= 1 {
                    return Ok(Fit::Fits);
                }
                fit = Fit::Foreign;
            }
            if !self.advance()? {
                return Ok(fit);
            }
        }
    }
}

/// Continues a WAL's checksum, in the byte order that its header names.
fn checksum(header: &[u8; 32], [mut first, mut second]: [u32; 2], bytes: &[u8]) -> [u32; 2] {
    let ordered = |word: u32| if header[3] & 1 == 1 { word } else { word.swap_bytes() };
    for pair in bytes.chunks_exact(8) {
        first = first.wrapping_add(ordered(word(pair, 0))).wrapping_add(second);
        second = second.wrapping_add(ordered(word(pair, 4))).wrapping_add(first);
    }
    [first, second]
}

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], bytes[offset + 3]])
}

/// Fills `bytes`, or says that the file ended first.
fn fill(file: &mut impl Read, bytes: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(bytes) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        result => result.map(|()| true),
    }
}
