//! The client that the official MCP conformance suite drives: see `.ci/conformance`.
//!
//! It only chooses which tools to call. Everything on the wire is `LiveTransport`'s own doing,
//! with the revision detected as in any run.

use std::env;
use std::error::Error;

use serde_json::{Map, Value, json};
use stepgraph_engine::{Progress, Request, Transport};
use stepgraph_live::{Answer, Elicitation, LiveTransport};
use stepgraph_schema::Server;

const SERVER: &str = "suite";

fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).ok_or("usage: conformance URL")?;
    let scenario = env::var("MCP_CONFORMANCE_SCENARIO")?;
    let transport = LiveTransport::new()
        .server(SERVER, Server::http(url))
        .on_elicit(|question| async move { answer(&question) });
    smol::block_on(async {
        let outcome = play(&transport, &scenario).await;
        transport.close().await;
        outcome
    })
}

async fn play(transport: &LiveTransport, scenario: &str) -> Result<(), Box<dyn Error>> {
    let tools = transport.list_tools(SERVER).await?.tools;
    for (tool, arguments) in calls(scenario, &tools)? {
        let request = Request::call(SERVER, &tool, arguments);
        transport.send(request, Progress::new(drop)).await?;
    }
    Ok(())
}

fn calls(scenario: &str, tools: &[Value]) -> Result<Vec<(String, Value)>, Box<dyn Error>> {
    let name = |tool: &Value| tool["name"].as_str().unwrap_or_default().to_owned();
    let every_tool = |arguments: Value| tools.iter().map(move |t| (name(t), arguments.clone()));
    Ok(match scenario {
        "initialize" | "request-metadata" | "json-schema-ref-no-deref" => Vec::new(),
        "tools_call" => vec![("add_numbers".into(), json!({"a": 2, "b": 3}))],
        "json-schema-2020-12-preservation" => {
            let mut tools = tools.iter();
            let source = tools.find(|tool| name(tool) == "json_schema_2020_12_tool");
            let schema = &source.ok_or("the tool is not listed")?["inputSchema"];
            vec![("json_schema_echo".into(), json!({"schema": schema}))]
        }
        "http-custom-headers" => {
            let context: Value = serde_json::from_str(&env::var("MCP_CONFORMANCE_CONTEXT")?)?;
            let calls = context["toolCalls"].as_array().into_iter().flatten();
            calls.map(|c| (name(c), c["arguments"].clone())).collect()
        }
        // Calling all that are listed shows that the invalid ones are not.
        "http-invalid-tool-headers" => every_tool(json!({"region": "north"})).collect(),
        _ => every_tool(json!({})).collect(),
    })
}

/// A user who confirms when asked to, and otherwise leaves the form as it is.
fn answer(question: &Elicitation) -> Answer {
    if question.schema["properties"]["confirmed"].is_null() {
        return question.default_answer();
    }
    Answer::Accept(Map::from_iter([("confirmed".into(), true.into())]))
}
