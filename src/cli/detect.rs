use std::path::PathBuf;
use std::process::ExitCode;

use cvmtune_report::{Block, text};
use cvmtune_telemetry::platform::{self, Certainty, Detection};

const EXAMPLES: &str = "\
Examples:
  cvmtune detect                              this machine
  sudo cvmtune detect                         the same, and read the SEV status MSR
  cvmtune detect --json | jq -r .technology   none, sev, sev-es, sev-snp or tdx
  cvmtune detect --capture db1                a machine saved by `cvmtune doctor --save db1`";

/// Say whether this is a confidential VM, and of which kind
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Read a saved machine: a folder with `cpuid -r` output in cpuid.txt (at most 16 MiB)
    #[arg(long, value_name = "DIR")]
    capture: Option<PathBuf>,
    #[command(flatten)]
    output: super::output::Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let detection = match &args.capture {
        Some(dir) => platform::detect_capture(dir)?,
        None => platform::detect_here(),
    };
    args.output.show(&detection, document)?;
    Ok(ExitCode::SUCCESS)
}

fn document(detection: &Detection) -> Vec<Block> {
    let size = |bytes: Option<u64>| bytes.map_or("none".into(), text::bytes);
    let epc = Some(detection.sgx_epc_bytes).filter(|&bytes| bytes > 0);
    let facts = [
        ["technology", detection.technology.as_str()],
        ["certainty", detection.certainty.as_str()],
        ["L3 reported", &size(detection.l3_reported_bytes)],
        ["SGX EPC", &size(epc)],
    ];
    let evidence = (detection.evidence.iter()).map(|item| [&item.source, &item.finding]);
    let is_unconfirmed =
        detection.technology.is_confidential() && detection.certainty == Certainty::Probable;
    let advice = "To confirm it, run in the guest: sudo modprobe msr && sudo cvmtune detect";
    let mut remarks = Vec::from_iter(is_unconfirmed.then(|| advice.into()));
    remarks.push("Detection is not attestation: a host can fake this evidence.".into());
    let evidence = Block::table(&["evidence", "finding"], evidence);
    vec![Block::table(&[], facts), evidence, Block::List(remarks)]
}
