//! Turning a value into the bytes of a file.

use std::io::{self, Write};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use stepgraph_schema::model::SaveAs;

use crate::eval::{LazyJson, excerpt, text_of};

const STEM: &str = "result";

pub(super) struct Payload {
    pub(super) content: Content,
    /// For a file that the step does not name.
    pub(super) name: String,
}

pub(super) enum Content {
    Bytes(Arc<[u8]>),
    /// The URI of a `resource_link`.
    Link(String),
}

pub(super) fn payload(json: &LazyJson, format: SaveAs) -> Result<Payload, String> {
    let (bytes, extension) = match format {
        SaveAs::Block => return block(&json.parse()),
        SaveAs::Json => (written(|out| writeln!(out, "{json:#}"))?, "json"),
        SaveAs::JsonLines => (written(|mut out| json.write_lines(&mut out))?, "jsonl"),
        SaveAs::Text => return text(&json.parse()),
        SaveAs::Base64 => (decode(&json.parse())?.into(), "bin"),
    };
    Ok(Payload {
        content: Content::Bytes(bytes),
        name: format!("{STEM}.{extension}"),
    })
}

fn text(value: &Value) -> Result<Payload, String> {
    if value.is_null() {
        return Err("`value` is null, not text".into());
    }
    Ok(Payload {
        content: Content::Bytes(text_of(value).as_bytes().into()),
        name: format!("{STEM}.txt"),
    })
}

/// What `write` writes. It is measured first, since an `Arc` made of a `Vec` is a second copy.
fn written(write: impl Fn(&mut dyn Write) -> io::Result<()>) -> Result<Arc<[u8]>, String> {
    struct Counter(usize);

    impl Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let failed = |error| format!("`value` cannot be written: {error}");
    let mut length = Counter(0);
    write(&mut length).map_err(failed)?;
    let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, length.0).collect();
    write(&mut Arc::make_mut(&mut bytes)).map_err(failed)?;
    Ok(bytes)
}

/// The content of `uri` in a `resources/read` result.
pub(super) fn resource(result: &Value, uri: &str) -> Result<Vec<u8>, String> {
    let contents = result["contents"].as_array().map_or(&[][..], Vec::as_slice);
    let mut named = contents.iter().filter(|content| content["uri"] == uri);
    match (contents, named.next(), named.next()) {
        ([only], ..) | (_, Some(only), None) => embedded(only),
        _ => Err(format!(
            "the resource {} has {} contents, not one",
            excerpt(uri, 200),
            contents.len()
        )),
    }
}

fn block(block: &Value) -> Result<Payload, String> {
    let (content, described) = match (block["type"].as_str(), block) {
        (Some("text"), _) => return text(&block["text"]),
        (Some("image" | "audio"), _) => (Content::Bytes(decode(&block["data"])?.into()), block),
        (Some("resource"), _) => (
            Content::Bytes(embedded(&block["resource"])?.into()),
            &block["resource"],
        ),
        (Some("resource_link"), _) if let Some(uri) = block["uri"].as_str() => {
            (Content::Link(uri.into()), block)
        }
        (_, Value::Array(blocks)) if let [only @ Value::Object(_)] = blocks.as_slice() => {
            return self::block(only);
        }
        (_, Value::Array(blocks)) => {
            return Err(format!(
                "`value` gives {} blocks; pick one, or save each with `forEach`",
                blocks.len()
            ));
        }
        _ => {
            return Err(format!(
                "`value` is not an MCP content block: {}",
                excerpt(&block.to_string(), 200)
            ));
        }
    };
    Ok(Payload {
        content,
        name: name_of(described),
    })
}

fn embedded(resource: &Value) -> Result<Vec<u8>, String> {
    match resource["text"].as_str() {
        Some(text) => Ok(text.into()),
        None => decode(&resource["blob"]),
    }
}

/// The block's name or the end of its URI, with the extension of its media type if it has none.
fn name_of(described: &Value) -> String {
    let from_uri = described["uri"]
        .as_str()
        .and_then(|uri| uri.split(['?', '#']).next()?.rsplit('/').next());
    let from_uri = from_uri.map(|segment| percent_decode_str(segment).decode_utf8_lossy());
    let names = [described["name"].as_str(), from_uri.as_deref()];
    let name = names
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty())
        .unwrap_or(STEM);
    match described["mimeType"].as_str().and_then(mime2ext::mime2ext) {
        Some(extension) if !name.contains('.') => format!("{name}.{extension}"),
        _ => name.to_owned(),
    }
}

/// Takes either alphabet, line breaks, and a `data:` prefix.
fn decode(value: &Value) -> Result<Vec<u8>, String> {
    let text = value.as_str().ok_or_else(|| {
        format!(
            "base64 text was expected, not {}",
            excerpt(&value.to_string(), 200)
        )
    })?;
    let digits = text
        .split_once(";base64,")
        .map_or(text, |(_, digits)| digits);
    let standard = digits
        .bytes()
        .filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=')
        .map(|byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        });
    let decoded = STANDARD_NO_PAD.decode(standard.collect::<Vec<u8>>());
    decoded.map_err(|error| format!("\"{}\" is not base64: {error}", excerpt(text, 60)))
}
