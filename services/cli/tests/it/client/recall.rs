//! Runs the commands of the recall tutorial, and compares their output with what it shows.

use std::{env, path::Path};

use super::*;

const TUTORIAL: &str = include_str!("../../../../../docs/tasks/recall.md");

/// Returns whether `text` is what `shown` says, where `…` stands for any text. The width of a
/// table's columns does not count.
fn fits(shown: &str, text: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (shown, text) = (squeezed(shown), squeezed(text));
    let mut parts = shown.split('…');
    let rest = text.strip_prefix(parts.next().unwrap());
    let rest =
        rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)));
    rest.is_some_and(|rest| rest.is_empty() || shown.ends_with('…'))
}

#[tokio::test]
async fn recall_tutorial_prints_what_it_shows() {
    let (mut sandbox, program) = (Sandbox::configure(), crate::service::program());
    let mut blocks = TUTORIAL.split("```").skip(1).step_by(2);
    let rules = blocks.next().unwrap().strip_prefix("yaml\n").unwrap();
    sandbox.write("dev.yaml", format!("{rules}api-keys-path: keys.json\n"));
    sandbox.start("").await;
    let directory = Path::new(&program).parent().unwrap().display();
    let run = async |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("exec 2>&1\n{script}")]).current_dir(sandbox.directory.path());
        let settings = sandbox.command("");
        shell.envs(settings.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.env("PATH", format!("{directory}:{}", env::var("PATH").unwrap()));
        let ran = within(script, shell.output()).await.unwrap();
        let output = String::from_utf8(ran.stdout).unwrap();
        // A command fails exactly if it shows a rejection.
        assert_eq!(ran.status.success(), !output.contains(" rejected\n"), "{script}\n{output}");
        output
    };
    let mut commands = 0;
    for block in blocks {
        let Some(session) = block.strip_prefix("console") else {
            run(block.strip_prefix("sh\n").unwrap()).await;
            continue;
        };
        for step in session.split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let output = run(command).await;
            let is_same = shown.lines().count() == output.lines().count()
                && shown.lines().zip(output.lines()).all(|(shown, line)| fits(shown, line));
            assert!(is_same, "{command} printed:\n{output}\nThe tutorial shows:\n{shown}");
            commands += 1;
        }
    }
    assert_eq!(commands, TUTORIAL.matches("\n$ ").count());
    assert!(commands > 5);
}
