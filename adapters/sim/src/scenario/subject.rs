//! What a scenario runs: a command once, or once for each of its rows.

use std::path::Path;

use stepgraph_engine::StopPolicy;
use stepgraph_schema::json::{Fields, Kind, Node};
use stepgraph_schema::{Diagnostics, Envelope, Host, Inputs, Row, UsageError};

use super::host::{self, ScenarioHost};
use super::verdict::Outcome;
use super::{batch, scalar_text};
use crate::Simulation;
use crate::batch::{Batch, BatchRow};

const CANCEL_CAUSES: [&str; 3] = ["timeout", "interrupt", "failure"];

#[derive(Clone, Debug)]
pub(super) enum Subject {
    Run(Simulation),
    Batch(Batch),
}

impl Subject {
    pub(super) fn simulation(&self) -> &Simulation {
        let (Self::Run(simulation) | Self::Batch(Batch { simulation, .. })) = self;
        simulation
    }
}

pub(super) fn read(
    fields: &Fields<'_>,
    path: &Path,
    report: &mut Diagnostics,
) -> Option<Result<Subject, Box<Outcome>>> {
    let host = ScenarioHost::new(fields, path.parent().unwrap_or(path), report);
    let argv = fields.get("argv").map(|argv| argv.list(report));
    let argv = argv.into_iter().flatten();
    let argv: Vec<String> = argv.filter_map(|item| scalar_text(item, report)).collect();
    let seed = fields.get("seed").and_then(|seed| seed.count(0, report));
    let interrupt = fields.get("interruptAtSec");
    let interrupt = interrupt.and_then(|time| time.seconds(report));
    let (policy, batch_policy) = (
        read_policy(fields, report),
        batch::read_policy(fields, report),
    );
    let rate = fields
        .get("rate")
        .and_then(|rate| batch::read_rate(rate, report));
    let sheet = fields
        .get("rows")
        .map(|rows| batch::read_sheet(rows, fields, &host, report));
    let envelope = match read_envelope(fields.require("envelope", report)?, path, &host, report)? {
        Ok(envelope) => envelope,
        Err(errors) => return Some(Err(Box::new(Outcome::refused(2, errors.to_string())))),
    };
    let configure = |mut simulation: Simulation| {
        simulation.interrupt_at = interrupt;
        simulation.start = host.now().map(|(time, _)| time);
        let servers = simulation.plan.servers();
        let limit_of = |name: &&str| {
            let is_own = servers.len() == 1 || *name == simulation.command.server();
            let rate = rate
                .filter(|_| is_own)
                .or_else(|| envelope.rate_limit(name, &host))?;
            Some((name.to_string(), rate))
        };
        simulation.rates = servers.iter().filter_map(limit_of).collect();
        simulation
            .seed(seed.unwrap_or_default())
            .stop_policy(policy)
    };
    let subject = match sheet {
        None => (envelope.invoke(&argv, &host))
            .map(|call| Subject::Run(configure(Simulation::new(&call.command, call.inputs)))),
        Some(sheet) => envelope.invoke_rows(&argv, sheet?, &host).and_then(|rows| {
            let bind = |row: Row<'_>| {
                let (key, inputs) = (row.key().to_owned(), row.inputs(&host)?);
                Ok(BatchRow { key, inputs })
            };
            Ok(Subject::Batch(Batch {
                simulation: configure(Simulation::new(rows.command(), Inputs::default())),
                rows: rows.iter().map(bind).collect::<Result<_, UsageError>>()?,
                policy: batch_policy,
            }))
        }),
    };
    Some(subject.map_err(|usage| Box::new(Outcome::refused(usage.exit_code(), usage.to_string()))))
}

fn read_policy(fields: &Fields<'_>, report: &mut Diagnostics) -> StopPolicy {
    let choices = CANCEL_CAUSES.map(|name| (name, name));
    let causes = fields
        .get("cancelOn")
        .into_iter()
        .flat_map(Node::one_or_many);
    let causes: Vec<_> = causes
        .filter_map(|cause| cause.choice(&choices, report))
        .collect();
    let mut policy = StopPolicy::default();
    [
        policy.cancel_on_timeout,
        policy.cancel_on_interrupt,
        policy.cancel_on_failure,
    ] = CANCEL_CAUSES.map(|name| causes.contains(&name));
    policy.detach = fields.get("detach").and_then(|flag| flag.boolean(report)) == Some(true);
    policy
}

fn read_envelope(
    node: Node<'_>,
    scenario: &Path,
    host: &ScenarioHost,
    report: &mut Diagnostics,
) -> Option<Result<Envelope, Diagnostics>> {
    // An envelope finds its own files from its name, which already starts with the folder.
    let mut files = host.clone();
    files.folder.clear();
    if node.kind() == Kind::Object {
        let name = format!("{} (its envelope)", scenario.display());
        return Some(node.envelope(&name, &files));
    }
    let (path, bytes) = host::read_named(node, &host.folder, report)?;
    Some(Envelope::parse_with(&path, &bytes, &files))
}
