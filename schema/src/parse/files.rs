//! Download and save steps.

use serde_json::Value;

use super::http::is_path;
use super::{Parser, all};
use crate::command::UNNAMED_SERVER;
use crate::flags::FlagKind;
use crate::json::{Entry, Fields, Node};
use crate::model::{Algorithm, Download, Save, SaveAs, Template, is_web_url};
use crate::servers::is_header_name;
use crate::text::quoted;

const FORMATS: [(&str, SaveAs); 5] = [
    ("json", SaveAs::Json),
    ("jsonl", SaveAs::JsonLines),
    ("text", SaveAs::Text),
    ("base64", SaveAs::Base64),
    ("block", SaveAs::Block),
];

impl Parser<'_> {
    pub(super) fn download(&mut self, fields: &Fields<'_>) -> Option<Download> {
        let output_flag = fields
            .filled("outputFlag")
            .and_then(|node| self.output_flag(node));
        let filename = fields
            .filled("filename")
            .and_then(|node| self.line_of_text(node));
        let headers = self.headers(fields);
        let checksum = self.checksum(fields);
        let sends_credentials = fields.filled("server").is_some();
        self.api_downloads
            .extend(sends_credentials.then(|| fields.node.place()));
        let (node, url) = match (fields.get("url"), fields.filled("downloadURLField")) {
            (Some(node), Some(_)) if !node.is_blank() => {
                let message = "a download has `url` or `downloadURLField`, not both";
                return self.report.fail(node, message, "remove one of them");
            }
            (Some(node), None) => (node, self.url_template(node)?),
            _ => {
                let node = fields.get("downloadURLField");
                let node = node.or_else(|| fields.require("url", self.report))?;
                (node, self.link(node)?)
            }
        };
        let has_call_url = fields.filled("downloadURLField").is_none();
        let api = match sends_credentials || (has_call_url && is_path(&url)) {
            true => self.api(fields, node, &url)?,
            false => None,
        };
        Some(Download {
            url,
            has_call_url,
            api,
            sends_credentials,
            checksum,
            output_flag,
            filename,
            headers: headers?,
        })
    }

    fn checksum(&mut self, fields: &Fields<'_>) -> Option<(Algorithm, Template)> {
        let mut written = [Algorithm::Sha256, Algorithm::Md5]
            .into_iter()
            .filter_map(|algorithm| Some((algorithm, fields.filled(algorithm.name())?)));
        let (algorithm, node) = written.next()?;
        if let Some((_, second)) = written.next() {
            let message = "a download has one checksum";
            return self.report.fail(second, message, "keep `sha256`");
        }
        Some((algorithm, self.line_of_text(node)?))
    }

    pub(super) fn headers(&mut self, fields: &Fields<'_>) -> Option<Vec<(String, Template)>> {
        let entries = fields.map("headers", self.report);
        all(entries.into_iter().map(|entry| self.header(entry)))
    }

    pub(super) fn save(&mut self, fields: &Fields<'_>) -> Option<Save> {
        let output_flag = fields.require("outputFlag", self.report);
        let output_flag = output_flag.and_then(|node| self.output_flag(node));
        let filename = fields
            .filled("filename")
            .and_then(|node| self.line_of_text(node));
        let format = fields
            .filled("as")
            .and_then(|node| node.choice(&FORMATS, self.report));
        let value = fields.require("value", self.report)?;
        let first_call = self
            .calls
            .first()
            .and_then(|call| call.node().get_word("server"));
        let fallback = || first_call.as_deref().unwrap_or(UNNAMED_SERVER).into();
        Some(Save {
            server: self.defaults.server.clone().unwrap_or_else(fallback),
            value: self.template(value)?,
            output_flag: output_flag?,
            filename,
            format: format.unwrap_or(SaveAs::Json),
        })
    }

    fn link(&mut self, node: Node<'_>) -> Option<Template> {
        match self.line_of_text(node)? {
            Template::Literal(value) if !value.as_str().is_some_and(is_web_url) => {
                let help = "to read it from a reply, write it like \"$step.1.content.downloadUrl\"";
                self.report.fail(
                    node,
                    "this is neither a reference nor an http or https URL",
                    help,
                )
            }
            url => Some(url),
        }
    }

    /// A template that can give text without line breaks.
    pub(super) fn line_of_text(&mut self, node: Node<'_>) -> Option<Template> {
        match self.template(node)? {
            Template::Literal(Value::String(text)) if text.contains(['\r', '\n', '\0']) => self
                .report
                .fail(node, "this text has a line break or a NUL", "remove it"),
            Template::Literal(Value::Null | Value::Array(_) | Value::Object(_))
            | Template::List(_)
            | Template::Object(_) => node.expected("text", self.report),
            template => Some(template),
        }
    }

    fn header(&mut self, entry: Entry<'_>) -> Option<(String, Template)> {
        let value = self.line_of_text(entry.value);
        if !is_header_name(&entry.name) {
            let message = format!("{} is not a header name", quoted(&entry.name));
            return self
                .report
                .fail(entry.key, message, "use letters, digits and `-`");
        }
        self.warn_of_variable(entry.value);
        Some((entry.name.into_owned(), value?))
    }

    pub(super) fn warn_of_variable(&mut self, node: Node<'_>) {
        let variable = |text: &str| text.starts_with(|letter: char| letter.is_ascii_uppercase());
        if node.raw().split("${").skip(1).any(variable) {
            self.report
                .run_warning(node, "environment variables are not expanded in a step")
                .help("declare a secret flag with `envDefault`, and write `${flag.NAME}`; or put it in the API's declaration");
        }
    }

    fn output_flag(&mut self, node: Node<'_>) -> Option<String> {
        let written = node.text(self.report)?;
        let name = written.trim().trim_start_matches("$flag.");
        let Some(flag) = self.flags.named_mut(name) else {
            self.report_unknown_flag(node, name);
            return None;
        };
        flag.output = true;
        if flag.kind == FlagKind::Text {
            return Some(flag.name.clone());
        }
        let message = format!("the flag {} cannot hold a path", quoted(name));
        self.report
            .fail(node, message, "give it the type \"string\"")
    }
}
