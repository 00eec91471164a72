//! Help, completions and bad command lines.

use crate::rig::Sandbox;

#[test]
fn help_goes_to_stdout_and_a_typo_to_stderr() {
    let sandbox = Sandbox::new();
    sandbox.run(["--help"]).exits(0).prints("completions");
    let typo = sandbox.run(["completoins"]).exits(2).says("'completions'");
    assert_eq!(typo.stdout, "");
}
