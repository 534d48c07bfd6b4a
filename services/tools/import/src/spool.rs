//! Buffers values in a temporary file, so that memory does not grow with their number. The file has
//! no name, so it disappears when the process ends. Its format is private to the process.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    marker::PhantomData,
};

use crate::error::Error;

const BUFFER_BYTES: usize = 128 << 10;

/// The writing end of a spool.
pub(crate) struct Spool<T> {
    file: BufWriter<File>,
    encoded: Vec<u8>,
    count: u64,
    values: PhantomData<T>,
}

/// The reading end of a spool, which returns the values in the order in which they were written.
pub(crate) struct SpoolReader<T> {
    file: BufReader<File>,
    encoded: Vec<u8>,
    /// The total number of values.
    pub(crate) count: u64,
    /// The number of values that have been read.
    pub(crate) taken: u64,
    /// The value that was put back, which is the next one to be returned.
    unread: Option<T>,
}

impl<T: Spooled> Spool<T> {
    pub(crate) fn new() -> Result<Self, Error> {
        let file = tempfile::tempfile().map_err(Error::Scratch)?;
        let file = BufWriter::with_capacity(BUFFER_BYTES, file);
        Ok(Self { file, encoded: Vec::new(), count: 0, values: PhantomData })
    }

    pub(crate) fn push(&mut self, value: &T) -> Result<(), Error> {
        self.count += 1;
        self.encoded.clear();
        value.encode(&mut self.encoded);
        let written = self.file.write_all(&self.encoded.len().to_ne_bytes());
        written.and_then(|()| self.file.write_all(&self.encoded)).map_err(Error::Scratch)
    }

    pub(crate) fn rewind(self) -> Result<SpoolReader<T>, Error> {
        let mut file = self.file.into_inner().map_err(|it| Error::Scratch(it.into_error()))?;
        file.rewind().map_err(Error::Scratch)?;
        let (file, encoded) = (BufReader::with_capacity(BUFFER_BYTES, file), self.encoded);
        Ok(SpoolReader { file, encoded, count: self.count, taken: 0, unread: None })
    }
}

impl<T: Spooled> SpoolReader<T> {
    /// Puts back the value that [`Self::next`] has just returned.
    pub(crate) fn unread(&mut self, value: T) {
        (self.unread, self.taken) = (Some(value), self.taken - 1);
    }

    pub(crate) fn next(&mut self) -> Result<Option<T>, Error> {
        if self.taken == self.count {
            return Ok(None);
        }
        self.taken += 1;
        self.unread.take().map_or_else(|| self.read(), Ok).map(Some).map_err(Error::Scratch)
    }

    fn read(&mut self) -> io::Result<T> {
        let mut length = [0; size_of::<usize>()];
        self.file.read_exact(&mut length)?;
        self.encoded.resize(usize::from_ne_bytes(length), 0);
        self.file.read_exact(&mut self.encoded)?;
        T::decode(&mut &self.encoded[..]).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

/// A value that can be spooled. Most of a row is JSON text, which JSON itself would have to escape.
pub(crate) trait Spooled: Sized {
    fn encode(&self, out: &mut Vec<u8>);
    /// Removes one value from the front of `input`.
    fn decode(input: &mut &[u8]) -> Option<Self>;
}

/// Implements [`Spooled`] for a struct, given all of its fields.
macro_rules! spooled {
    ($name:ident { $($field:tt),* }) => {
        impl $crate::spool::Spooled for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                $($crate::spool::Spooled::encode(&self.$field, out);)*
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::spool::Spooled::decode(input)?),* })
            }
        }
    };
}
pub(crate) use spooled;

/// A number takes one byte for every seven bits.
impl Spooled for u64 {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let bytes = input.split_off(..=input.iter().position(|byte| *byte < 0x80)?)?;
        Some(bytes.iter().rfold(0, |number, byte| number << 7 | Self::from(byte & 0x7f)))
    }
}

impl Spooled for usize {
    fn encode(&self, out: &mut Vec<u8>) {
        (*self as u64).encode(out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        u64::decode(input)?.try_into().ok()
    }
}

impl Spooled for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(*input.split_off_first()? == 1)
    }
}

impl Spooled for String {
    fn encode(&self, out: &mut Vec<u8>) {
        self.len().encode(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let length = usize::decode(input)?;
        str::from_utf8(input.split_off(..length)?).ok().map(Into::into)
    }
}

impl<T: Spooled> Spooled for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        self.iter().for_each(|value| value.encode(out));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(if bool::decode(input)? { Some(T::decode(input)?) } else { None })
    }
}

impl<T: Spooled> Spooled for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.len().encode(out);
        self.iter().for_each(|value| value.encode(out));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let length = usize::decode(input)?;
        let mut values = Self::with_capacity(length.min(input.len()));
        for _ in 0..length {
            values.push(T::decode(input)?);
        }
        Some(values)
    }
}

impl<T: Spooled> Spooled for [T; 2] {
    fn encode(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.encode(out));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some([T::decode(input)?, T::decode(input)?])
    }
}

impl<A: Spooled, B: Spooled> Spooled for (A, B) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some((A::decode(input)?, B::decode(input)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_as_they_were_written() {
        let numbers = [0, 127, 128, 16_384, u64::MAX];
        let text = |number: u64| "\"é\n\0".repeat(number as usize % 50_000);
        let values = numbers.map(|it| (vec![(it, it > 127); 2], [None, Some(text(it))]));
        let mut spool = Spool::new().unwrap();
        values.iter().for_each(|value| spool.push(value).unwrap());
        let mut reader = spool.rewind().unwrap();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| reader.next().unwrap())), values);
    }
}
