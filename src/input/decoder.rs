//! Reads a list as people save it: UTF-16 becomes UTF-8, and lines that end in CR get newlines.
//! What is not lines at all is refused.

use std::os::fd::BorrowedFd;

use anyhow::{Result, bail};
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use memchr::memchr;

use super::{Content, Framing};
use crate::exit::Exit;
use crate::sys;

/// How far to look for a newline, before taking CRs or NULs for the ends of the records.
const LONGEST_FIRST_LINE: usize = 64 << 10;

pub struct Decoder {
    charset: Charset,
    line_ending: LineEnding,
    /// Read and not yet decoded.
    raw: Vec<u8>,
    /// Decoded and not yet handed out.
    text: Vec<u8>,
    has_ended: bool,
}

enum Charset {
    /// Too little has been read to see a byte-order mark.
    Unknown,
    Utf16(encoding_rs::Decoder),
    /// Anything else passes as it is.
    Other,
}

#[derive(PartialEq)]
enum LineEnding {
    Unknown,
    CarriageReturn,
    Unchanged,
}

impl Decoder {
    pub fn new(mends_line_endings: bool) -> Self {
        Self {
            charset: Charset::Unknown,
            line_ending: if mends_line_endings {
                LineEnding::Unknown
            } else {
                LineEnding::Unchanged
            },
            raw: Vec::new(),
            text: Vec::new(),
            has_ended: false,
        }
    }

    /// Whether the rest of the input can be read without it.
    pub fn is_idle(&self) -> bool {
        matches!(self.charset, Charset::Other)
            && self.line_ending == LineEnding::Unchanged
            && self.text.is_empty()
            && !self.has_ended
    }

    /// Whether it has something to hand out, if only the end.
    pub fn has_text(&self) -> bool {
        !self.text.is_empty() || self.has_ended
    }

    /// Appends up to `most` bytes to `buffer`, within its capacity. Zero means the end.
    pub fn read(&mut self, fd: BorrowedFd, buffer: &mut Vec<u8>, most: usize) -> Result<usize> {
        let room = most.min(buffer.capacity() - buffer.len());
        while !self.has_ended && (self.text.is_empty() || self.line_ending == LineEnding::Unknown) {
            // Decoding makes text half as long again at most, so what is read now will fit.
            let wanted = room.div_ceil(2);
            self.raw.reserve(wanted);
            self.has_ended = sys::read(fd, &mut self.raw, wanted)? == 0;
            let fresh = self.text.len();
            self.decode()?;
            self.settle_line_ending(fresh);
        }
        Ok(self.hand_out(buffer, room))
    }

    /// Appends up to `most` bytes of what has been decoded, and returns how many.
    pub fn hand_out(&mut self, buffer: &mut Vec<u8>, most: usize) -> usize {
        let count = most.min(self.text.len());
        let is_cr_ended = self.line_ending == LineEnding::CarriageReturn;
        let mended = |byte| if is_cr_ended && byte == b'\r' { b'\n' } else { byte };
        buffer.extend(self.text.drain(..count).map(mended));
        count
    }

    fn decode(&mut self) -> Result<()> {
        let is_half_a_mark = matches!(self.raw[..], [0xff | 0xfe]) && !self.has_ended;
        if matches!(self.charset, Charset::Unknown) && !is_half_a_mark {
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

    /// `fresh` is where the text that has not been looked at yet starts.
    fn settle_line_ending(&mut self, fresh: usize) {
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

/// Refuses input whose start shows that it is not the lines it is being read as.
pub struct FormatCheck {
    /// What has been read so far. `None` once the matter is settled.
    seen: Option<Vec<u8>>,
    content: Content,
}

impl FormatCheck {
    pub fn new(framing: Framing, content: Content) -> Self {
        Self { seen: framing.is_lines().then(Vec::new), content }
    }

    /// Takes each read in turn. An empty one is the end of the input.
    pub fn check(&mut self, read: &[u8]) -> Result<()> {
        let Some(mut seen) = self.seen.take() else { return Ok(()) };
        // `tar -I 'leaky 2MB/s' -x` adds -d by itself, meaning "decompress".
        if self.content == Content::PresumedLines && read.contains(&0) {
            return Err(Exit::Usage.because(
                "this has NUL bytes, so it is not lines, and dropping parts of it would damage it. \
                 Leave out -d, or say what a record is with --lines, -0 or --chunk. \
                 With tar, use a pipe and not -I, which adds -d",
            ));
        }
        let fresh = &read[..read.len().min(LONGEST_FIRST_LINE - seen.len())];
        let newline = memchr(b'\n', fresh);
        // One byte past the newline is its other half, in UTF-16.
        seen.extend_from_slice(&fresh[..newline.map_or(fresh.len(), |at| fresh.len().min(at + 2))]);
        if newline.is_none() && seen.len() < LONGEST_FIRST_LINE && !read.is_empty() {
            self.seen = Some(seen);
            return Ok(());
        }
        if self.content == Content::JobList && newline.is_some() && is_utf16(&seen) {
            bail!("this job list is UTF-32, or UTF-16 with no byte-order mark. Save it as UTF-8");
        } else if newline.is_some() {
            return Ok(());
        } else if seen.windows(2).any(|pair| pair[0] != 0 && pair[1] == 0) {
            return Err(Exit::Usage.because(
                "this has NUL bytes and no newline, so it would pass as one unpaced line. \
                 For records that end in NUL, add -0, as in `find . -print0 | leaky 5/s -0`",
            ));
        }
        Ok(())
    }
}

fn is_utf16(start: &[u8]) -> bool {
    let every_other_is_nul = |from| start.iter().skip(from).step_by(2).all(|&byte| byte == 0);
    start.len() >= 4 && (every_other_is_nul(0) || every_other_is_nul(1))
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
