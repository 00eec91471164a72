//! Help, completions and bad command lines.

use crate::rig::Sandbox;

#[test]
fn help_goes_to_stdout_and_a_typo_to_stderr() {
    let sandbox = Sandbox::new();
    sandbox.run(["--help"]).exits(0).prints("completions");
    let typo = sandbox.run(["completoins"]).exits(2).says("'completions'");
    assert_eq!(typo.stdout, "");
}

#[test]
fn each_subcommands_help_starts_as_the_list_describes_it() {
    let sandbox = Sandbox::new();
    let list = sandbox.run(["--help"]).exits(0).stdout;
    let entries: Vec<_> = (list
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split_once("  ")))
    .filter(|(name, _)| name.starts_with(char::is_alphabetic) && *name != "help")
    .collect();
    assert!(entries.len() >= 14, "{list}");
    for (name, summary) in entries {
        let help = sandbox.run([name, "--help"]).exits(0).stdout;
        assert!(help.starts_with(summary.trim()), "{name}: {help}");
    }
}

#[cfg(not(feature = "temporal"))]
#[test]
fn without_the_feature_each_use_of_temporal_says_how_to_get_it() {
    let sandbox = Sandbox::new();
    sandbox.write("e.json", r#"{"commands": {"job": {}}}"#);
    for line in [
        "worker --temporal localhost:7233 e.json",
        "batch --temporal localhost:7233 --batch-id b --rows rows.csv e.json job",
        "status --batch-id b",
        "cancel --temporal localhost:7233 b",
    ] {
        let words: Vec<_> = line.split(' ').collect();
        sandbox.run(words).exits(2).says("--features temporal");
    }
}
