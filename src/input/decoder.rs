//! Converts text as editors and spreadsheets save it into UTF-8 lines. UTF-16 with a byte-order
//! mark becomes UTF-8, and in a file whose lines end in CR alone, each CR becomes a newline.

use std::os::fd::BorrowedFd;

use anyhow::{Result, bail};
use encoding_rs::{DecoderResult, Encoding, UTF_8};

use super::format_check::LONGEST_FIRST_LINE;
use crate::sys;

/// Reads one file and converts its text as it arrives: UTF-16 becomes UTF-8, and CR line endings
/// become newlines.
pub struct Decoder {
    charset: Charset,
    line_ending: LineEnding,
    /// Bytes that have been read from the file but not yet decoded.
    raw: Vec<u8>,
    /// Decoded bytes that have not yet been returned to the caller.
    text: Vec<u8>,
    has_ended: bool,
}

enum Charset {
    /// Too few bytes have been read to tell whether the file starts with a byte-order mark.
    Unknown,
    Utf16(encoding_rs::Decoder),
    /// The file is not UTF-16, so its bytes are passed on unchanged.
    Other,
}

#[derive(PartialEq)]
enum LineEnding {
    Unknown,
    CarriageReturn,
    Unchanged,
}

impl Decoder {
    /// Creates a decoder. CR line endings are converted to newlines only if `converts_cr` is true.
    pub fn new(converts_cr: bool) -> Self {
        Self {
            charset: Charset::Unknown,
            line_ending: if converts_cr { LineEnding::Unknown } else { LineEnding::Unchanged },
            raw: Vec::new(),
            text: Vec::new(),
            has_ended: false,
        }
    }

    /// Returns whether the file needs no conversion and nothing is buffered here, so that the
    /// caller can drop the decoder and read the file directly.
    pub fn can_be_bypassed(&self) -> bool {
        matches!(self.charset, Charset::Other)
            && self.line_ending == LineEnding::Unchanged
            && self.text.is_empty()
            && !self.has_ended
    }

    /// Returns whether decoded text is buffered or the file has ended, so that the caller need not
    /// wait for the file descriptor to become readable.
    pub fn has_text(&self) -> bool {
        !self.text.is_empty() || self.has_ended
    }

    /// Reads from `fd`, and appends up to `most` decoded bytes to `buffer` without growing it.
    /// Returns the number of bytes appended, which is zero only at the end of the file.
    pub fn read(&mut self, fd: BorrowedFd, buffer: &mut Vec<u8>, most: usize) -> Result<usize> {
        let room = most.min(buffer.capacity() - buffer.len());
        while !self.has_ended && (self.text.is_empty() || self.line_ending == LineEnding::Unknown) {
            // UTF-8 is at most 1.5 times as long as the same text in UTF-16, so reading `room / 2`
            // bytes keeps the decoded text within `room`.
            let wanted = room.div_ceil(2);
            self.raw.reserve(wanted);
            self.has_ended = sys::read(fd, &mut self.raw, wanted)? == 0;
            let fresh = self.text.len();
            self.decode()?;
            self.detect_line_ending(fresh);
        }
        Ok(self.move_text_to(buffer, room))
    }

    /// Moves up to `most` decoded bytes to the end of `buffer`, and returns the number moved.
    pub fn move_text_to(&mut self, buffer: &mut Vec<u8>, most: usize) -> usize {
        let count = most.min(self.text.len());
        let is_cr_ended = self.line_ending == LineEnding::CarriageReturn;
        let converted = |byte| if is_cr_ended && byte == b'\r' { b'\n' } else { byte };
        buffer.extend(self.text.drain(..count).map(converted));
        count
    }

    /// Converts the bytes in `self.raw`, and appends the result to `self.text`.
    fn decode(&mut self) -> Result<()> {
        let may_be_partial_bom = matches!(self.raw[..], [0xff | 0xfe]) && !self.has_ended;
        if matches!(self.charset, Charset::Unknown) && !may_be_partial_bom {
            self.charset = match Encoding::for_bom(&self.raw) {
                Some((encoding, _)) if encoding != UTF_8 => Charset::Utf16(encoding.new_decoder()),
                _ => Charset::Other,
            };
        }
        match &mut self.charset {
            Charset::Unknown => {}
            Charset::Other => self.text.append(&mut self.raw),
            Charset::Utf16(decoder) => {
                let most = decoder.max_utf8_buffer_length_without_replacement(self.raw.len());
                let mut text = String::with_capacity(most.expect("a read is small"));
                let (result, _) = decoder.decode_to_string_without_replacement(
                    &self.raw,
                    &mut text,
                    self.has_ended,
                );
                if result != DecoderResult::InputEmpty {
                    bail!("it starts as UTF-16, but is damaged or cut short");
                }
                self.raw.clear();
                self.text.extend_from_slice(text.as_bytes());
            }
        }
        Ok(())
    }

    /// Sets `self.line_ending` once enough text has been decoded to tell whether lines end in a
    /// lone CR. Earlier calls have already searched `self.text[..fresh]` for a newline.
    fn detect_line_ending(&mut self, fresh: usize) {
        if self.line_ending != LineEnding::Unknown {
            return;
        }
        if self.text[fresh..].contains(&b'\n') {
            self.line_ending = LineEnding::Unchanged;
        } else if self.has_ended || self.text.len() >= LONGEST_FIRST_LINE {
            let has_cr = self.text.contains(&b'\r');
            self.line_ending =
                if has_cr { LineEnding::CarriageReturn } else { LineEnding::Unchanged };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};
    use std::os::fd::AsFd;

    use super::*;

    fn decoded(input: &[u8], read_size: usize) -> Result<Vec<u8>> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input)?;
        file.rewind()?;
        let (mut decoder, mut text) = (Decoder::new(true), Vec::with_capacity(100));
        while decoder.read(file.as_fd(), &mut text, read_size)? > 0 {}
        Ok(text)
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn the_text_does_not_depend_on_the_size_of_the_reads() {
        for (input, text) in [
            (utf16("\u{feff}東\r\n🚰", u16::to_le_bytes), "東\r\n🚰".as_bytes()),
            (utf16("\u{feff}a\rb\r", u16::to_be_bytes), b"a\nb\n"),
            (b"a\rb\nc\r".into(), b"a\rb\nc\r"),
            (b"\xff\n\xfe".into(), b"\xff\n\xfe"),
            (b"\xff".into(), b"\xff"),
        ] {
            for read_size in 1..12 {
                assert_eq!(decoded(&input, read_size).unwrap(), text, "{read_size}");
            }
        }
    }

    #[test]
    fn broken_utf16_is_an_error() {
        assert!(decoded(b"\xff\xfea\0b", 64).is_err());
        assert!(decoded(b"\xff\xfe\x00\xd8a\0", 64).is_err());
    }
}
