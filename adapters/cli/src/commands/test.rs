//! `stepgraph test`: runs scenarios in virtual time.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stepgraph_sim::internal::looks_like_scenario;
use stepgraph_sim::{Exploration, Scenario, SimError};
use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Outcome};
use crate::terminal::{console, text};

const INDENT: &str = "      ";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print each run's timeline
    #[arg(long)]
    trace: bool,
    /// Also run each scenario N times under lost replies, errors, delays and crashes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    faults: Option<u64>,
    /// With --faults, the first run's seed [default: 0]; otherwise the seed of the polls' jitter
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Scenario files, or folders to look through
    #[arg(required = true, value_name = "SCENARIO_OR_FOLDER")]
    paths: Vec<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let mut files = Vec::new();
    for path in &args.paths {
        files.extend(scenarios(path)?);
    }
    let (mut passed, mut failed, mut invalid) = (0, 0, 0);
    for file in &files {
        match Scenario::load(file) {
            Ok(scenario) => match args.test(file, scenario)? {
                true => passed += 1,
                false => failed += 1,
            },
            Err(errors) => {
                console::message(errors);
                invalid += 1;
            }
        }
    }
    if invalid > 0 {
        console::print(format!(
            "{passed} passed, {failed} failed, {invalid} invalid\n"
        ))?;
        return Ok(2.into());
    }
    console::print(format!("{passed} passed, {failed} failed\n"))?;
    Ok(ExitCode::from(u8::from(failed > 0)))
}

/// A named file is always a scenario. A folder may hold envelopes and other files too.
fn scenarios(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules" || name == "target")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(wanted)
    {
        let file = entry.map(DirEntry::into_path).map_err(|cause| {
            Error::invalid(format!("cannot look for scenarios: {cause}"))
                .advise("check the folder's permissions")
        })?;
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        if ["json", "jsonc", "yaml", "yml"]
            .iter()
            .any(|known| extension == *known)
            && file.is_file()
            && looks_like_scenario(&file)
        {
            files.push(file);
        }
    }
    if files.is_empty() {
        let error = Error::invalid(format!("there is no scenario in {}", path.display()));
        return Err(
            error.advise("a scenario is a .json or .yaml file with `envelope` and `expect`")
        );
    }
    Ok(files)
}

impl Args {
    fn test(&self, file: &Path, mut scenario: Scenario) -> Result<bool, Error> {
        let name = text::escape_line(&file.to_string_lossy()).into_owned();
        if let (Some(seed), None) = (self.seed, self.faults) {
            scenario = scenario.seed(seed);
        }
        let verdict = if self.trace && self.faults.is_none() {
            timeline(&name, |line| scenario.trace(line))?
        } else {
            scenario.check()
        };
        let (mut passed, mut details) = (verdict.passed(), verdict.to_string());
        if passed && let Some(count) = self.faults {
            match self.explore(&name, &scenario, count)? {
                Some(Ok(exploration)) => {
                    passed = exploration.passed();
                    details += &format!("\n{exploration}");
                    if let Some(seed) = exploration.failing_seed() {
                        let again = format!(
                            "--faults 1 --seed {seed} --trace {}",
                            text::shell_quote(&name)
                        );
                        details += &format!("\n  help: to see it, run: stepgraph test {again}");
                    }
                }
                None | Some(Err(SimError::Invalid(_))) => {}
                Some(Err(error)) => (passed, details) = (false, error.to_string()),
            }
        }
        if let Some(description) = scenario.description().filter(|_| !passed) {
            details += &format!("\nthe scenario: {}", text::escape_line(description));
        }
        let label = if passed { "ok  " } else { "FAIL" };
        let details = details.replace('\n', &format!("\n{INDENT}"));
        console::print(format!("{label}  {name}: {details}\n"))?;
        Ok(passed)
    }

    fn explore(
        &self,
        name: &str,
        scenario: &Scenario,
        count: u64,
    ) -> Result<Option<Result<Exploration, SimError>>, Error> {
        let seeds = (0..count).map(|run| self.seed.unwrap_or_default().wrapping_add(run));
        for seed in seeds.clone().take_while(|_| self.trace) {
            let title = format!("{name}, seed {seed}");
            if let Err(error) = timeline(&title, |line| scenario.trace_faults(seed, line))? {
                return Ok(Some(Err(error)));
            }
        }
        Ok(scenario.explore(seeds))
    }
}

/// Prints `title`, and then the lines that `play` hands over.
pub(crate) fn timeline<T>(
    title: &str,
    play: impl FnOnce(&mut (dyn FnMut(&str) + Send)) -> T,
) -> Result<T, Error> {
    let mut printed = console::print(format!("{title}\n"));
    let played = play(&mut |line| {
        if printed.is_ok() {
            printed = console::print(format!("{line}\n"));
        }
    });
    printed.map(|()| played)
}
