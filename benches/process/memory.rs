//! Peak memory and processor time of large results, in a run, its replay and its resume.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::measure::{Scratch, print_verdict, time};
use crate::server::Server;
use crate::tools::Tools;

pub(crate) const STDIO_RELAY: &str = "stdio-relay";
const PIECE: usize = 100 << 10;
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Api,
    McpHttp,
    McpStdio,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Pages,
    OneReply,
    Pieces,
}

/// Where a reply has its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Text,
    Structured,
    /// In `structuredContent` and again in a text block, as FastMCP sends them.
    Both,
}

#[derive(Clone, Copy)]
struct Case {
    form: Form,
    protocol: Protocol,
    work: Work,
    /// The data's size, in pieces of 100 KiB.
    pieces: usize,
    has_result: bool,
}

/// `STEPGRAPH_BENCH_DIVISOR` makes the data that many times smaller, for a quick look.
fn divisor() -> usize {
    std::env::var("STEPGRAPH_BENCH_DIVISOR").map_or(1, |text| text.parse().unwrap())
}

pub(crate) fn large_results() {
    let (server, divisor) = (Server::start(Tools::default(), None), divisor());
    for (work, pieces) in [
        (Work::Pages, 1000),
        (Work::OneReply, 1024),
        (Work::Pieces, 2560),
    ] {
        for protocol in [Protocol::Api, Protocol::McpHttp, Protocol::McpStdio] {
            for has_result in [true, false] {
                let pieces = pieces / divisor;
                Case {
                    form: Form::Text,
                    protocol,
                    work,
                    pieces,
                    has_result,
                }
                .measure(&server);
            }
        }
    }
}

pub(crate) fn structured_results() {
    let (server, divisor) = (Server::start(Tools::default(), None), divisor());
    for (work, pieces) in [(Work::Pages, 1000), (Work::OneReply, 1024)] {
        for protocol in [Protocol::McpHttp, Protocol::McpStdio] {
            for form in [Form::Structured, Form::Both] {
                Case {
                    form,
                    protocol,
                    work,
                    pieces: pieces / divisor / form.copies(),
                    has_result: false,
                }
                .measure(&server);
            }
        }
    }
}

impl Form {
    /// How many times the rows are sent.
    fn copies(self) -> usize {
        if self == Self::Both { 2 } else { 1 }
    }
}

impl Case {
    fn measure(self, server: &Server) {
        let (scratch, data) = (
            Scratch::in_memory(),
            (self.pieces * PIECE * self.form.copies()) as f64 / MIB,
        );
        let (peak, seconds) = self.run(&scratch, server);
        let result = if self.has_result { "a" } else { "no" };
        let Self {
            work,
            protocol,
            form,
            ..
        } = self;
        println!(
            "  {work:?}, {protocol:?}, {form:?}, {result} `result`, {data:.0} MiB: peak {peak:.0} MiB, {seconds:.2} s of CPU"
        );
        let mut highest = peak;
        // A journal is the same for both MCP transports.
        if protocol != Protocol::McpStdio {
            let (replay, _) = usage(&scratch, "replay journal");
            remove_last_record(&scratch);
            let (resume, _) = usage(&scratch, "resume journal");
            println!("    replay {replay:.0} MiB, resume {resume:.0} MiB");
            highest = peak.max(replay).max(resume);
        }
        let bound = match work {
            Work::Pages => 16.0 + 2.0 * data,
            Work::OneReply => 16.0 + 4.0 * data,
            Work::Pieces if self.has_result => 40.0,
            // The default result holds every piece.
            Work::Pieces => 16.0 + 2.0 * data,
        };
        print_verdict(&format!("at most {bound:.0} MiB"), highest <= bound);
        if protocol == Protocol::Api && !self.has_result {
            let tenth = Self {
                pieces: self.pieces / 10,
                ..self
            };
            let growth = seconds / tenth.run(&Scratch::in_memory(), server).1;
            println!("    {growth:.1}× the CPU time of a tenth of the data");
            print_verdict("at most 12×", growth <= 12.0);
        }
    }

    /// Runs it, and checks that the rows were saved.
    fn run(self, scratch: &Scratch, server: &Server) -> (f64, f64) {
        scratch.write("job.json", &self.envelope(server));
        let usage = usage(scratch, "run --journal journal job.json job");
        let files = fs::read_dir(scratch.path("out")).unwrap();
        let saved: u64 = files
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum();
        assert!(saved as usize >= self.pieces * PIECE, "{saved} bytes saved");
        usage
    }

    fn envelope(self, server: &Server) -> Value {
        let call = |bytes: usize, pages: usize| {
            let arguments = json!({"bytes": bytes, "pages": pages, "text": self.form != Form::Structured, "structured": self.form != Form::Text});
            match self.protocol {
                Protocol::Api => {
                    json!({"id": "get", "method": "POST", "url": "/rows", "json": arguments, "idempotent": true})
                }
                _ => json!({"id": "get", "tool": "rows", "args": arguments, "idempotent": true}),
            }
        };
        let save =
            |value| json!({"type": "save", "value": value, "as": "jsonl", "outputFlag": "output"});
        let steps = match self.work {
            Work::Pages => {
                let mut pages = call(PIECE, self.pieces);
                pages["paginate"] =
                    json!({"arg": "page", "next": "$reply.next", "items": "$reply.rows"});
                json!([pages, save("$step.get.content")])
            }
            Work::OneReply => json!([call(self.pieces * PIECE, 1), save("$step.get.rows")]),
            Work::Pieces => {
                json!([{"forEach": vec![0; self.pieces], "steps": [call(PIECE, 1), save("$step.get.rows")]}])
            }
        };
        let flags = json!({"output": {"pipelineLocal": true, "default": "out/"}});
        let mut envelope = json!({"toolOverrides": {"job": {"flags": flags, "pipeline": steps}}});
        if self.has_result {
            envelope["toolOverrides"]["job"]["result"] = json!({"folder": "$flag.output"});
        }
        let (kind, endpoint) = match self.protocol {
            Protocol::Api => ("apis", json!({"url": server.origin})),
            Protocol::McpHttp => ("mcpServers", json!({"url": server.url()})),
            Protocol::McpStdio => {
                let program = std::env::current_exe().unwrap();
                (
                    "mcpServers",
                    json!({"command": program, "args": [STDIO_RELAY, server.address.to_string()]}),
                )
            }
        };
        envelope[kind] = json!({"bench": endpoint});
        envelope
    }
}

/// The peak in MiB and the processor's seconds.
fn usage(scratch: &Scratch, words: &str) -> (f64, f64) {
    let mut command = scratch.under(
        "time",
        "--format %M,%U,%S --output usage",
        &scratch.stepgraph(words),
    );
    time(command.stderr(File::create(scratch.path("log")).unwrap()));
    let text = fs::read_to_string(scratch.path("usage")).unwrap();
    let figures: Vec<f64> = text
        .trim()
        .split(',')
        .map(|figure| figure.parse().unwrap())
        .collect();
    (figures[0] / 1024.0, figures[1] + figures[2])
}

/// Leaves the journal as a crash during the last save would.
fn remove_last_record(scratch: &Scratch) {
    let file = File::options()
        .read(true)
        .write(true)
        .open(scratch.path("journal"))
        .unwrap();
    let last = BufReader::new(&file).split(b'\n').last().unwrap().unwrap();
    file.set_len(file.metadata().unwrap().len() - last.len() as u64 - 1)
        .unwrap();
}

/// The [`page`] in a text block, in `structuredContent`, or in both.
pub(crate) fn tool_result(arguments: &Value) -> Value {
    let (page, mut result) = (page(arguments), json!({"content": []}));
    if arguments["structured"] == true {
        result["structuredContent"] = serde_json::from_str(&page).unwrap();
    }
    if arguments["text"] != false {
        result["content"] = json!([{"type": "text", "text": page}]);
    }
    result
}

/// A page of at least `bytes` of rows, which names the next of `pages`.
pub(crate) fn page(arguments: &Value) -> String {
    let number = |name: &str| arguments[name].as_u64().unwrap_or(0) as usize;
    let (page, mut rows) = (number("page"), String::new());
    for id in 0.. {
        if rows.len() >= number("bytes") {
            break;
        }
        let (total, paid) = (id * 7 % 1000, id % 2 == 0);
        write!(rows, r#"{{"id":{id},"page":{page},"name":"customer {id}","email":"c{id}@example.com","total":{total}.25,"paid":{paid}}},"#).unwrap();
    }
    rows.pop();
    let next = json!(Some(page + 1).filter(|next| *next < number("pages")));
    format!(r#"{{"rows":[{rows}],"next":{next}}}"#)
}

/// Passes each line on to the server at `address`. It holds no reply, since GNU time would count
/// a child's peak as its parent's.
pub(crate) fn relay_stdio(address: &str) {
    let mut server = BufReader::new(TcpStream::connect(address).unwrap());
    for line in io::stdin().lines().map(Result::unwrap) {
        let request = format!(
            "POST /mcp HTTP/1.1\r\nContent-Length: {}\r\n\r\n{line}",
            line.len()
        );
        io::Write::write_all(server.get_mut(), request.as_bytes()).unwrap();
        let head = (&mut server).lines().map(Result::unwrap);
        let head: Vec<_> = head.take_while(|header| !header.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|header| header.strip_prefix("Content-Length: "));
        let mut body = (&mut server).take(length.unwrap().parse().unwrap());
        io::copy(&mut body, &mut io::stdout()).unwrap();
        println!();
    }
}
