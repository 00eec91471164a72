//! Links the binary so that a short run touches less of it. docs/performance.md has the figures.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    if variable("CARGO_CFG_TARGET_OS") != "linux" || variable("HOST") != variable("TARGET") {
        return;
    }
    let layout = Path::new(&variable("CARGO_MANIFEST_DIR")).join("layout.ld");
    let options = [
        format!("-T{}", layout.display()),
        "-Wl,-z,pack-relative-relocs".to_owned(),
    ];
    for option in options {
        if links_and_runs(&option) == Some(true) {
            println!("cargo::rustc-link-arg-bins={option}");
        }
    }
}

/// Not every linker reads the layout, and glibc loads packed relocations only from 2.36 on.
fn links_and_runs(option: &str) -> Option<bool> {
    let program = PathBuf::from(env::var_os("OUT_DIR")?).join("probe");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}").ok()?;
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc
        .args(flags.split_terminator('\x1f'))
        .args(linker)
        .arg(format!("-Clink-arg={option}"))
        .args([&source, Path::new("-o"), &program]);
    Some(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}

fn succeeds(command: &mut Command) -> bool {
    let status = command.stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}
