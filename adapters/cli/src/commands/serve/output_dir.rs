//! The one directory that served calls may write to, and the files they have saved in it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stepgraph_live::internal::{check_inside, join_inside};
use url::Url;

use crate::error::Error;
use crate::input;

pub(super) struct OutputDir {
    root: PathBuf,
    /// By URI. Nothing else can be read.
    saved: RefCell<BTreeMap<String, PathBuf>>,
}

impl OutputDir {
    pub(super) fn create(path: &Path) -> Result<Self, Error> {
        let root = fs::create_dir_all(path).and_then(|()| fs::canonicalize(path));
        let root = root.map_err(|cause| {
            Error::invalid(format!("cannot use {} for output: {cause}", path.display()))
                .advise("give --output-dir a directory that can be written")
        })?;
        Ok(Self {
            root,
            saved: RefCell::default(),
        })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// The absolute form of a caller's output, which a resume finds from any working directory.
    pub(super) fn resolve(&self, output: &str) -> Result<String, String> {
        let mut path = join_inside(&self.root, output.as_ref())?;
        if output.ends_with('/') {
            path.push("");
        }
        let path = path.into_os_string().into_string();
        path.map_err(|_| "the output directory's path is not UTF-8".to_owned())
    }

    /// Makes a saved file readable, and gives its description as a resource.
    pub(super) fn publish(&self, path: &str) -> Option<Value> {
        let resource = self.describe(path.as_ref())?;
        let uri = resource["uri"].as_str()?.to_owned();
        self.saved.borrow_mut().insert(uri, path.into());
        Some(resource)
    }

    pub(super) fn resources(&self) -> Vec<Value> {
        let saved = self.saved.borrow();
        saved
            .values()
            .filter_map(|path| self.describe(path))
            .collect()
    }

    pub(super) async fn read(&self, uri: &str) -> Result<Value, String> {
        let path = self.saved.borrow().get(uri).cloned();
        let path = path.ok_or_else(|| format!("no call has saved {uri}; see `resources/list`"))?;
        let file = check_inside(&self.root, &path)?;
        let bytes = smol::unblock(move || input::read_file(&file)).await;
        let bytes = bytes.map_err(|cause| format!("cannot send {uri}: {cause}"))?;
        let (key, body) = match String::from_utf8(bytes) {
            Ok(text) => ("text", text),
            Err(binary) => ("blob", BASE64_STANDARD.encode(binary.into_bytes())),
        };
        Ok(json!({"uri": uri, "mimeType": media_type(&path), key: body}))
    }

    fn describe(&self, path: &Path) -> Option<Value> {
        let file = check_inside(&self.root, path).ok()?;
        Some(json!({
            "uri": Url::from_file_path(&file).ok()?.as_str(),
            "name": file.file_name()?.to_string_lossy(),
            "mimeType": media_type(&file),
            "size": fs::metadata(&file).ok()?.len(),
        }))
    }
}

fn media_type(path: &Path) -> String {
    mime_guess::from_path(path)
        .first_or_octet_stream()
        .to_string()
}
