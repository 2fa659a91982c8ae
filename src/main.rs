fn main() -> std::process::ExitCode {
    cvmtune::cli::main()
}
