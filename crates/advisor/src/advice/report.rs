//! Builds the document that `cvmtune advise` and the status page show.

use cvmtune_report::{Block, Field};

use super::{Advice, AdviceState, Change, Item, Need, Step, Verdict};

/// `connection` names the way to give one, such as a flag or a config key.
pub fn document(all: &[Advice], connection: &str) -> Vec<Block> {
    let open = all.iter().filter(|advice| advice.is_open() == Some(true));
    let cards = (1..)
        .zip(open)
        .filter_map(|(rank, advice)| card(rank, advice));
    let mut blocks = Vec::from_iter(cards);
    if blocks.is_empty() {
        blocks.push(Block::Paragraph("No change is advised.".into()));
    }
    let in_state = |state| all.iter().filter(move |advice| advice.state == state);
    for advice in in_state(AdviceState::NoGain) {
        let title = format!("{} is not advised", advice.item);
        let gain = advice.change.iter().map(|it| prose("Gain", &it.gain.text));
        blocks.push(Block::Card(title, gain.collect()));
    }
    for advice in in_state(AdviceState::Blocked) {
        let title = format!("{} has no safe change", advice.item);
        blocks.push(Block::Card(
            title,
            vec![prose("Measured", &advice.measured)],
        ));
    }
    let needing = |need| all.iter().filter(move |advice| advice.needs == Some(need));
    let lists = [
        ("Already right".into(), names(in_state(AdviceState::Right))),
        (
            "Does not apply here".into(),
            names(in_state(AdviceState::NotApplicable)),
        ),
        (
            "`sudo cvmtune advise` would add to".into(),
            names(needing(Need::Root)),
        ),
        (
            format!("A connection ({connection}) would add to"),
            names(needing(Need::Connection)),
        ),
    ];
    let line = |(title, names): (String, Option<String>)| Some(format!("{title}: {}.", names?));
    let unexplained = in_state(AdviceState::Unknown).filter(|advice| advice.needs.is_none());
    let unexplained = unexplained.map(|it| format!("{} is not judged. {}", it.item, it.measured));
    blocks.push(Block::List(
        lists
            .into_iter()
            .filter_map(line)
            .chain(unexplained)
            .collect(),
    ));
    blocks
}

/// The commands that take the advice further.
pub fn next_steps(all: &[Advice]) -> Vec<String> {
    let open = |is_so: &dyn Fn(&Advice, &Change) -> bool| {
        let open = all
            .iter()
            .filter(|advice| advice.state == AdviceState::Open);
        names(open.filter(|advice| advice.change.as_ref().is_some_and(|it| is_so(advice, it))))
    };
    let is_proved = |it: &Advice| it.verified.iter().any(|it| it.verdict() == Verdict::Gain);
    let to_verify = open(&|advice, change| change.trial.is_some() && !is_proved(advice));
    let to_apply = open(&|_, change| change.can_be_applied());
    let verify = to_verify
        .map(|names| format!("`cvmtune advise --verify` can measure the gain here of: {names}."));
    let apply = to_apply
        .map(|names| format!("`cvmtune advise --apply ITEM` can make the change for: {names}."));
    verify.into_iter().chain(apply).collect()
}

fn names<'a>(advice: impl Iterator<Item = &'a Advice>) -> Option<String> {
    let names = Vec::from_iter(advice.map(|it| it.item).map(Item::as_str));
    (!names.is_empty()).then(|| names.join(", "))
}

fn card(rank: usize, advice: &Advice) -> Option<Block> {
    let (item, change) = (advice.item, advice.change.as_ref()?);
    let applied = if advice.state == AdviceState::Applied {
        "is applied, and "
    } else {
        ""
    };
    let action = match change.is_withdrawal {
        true => "take it back, as it is not safe on this kernel",
        false => item.action(),
    };
    let title = format!(
        "{rank}. {item}: {action} ({applied}{})",
        change.takes_effect.needs()
    );
    let mut fields = vec![prose("Measured", &advice.measured)];
    fields.extend(steps("Change", &change.steps));
    let refusal = |why| prose("", &format!("--apply leaves this to you, as {why}."));
    fields.extend(change.refusal.as_ref().map(refusal));
    fields.extend([
        prose("Gain", &change.gain.text),
        prose("Risk", &change.risk),
    ]);
    Some(Block::Card(title, fields))
}

/// Writes steps as the lines of a card, of which the first has the label.
pub fn steps<'a>(label: &'static str, steps: impl IntoIterator<Item = &'a Step>) -> Vec<Field> {
    let verbatim = |text: &str| Field {
        is_verbatim: true,
        ..prose("", &format!("  {text}"))
    };
    let lines = |step: &Step| match step {
        Step::WriteFile { path, text } => {
            let heading = prose("", &format!("Write {path}:"));
            [heading]
                .into_iter()
                .chain(text.lines().map(verbatim))
                .collect()
        }
        Step::AlterSystem { setting, value } => {
            vec![verbatim(&format!("{};", setting.statement(Some(value))))]
        }
        Step::Run { command } => vec![verbatim(command)],
        Step::ByHand { text } => vec![prose("", text)],
    };
    let mut fields: Vec<Field> = steps.into_iter().flat_map(lines).collect();
    if let Some(first) = fields.first_mut() {
        first.label = label;
        first.text = first.text.trim_start().into();
    }
    fields
}

fn prose(label: &'static str, text: &str) -> Field {
    Field {
        label,
        text: text.into(),
        is_verbatim: false,
    }
}
