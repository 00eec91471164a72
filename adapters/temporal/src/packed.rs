//! Compressed text, so that a day of polls or a batch's rows fit Temporal's limits.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

const BUFFER_BYTES: usize = 4096;
const QUALITY: u32 = 4;
/// 4 MiB, so that a long reply which each poll repeats is stored once.
const WINDOW_BITS: u32 = 22;

/// Brotli in base64, with no line break.
pub(crate) fn pack(bytes: &[u8]) -> io::Result<String> {
    let mut compressed = Vec::new();
    brotli::CompressorReader::new(bytes, BUFFER_BYTES, QUALITY, WINDOW_BITS)
        .read_to_end(&mut compressed)?;
    Ok(BASE64_STANDARD.encode(compressed))
}

pub(crate) fn unpack(text: &str) -> io::Result<String> {
    let compressed = BASE64_STANDARD.decode(text).map_err(io::Error::other)?;
    io::read_to_string(brotli::Decompressor::new(&compressed[..], BUFFER_BYTES))
}

/// A value that travels as packed JSON.
#[derive(Debug, Default)]
pub(crate) struct Packed<T>(pub(crate) T);

impl<T: Serialize> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = serde_json::to_vec(&self.0).map_err(ser::Error::custom)?;
        serializer.serialize_str(&pack(&json).map_err(ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let json = unpack(&String::deserialize(field)?).map_err(de::Error::custom)?;
        (serde_json::from_str(&json).map(Self)).map_err(de::Error::custom)
    }
}
