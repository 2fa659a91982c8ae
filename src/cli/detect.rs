use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: super::output::Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.output.print(&(), |()| String::new())?;
    anyhow::bail!("not built yet")
}
