//! Finds the end of a chunked body. hyper does the decoding and validation.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chunks {
    /// In a chunk's size, with the value so far.
    Size(u64),
    /// In the rest of the size line.
    Extension(u64),
    /// The bytes left in a chunk, including its CRLF.
    Data(u64),
    /// At the start of a trailer, or of the empty line that ends the body.
    TrailerStart,
    Trailer,
    AfterTrailer,
    AfterEmptyLine,
    Ended,
}

impl Chunks {
    /// Returns how many of `bytes` belong to the body, or `None` if its end cannot be told.
    pub fn advance(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut position = 0;
        while position < bytes.len() && *self != Self::Ended {
            if let Self::Data(left) = *self {
                let length = left.min((bytes.len() - position) as u64);
                position += length as usize;
                *self = if length == left { Self::Size(0) } else { Self::Data(left - length) };
            } else {
                *self = self.after(bytes[position])?;
                position += 1;
            }
        }
        Some(position)
    }

    fn after(self, byte: u8) -> Option<Self> {
        Some(match (self, byte) {
            (Self::Size(size), _) => match char::from(byte).to_digit(16) {
                Some(digit) => Self::Size(size.checked_mul(16)? + u64::from(digit)),
                None => Self::Extension(size).after(byte)?,
            },
            (Self::Extension(0), b'\n') | (Self::AfterTrailer, b'\n') => Self::TrailerStart,
            (Self::Extension(size), b'\n') => Self::Data(size.checked_add(2)?),
            (Self::Extension(_), _) => self,
            (Self::TrailerStart, b'\r') => Self::AfterEmptyLine,
            (Self::Trailer, b'\r') => Self::AfterTrailer,
            (Self::AfterEmptyLine, b'\n') => Self::Ended,
            // Parsers disagree on whether a bare line feed ends a trailer.
            (Self::TrailerStart | Self::Trailer, b'\n') => return None,
            (Self::TrailerStart | Self::Trailer, _) => Self::Trailer,
            (Self::AfterTrailer | Self::AfterEmptyLine | Self::Data(_) | Self::Ended, _) => {
                return None;
            }
        })
    }
}
