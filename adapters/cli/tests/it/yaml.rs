//! Envelopes and scenarios in YAML.

use crate::rig::Sandbox;

const ENVELOPE: &str = "
mcpServers:
  demo: {command: '${STEPGRAPH}', args: [demo-server]}
x-poll: &poll
  pollUntilField: status
  pollUntilValue: SUCCESS
  pollIntervalSec: .05
commands:
  export:
    flags: {output: {}}
    pipeline:
      - tool: submit_export_job
        args: {nodeId: NO, polls: 2}  # Norway
      - <<: *poll
        tool: query_export_job
        args: {jobId: $step.0.jobId}
      - type: download
        url: $step.1.downloadUrl
        outputFlag: output
        headers:
          X-Note: hush
";

#[test]
fn a_run_resumes_from_its_journal() {
    let sandbox = Sandbox::new();
    sandbox.write("e.yml", ENVELOPE);
    let line = "run e.yml export --output out/ --poll-interval 60 --detach --journal j";
    sandbox.run(line.split(' ')).exits(75);
    assert!(!sandbox.read("j").contains("hush"));
    sandbox.run(["replay", "j"]).exits(0);
    let resumed = sandbox.run(["resume", "j", "--poll-interval", "0.01"]);
    resumed.exits(0);
    assert_eq!(sandbox.list("out"), ["NO.csv"]);
}

#[test]
fn a_folder_is_searched_for_scenarios_and_other_yaml_is_passed_over() {
    let sandbox = Sandbox::new();
    let scenario = "envelope:
  commands:
    get:
      pipeline: [{tool: t, args: {id: 12345678901234567890123}}]
tools:
  t: [{content: {}}]
expect:
  args: {t: {id: 12345678901234567890123}}
";
    sandbox.write("s.yaml", scenario);
    sandbox.write("e.yaml", ENVELOPE);
    sandbox.write("chart.yml", "a: {{ .Values.a }}\n---\nmode: 0644\n");
    sandbox.write("probe.yaml", "expect: 200\n");
    sandbox.run(["test", "."]).exits(0).prints("1 passed");

    sandbox.write("s.yaml", scenario.replace("tool: t", "tool: t, afetr: []"));
    sandbox.run(["test", "."]).exits(1).prints(":4:28");
    sandbox.write("s.yaml", format!("{scenario}seed: 007\n"));
    sandbox.run(["test", "."]).exits(2).says("s.yaml:9:7");
}
