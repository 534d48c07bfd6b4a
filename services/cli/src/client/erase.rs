//! The `selvage event erase` command.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, bail};
use clap::Args;
use selvage_client::rest::{Chain, Conditions, Erasure, ErasureRequest, ErasureStatus};

use crate::{
    client::{
        conditions::ConditionArgs,
        exit::Exit,
        print::{self, OutputArgs, escape_controls},
        submission::timeout,
    },
    server::ChainArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event erase driver='Ann Lee' --reason 'request 2026-114'
  selvage event erase --entity DRIVER-17 --field phone --reason 'left the company'
  selvage event erase --id erp-4711 --id erp-4712 --reason 'sent by mistake' --yes
  selvage event erase --check SYSTEM:erasure:9f2c41d07be35a6810c4f7d2a95e3b68

Only values that were sent as erasable can be erased. The command lists them, and asks before it
erases anything. Unless you give --status, it selects events whatever their outcome.

It exits with 1 if the erasure is refused or you decline, and with 5 if a replica or the archive has
not confirmed it in time. The erasure then goes on, and --check shows how far it has got.")]
pub(super) struct Erase {
    /// The id of an event whose values to erase, in place of conditions. May be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Erase only this detail. May be repeated [default: every erasable detail]
    #[arg(long = "field", value_name = "NAME")]
    fields: Vec<String>,
    /// Why the values are erased. It stays on the chain, so it should name nobody
    #[arg(long, value_name = "TEXT", required_unless_present_any = ["dry_run", "check"])]
    reason: Option<String>,
    /// Only list what would be erased
    #[arg(long)]
    dry_run: bool,
    /// Erase without asking
    #[arg(long, conflicts_with = "dry_run")]
    yes: bool,
    /// Erase nothing, and show whether this earlier erasure has finished
    #[arg(long, value_name = "ERASURE_ID", conflicts_with_all = ["ids", "fields", "reason", "dry_run", "yes"])]
    check: Option<String>,
    /// How long to wait for every copy to confirm, up to 60s
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = timeout)]
    timeout: Duration,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    conditions: ConditionArgs,
    #[command(flatten)]
    target: ChainArgs,
}

impl Erase {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let Self { ids, fields, reason, dry_run, yes, check, timeout, style, conditions, target } =
            self;
        let chain = target.chain()?;
        if let Some(id) = check {
            return report(&chain.erasure(&id, timeout).await?, style);
        }
        let fields = Some(fields).filter(|fields| !fields.is_empty());
        let mut request =
            ErasureRequest { fields, reason, ..select(ids, conditions.into_conditions())? };
        // A long selection is erased in several parts.
        let mut has_erased = false;
        loop {
            let plan = chain.plan_erasure(&request).await?;
            if !plan.not_erasable.is_empty() {
                let (count, first) = (plan.not_erasable.len(), &plan.not_erasable[0]);
                let note = format!(
                    "note: {count} of the events, such as {first:?}, keep what you asked for, \
                     because it was not sent as erasable"
                );
                eprintln!("{}", escape_controls(&note));
            }
            // The server stops a long search, even if it has found nothing yet.
            if plan.events.is_empty() && plan.more {
                request.cursor = plan.next_cursor;
                continue;
            } else if dry_run || plan.events.is_empty() {
                return report(&plan, style);
            }
            if !yes && !ask(&plan)? {
                let nothing = if has_erased { "nothing more" } else { "nothing" };
                eprintln!("error: {nothing} was erased; answer yes, or give --yes");
                return Ok(Exit::Failure);
            }
            let exit = report(&erase(&chain, &request, &plan, timeout).await?, style)?;
            if !plan.more {
                return Ok(exit);
            }
            has_erased = true;
            request.cursor = plan.next_cursor;
        }
    }
}

/// Returns the request that selects the events. An entity alone needs no history service.
fn select(ids: Vec<String>, conditions: Conditions) -> anyhow::Result<ErasureRequest> {
    let (search, rest) = (conditions.to_query(), ErasureRequest::default());
    let only_entities =
        Conditions { entity_ids: conditions.entity_ids.clone(), ..Conditions::default() };
    Ok(match (&ids[..], &conditions.entity_ids[..]) {
        ([], _) if search.is_empty() => {
            bail!("say which events are meant, with --id, --entity or NAME=VALUE")
        }
        ([], [id]) if search == only_entities.to_query() => {
            ErasureRequest { entity_id: Some(id.clone()), ..rest }
        }
        ([], _) => ErasureRequest { search: Some(search), ..rest },
        _ if search.is_empty() => ErasureRequest { event_ids: Some(ids), ..rest },
        _ => bail!("give either --id or conditions"),
    })
}

/// Erases exactly what `plan` has listed, even if further events match `request` by now.
async fn erase(
    chain: &Chain,
    request: &ErasureRequest,
    plan: &Erasure,
    timeout: Duration,
) -> anyhow::Result<Erasure> {
    let is_planned = |name: &&String| plan.events.iter().any(|event| event.fields.contains(name));
    let listed = ErasureRequest {
        event_ids: Some(plan.events.iter().map(|event| event.event_id.clone()).collect()),
        fields: request.fields.as_ref().map(|all| all.iter().filter(is_planned).cloned().collect()),
        reason: request.reason.clone(),
        ..ErasureRequest::default()
    };
    Ok(chain.erase(&listed, timeout).await?)
}

/// Lists what `plan` would erase on standard error, and returns whether the user agrees.
fn ask(plan: &Erasure) -> anyhow::Result<bool> {
    for event in &plan.events {
        eprintln!(
            "{}",
            escape_controls(&format!("{}: {}", event.event_id, event.fields.join(", ")))
        );
    }
    let more = if plan.more { " Further events match, and are listed next." } else { "" };
    eprint!("Erase {}? This cannot be undone.{more} [y/N] ", amount(plan));
    let mut answer = String::new();
    io::stderr()
        .flush()
        .and_then(|()| io::stdin().read_line(&mut answer))
        .context("cannot read the answer")?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

fn amount(erasure: &Erasure) -> String {
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let values = erasure.events.iter().map(|event| event.fields.len()).sum();
    format!("{} of {}", count(values, "value"), count(erasure.events.len(), "event"))
}

fn report(erasure: &Erasure, style: OutputArgs) -> anyhow::Result<Exit> {
    let mut rows = Vec::new();
    match (&erasure.erasure_id, erasure.status) {
        (Some(id), _) => rows
            .extend([print::property("erasure", id), print::property("erased", amount(erasure))]),
        (None, ErasureStatus::Planned) => {
            rows.extend(
                erasure.events.iter().map(|it| [it.event_id.clone(), it.fields.join(", ")]),
            );
        }
        (None, _) => {
            rows.push(print::property("erased", "nothing; no selected event has a value left"))
        }
    }
    let waiting = Vec::from_iter(erasure.copies.iter().filter(|it| !it.confirmed));
    let waiting = Vec::from_iter(
        waiting.iter().map(|it| format!("{} {}", it.kind, it.name).trim().to_owned()),
    );
    let status = match erasure.status {
        ErasureStatus::Planned if erasure.more => {
            format!("would erase {}, and more after those", amount(erasure))
        }
        ErasureStatus::Planned => format!("would erase {}", amount(erasure)),
        ErasureStatus::Unfinished if waiting.is_empty() => {
            "unfinished; it is not in a block yet".into()
        }
        ErasureStatus::Unfinished => format!("unfinished; waiting for {}", waiting.join(", ")),
        ErasureStatus::Finished | ErasureStatus::NothingToErase => "finished".into(),
    };
    rows.push(print::property("status", status));
    style.show(erasure, rows)?;
    Ok(if erasure.status == ErasureStatus::Unfinished { Exit::Retry } else { Exit::Success })
}
