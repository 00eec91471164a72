//! Turns a generated tool call and its replies into those of an HTTP call.

use serde_json::{Value, json};

fn arguments_field(method: &str) -> &'static str {
    if method == "GET" { "query" } else { "json" }
}

/// With `in_url`, the job's id goes in the path, and the pages after the first have URLs.
pub(super) fn convert_call(call: &mut Value, method: &str, in_url: bool) {
    let fields = call.as_object_mut().unwrap();
    let (tool, args) = (
        fields.remove("tool").unwrap(),
        fields.remove("args").unwrap(),
    );
    let mut url = format!("/{}", tool.as_str().unwrap());
    let reference = args["from"]
        .as_str()
        .and_then(|from| from.strip_prefix('$'));
    if let Some(reference) = reference.filter(|_| in_url) {
        url += &format!("/${{{reference}}}");
    }
    if let Some(Value::Object(paginate)) = fields.get_mut("paginate")
        && in_url
        && paginate.contains_key("next")
    {
        paginate.remove("arg");
    }
    call["method"] = json!(method);
    call["url"] = json!(url);
    call[arguments_field(method)] = args;
}

pub(super) fn convert_reply(reply: &mut Value, method: &str, is_nested: bool) {
    let quoted = format!("${{args.{}.", arguments_field(method));
    *reply = serde_json::from_str(&reply.to_string().replace("${args.", &quoted)).unwrap();
    let fields = reply.as_object_mut().unwrap();
    if !is_nested {
        fields.remove("args");
    }
    if fields.remove("isError").is_some() {
        fields.insert("http".into(), json!(422));
    } else if fields.remove("rpcError").is_some() {
        fields.insert("http".into(), json!(404));
        fields.insert("redirected".into(), json!(true));
    } else if reply["content"]["status"]
        .as_str()
        .is_some_and(|status| status.starts_with("running"))
    {
        reply["retryAfterSec"] = json!(1);
    }
}
