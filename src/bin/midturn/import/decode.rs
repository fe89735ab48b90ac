//! Bytes to UTF-8, refusing what is malformed rather than replacing it.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// Reads UTF-8, or UTF-16 after a byte order mark, as UTF-8. The buffer of each read must have
/// room for a whole character.
pub struct Decoded<R> {
    source: R,
    decoder: Decoder,
    is_malformed: bool,
    has_ended: bool,
}

impl<R> Decoded<R> {
    pub fn new(source: R) -> Self {
        Self { source, decoder: UTF_8.new_decoder(), is_malformed: false, has_ended: false }
    }
}

impl<R: BufRead> Read for Decoded<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !self.is_malformed && !self.has_ended {
            let bytes = self.source.fill_buf()?;
            self.has_ended = bytes.is_empty();
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(bytes, out, self.has_ended);
            self.source.consume(read);
            self.is_malformed = matches!(result, DecoderResult::Malformed(..));
            // The text before a fault is delivered first, so that the error falls on the right line.
            if written > 0 {
                return Ok(written);
            }
        }
        if self.is_malformed {
            let message = format!("it is not {}; save the file as UTF-8", self.decoder.encoding().name());
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(0)
    }
}
