//! A bare MCP client on a child's standard streams.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, thread};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Exited, Running, Sandbox};

pub(crate) struct Client {
    process: Running,
    input: io::PipeWriter,
    output: Receiver<Value>,
    last_id: u64,
    /// What arrived while the answer to another request was awaited.
    pub(super) others: Vec<Value>,
}

impl Client {
    /// Starts the binary without sending anything.
    pub(super) fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        Self::spawn(sandbox.command(args))
    }

    pub(super) fn spawn(mut command: Command) -> Self {
        let (stdin, input) = io::pipe().unwrap();
        let (replies, stdout) = io::pipe().unwrap();
        let process = Running::start_with(&mut command, |command| {
            command.stdin(stdin).stdout(stdout);
        });
        let (sender, output) = mpsc::channel();
        thread::spawn(move || {
            (BufReader::new(replies).lines())
                .try_for_each(|line| sender.send(serde_json::from_str(&line.unwrap()).unwrap()))
        });
        Self {
            process,
            input,
            output,
            last_id: 0,
            others: Vec::new(),
        }
    }

    /// Starts the binary and sends `initialize`.
    pub(crate) fn connect(sandbox: &Sandbox, args: &[&str]) -> Self {
        let mut client = Self::start(sandbox, args);
        client.initialize("2025-11-25");
        client
    }

    /// Serves `e.json`, with `files` as the output directory.
    pub(crate) fn serving(sandbox: &Sandbox) -> Self {
        Self::connect(sandbox, &["serve", "--output-dir", "files", "e.json"])
    }

    pub(super) fn initialize(&mut self, revision: &str) -> Value {
        self.request("initialize", json!({"protocolVersion": revision}))["result"].take()
    }

    pub(super) fn write(&mut self, line: impl AsRef<[u8]>) {
        self.input
            .write_all(&[line.as_ref(), b"\n"].concat())
            .unwrap();
    }

    /// Sends a request and gives its id.
    pub(super) fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.write(request.to_string());
        self.last_id
    }

    #[track_caller]
    pub(super) fn receive(&mut self) -> Value {
        self.output.recv_timeout(Duration::from_secs(180)).unwrap()
    }

    #[track_caller]
    pub(super) fn answer(&mut self, id: u64) -> Value {
        if let Some(index) = self.others.iter().position(|message| message["id"] == id) {
            return self.others.remove(index);
        }
        loop {
            match self.receive() {
                message if message["id"] == id => return message,
                message => self.others.push(message),
            }
        }
    }

    #[track_caller]
    pub(super) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer(id)
    }

    pub(super) fn begin_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The result of a call that must succeed.
    #[track_caller]
    pub(crate) fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin_call(tool, arguments);
        let mut answer = self.answer(id);
        assert_eq!(answer["result"]["isError"], false, "{answer}");
        answer["result"].take()
    }

    /// The text of a call that must fail.
    #[track_caller]
    pub(crate) fn refusal(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.begin_call(tool, arguments);
        failure_text(&self.answer(id))
    }

    pub(crate) fn tools(&mut self) -> Vec<Value> {
        serde_json::from_value(self.request("tools/list", json!({}))["result"]["tools"].take())
            .unwrap()
    }

    /// Ends the input. Gives the process and the messages that nobody took.
    pub(crate) fn close(mut self) -> (Exited, Vec<Value>) {
        drop(self.input);
        let ran = self.process.finish();
        self.others.extend(self.output);
        (ran, self.others)
    }

    pub(super) fn cancel(&mut self, id: u64) {
        let cancel = json!({"method": "notifications/cancelled", "params": {"requestId": id}});
        self.write(cancel.to_string());
        // The answer shows that the cancellation has been read.
        self.request("ping", json!({}));
    }

    /// Ends the input, and leaves the process running.
    pub(super) fn disconnect(self) -> Running {
        self.process
    }

    pub(super) fn process(&self) -> &Running {
        &self.process
    }

    pub(super) fn stop(self, signal: Signal) -> Exited {
        self.process.stop(signal)
    }
}

#[track_caller]
pub(super) fn failure_text(answer: &Value) -> String {
    assert_eq!(answer["result"]["isError"], true, "{answer}");
    answer["result"]["content"][0]["text"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[track_caller]
pub(super) fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text}");
}
