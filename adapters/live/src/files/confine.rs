//! Keeps the outputs that a caller from elsewhere names inside one folder.

use std::fs;
use std::path::{Component, Path, PathBuf};

use stepgraph_engine::{FileName, Target};

/// Where the relative `path` leads from `root`, unless that could be outside it.
pub fn join_inside(root: &Path, path: &Path) -> Result<PathBuf, String> {
    let refuse = |reason: &str| {
        let path = path.display();
        Err(format!(
            "`{path}` {reason}, and files must stay inside the output directory"
        ))
    };
    let mut reached = root.to_owned();
    for component in path.components() {
        match component {
            Component::CurDir => continue,
            Component::Normal(name) => reached.push(name),
            Component::ParentDir => return refuse("has `..` in it"),
            Component::RootDir | Component::Prefix(_) => return refuse("is absolute"),
        }
        match fs::symlink_metadata(&reached) {
            Ok(found) if found.is_symlink() => return refuse("goes through a symbolic link"),
            Ok(found) if !found.is_file() && !found.is_dir() => {
                return refuse("is a device, pipe or socket");
            }
            _ => {}
        }
    }
    Ok(reached)
}

/// Checks an absolute path again, since links may have appeared on it.
pub fn check_inside(root: &Path, path: &Path) -> Result<PathBuf, String> {
    join_inside(root, path.strip_prefix(root).unwrap_or(path))
}

/// Refuses a target outside `root`.
pub fn check_target(root: Option<&Path>, target: &Target) -> Result<(), String> {
    let root = root.ok_or("there is no output directory")?;
    let output = check_inside(root, target.output.as_ref())?;
    // Any other name is given only to a new file.
    if matches!(target.name, FileName::Chosen(_)) && output.is_dir() {
        check_inside(root, &output.join(target.file_name(None, None)))?;
    }
    Ok(())
}
