//! `--jq`. A filter can overflow the stack, exhaust memory or never end, so it runs in a child
//! process, whose death is only a failure of the filter.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{self, Command, ExitCode, Stdio};
use std::{env, thread};

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars};
use jaq_json::Val;
use serde_json::Value;
use smol::Async;
use smol::io::{AsyncReadExt, AsyncWriteExt};
use stepgraph_engine::FailureKind;

use crate::error::Error;
use crate::terminal::signals::Signals;

/// The child's first argument. It is no subcommand, since completions list even hidden ones.
const CHILD_FLAG: &str = "--internal-jq";
/// How much a filter's outputs may exceed eight times its input.
const OUTPUT_ALLOWANCE: usize = 64 << 20;

/// A filter that compiles.
pub(super) struct Filter(String);

impl Filter {
    pub(super) fn compile(code: &str) -> Result<Self, Error> {
        Compiled::new(code).map(|_| Self(code.to_owned()))
    }

    /// Values cross as text, which keeps every digit of a number.
    pub(super) fn run(&self, input: &Value) -> Result<Vec<Value>, Error> {
        let signals = Signals::listen()?;
        let cannot_run = |cause: io::Error| failed(format_args!("it cannot be run: {cause}"));
        let (mut child, mut socket) = self.start().map_err(cannot_run)?;
        let mut text = String::new();
        let exchanged = smol::block_on(signals.interruptible(async {
            socket.write_all(format!("{input}\n").as_bytes()).await?;
            socket.read_to_string(&mut text).await
        }));
        drop(socket);
        let status = child.wait().map_err(cannot_run)?;
        match (exchanged?, status.code()) {
            (Ok(_), Some(0)) => text.lines().map(parse).collect(),
            (Ok(_), Some(1)) => Err(failed(text)),
            _ => Err(failed(format_args!(
                "it crashed ({status}), as endless recursion or a huge value makes it do"
            ))),
        }
    }

    fn start(&self) -> io::Result<(process::Child, Async<UnixStream>)> {
        // This path still works after an upgrade has replaced the file during a long run.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            env::current_exe()?
        };
        let (ours, theirs) = UnixStream::pair()?;
        let socket = Async::new(ours)?;
        let child = Command::new(program)
            .args([CHILD_FLAG, &self.0])
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        Ok((child, socket))
    }
}

fn parse(output: &str) -> Result<Value, Error> {
    serde_json::from_str(output).map_err(|_| failed(format_args!("{output} is not JSON")))
}

/// If this process is a filter's child, prints its outputs, or with exit 1 why there are none.
pub(crate) fn run_if_child() -> Option<ExitCode> {
    let mut args = env::args_os().skip(1);
    args.next().filter(|first| first == CHILD_FLAG)?;
    let filter = Compiled::new(args.next()?.to_str()?).ok()?;
    let input = io::stdin().lines().next()?.ok()?;
    // An endless filter must end when the parent closes the socket.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(2);
    });
    let (text, code) = match filter.run(&input) {
        Ok(outputs) => (outputs, 0),
        Err(cause) => (cause, 1),
    };
    let mut stdout = io::stdout();
    let written = stdout.write_all(text.as_bytes()).and(stdout.flush());
    Some(written.map_or(2, |()| code).into())
}

struct Compiled(jaq_core::Filter<JustLut<Val>>);

impl Compiled {
    fn new(code: &str) -> Result<Self, Error> {
        let refuse = |problem: Option<String>| {
            let problem = problem.unwrap_or_default();
            Error::invalid(format!("--jq `{code}` is not a valid filter: {problem}"))
                .advise("correct the filter; nothing was sent")
        };
        let definitions = (jaq_core::defs().chain(jaq_std::defs())).chain(jaq_json::defs());
        let additions = load::parse(include_str!("additions.jq"), |parser| parser.defs());
        let definitions = definitions.chain(additions.unwrap_or_default());
        let functions = (jaq_core::funs().chain(jaq_std::funs())).chain(jaq_json::funs());
        let arena = Arena::default();
        let modules = Loader::new(definitions)
            .load(&arena, File { code, path: () })
            .map_err(|errors| refuse(errors.first().and_then(|(_, error)| explain(error))))?;
        let compiled = Compiler::default()
            .with_funs(functions)
            .with_global_vars(["$ENV"])
            .compile(modules);
        compiled.map(Self).map_err(|errors| {
            let first = errors.iter().flat_map(|(_, names)| names).next();
            refuse(first.map(|(name, kind)| format!("there is no {} `{name}`", kind.as_str())))
        })
    }

    /// One line for each output.
    fn run(&self, input: &str) -> Result<String, String> {
        let limit = input
            .len()
            .saturating_mul(8)
            .saturating_add(OUTPUT_ALLOWANCE);
        let input = jaq_json::read::parse_single(input.as_bytes());
        let input = input.map_err(|cause| cause.to_string())?;
        let text = |word: OsString| Val::from(word.to_string_lossy().into_owned());
        let variables = env::vars_os().map(|(name, value)| (text(name), text(value)));
        let variables = Vars::new([Val::obj(variables.collect())]);
        let context = Ctx::<JustLut<Val>>::new(&self.0.lut, variables);
        let mut outputs = String::new();
        for output in self.0.id.run((context, input)) {
            match output.map_err(|exception| exception.get_err()) {
                Ok(output) => outputs.extend([&output.to_string(), "\n"]),
                Err(Ok(error)) => return Err(error.to_string()),
                Err(Err(halt)) => match halt.get_halt() {
                    Ok(0) => break,
                    _ => return Err("it halted with an error".into()),
                },
            }
            if outputs.len() > limit {
                return Err(format!("it gave more than {} MiB", limit >> 20));
            }
        }
        Ok(outputs)
    }
}

fn failed(cause: impl Display) -> Error {
    Error::new(FailureKind::Failed, format!("--jq failed: {cause}"))
        .advise("check the filter against the result above")
}

fn explain(error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(errors) => return errors.first().map(|(_, cause)| cause.clone()),
        load::Error::Lex(errors) => errors.first().map(|(what, at)| (what.as_str(), *at))?,
        load::Error::Parse(errors) => errors.first().map(|(what, at)| (what.as_str(), *at))?,
    };
    Some(match found {
        "" => format!("expected {expected} at its end"),
        found => format!("expected {expected} at `{found}`"),
    })
}
